"""Reads the logs of stored jobs: of one for `job`, and of those that failed for `sync`."""

import os
from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path

import pyarrow as pa

from nodewise.analyses.logs.explain import most_telling
from nodewise.analyses.logs.masking import masked
from nodewise.analyses.logs.signatures import Signatures
from nodewise.analyses.logs.verdict import Verdict, judge
from nodewise.domain.errors import InputError
from nodewise.domain.result import Row
from nodewise.domain.settings import Settings
from nodewise.domain.sql import literal
from nodewise.domain.units import MIB, count
from nodewise.loading.staging import Staging
from nodewise.sources.base import InputFile
from nodewise.sources.live.job_logs import (
    Places,
    UnreadError,
    places_without_slurm,
    read_end,
)
from nodewise.sources.live.run import Locate
from nodewise.sources.scheduler import Scheduler
from nodewise.store.manifest import LIVE_MARK, read_manifest
from nodewise.store.storage import Store

# A person is waiting, for an answer that can do without the log.
_AT_ONCE = {"timeout_s": 5, "retries": 0}
_MOST_BYTES_FOR_ONE_JOB = 256 * MIB
_SMALL_BYTES = 2**14
_JOBS_AT_ONCE = 1000
_KEY = ("cluster", "job_id", "job_id_raw", "submitted_at")


class _Reader:
    def __init__(self, settings: Settings, most_bytes: int) -> None:
        self._signatures, self._most_bytes = Signatures(settings.logs), most_bytes
        # The tasks of an array often die with the same few words.
        self._judge_small = lru_cache(256)(lambda text: judge([text], self._signatures))

    def verdict(self, job: Row, places: Places | None, *, is_own: bool) -> tuple[str, Verdict]:
        """Returns the most telling of a job's files. Raises `UnreadError` if none was read."""
        if not places:
            raise UnreadError("Slurm knows it no longer, or it has run again")
        verdicts, why = {}, "it was not found"
        for path in places.paths:
            try:
                blocks = read_end(path, job, places.uid, self._most_bytes, is_own=is_own)
                offset, head = next(blocks, (0, b""))
                if len(head) < _SMALL_BYTES:
                    found = self._judge_small(head)
                else:
                    found = judge(chain([head], (block for _, block in blocks)), self._signatures)
                verdicts[path] = replace(found, line=None) if offset else found
            except UnreadError as error:
                why = str(error)
            except FileNotFoundError:
                continue
        if not verdicts:
            raise UnreadError(why)
        return most_telling(verdicts)


def read_log(store: Store, job: Row, scheduler: Scheduler) -> tuple[str, Verdict] | None:
    """Reads one job's log with the caller's rights, if its scheduler or the settings say where."""
    settings = store.settings
    live = read_manifest(store.root).marks.get(LIVE_MARK, {})
    own = settings.clusters.get(job["cluster"])
    target, was_read = (own, True) if own else (settings.slurm, scheduler.key in live)
    places = places_without_slurm(job, settings.logs.paths)
    try:
        if target.enabled:
            quick = target.model_copy(update=_AT_ONCE)
            found = scheduler.locate_log(
                job, quick, was_read=was_read, patterns=settings.logs.paths
            )
            places = found or places
    except InputError:
        if not places:
            why = f"{scheduler.name} did not answer"
            raise InputError(f"Its log was not looked for, as {why}.") from None
    if not places:
        return None
    try:
        reader = _Reader(settings, _MOST_BYTES_FOR_ONE_JOB)
        return reader.verdict(job, places, is_own=places.uid == os.geteuid())
    except UnreadError as error:
        raise InputError(f"Its log was not read, as {error}.") from None


def stage_causes(
    staging: Staging, cluster: str, since: datetime, places_of: Locate, most_logs: int
) -> tuple[bool, list[str]]:
    """Stages the cause and one masked line of each failed job that has none, the latest first.

    Returns:
        Whether all of them were tried, and notes on those that were not read.
    """
    engine, reader = staging.engine, _Reader(staging.settings, staging.settings.logs.tail_mib * MIB)
    jobs = engine.table(f"""
        SELECT {", ".join(_KEY)}, started_at, ended_at, nodes, job_name, account FROM jobs
        WHERE cluster = {literal(cluster)} AND state = 'FAILED' AND log_cause IS NULL
            AND started_at IS NOT NULL AND ended_at >= {literal(since)}
        ORDER BY ended_at DESC, job_id""")
    users = set(engine.column("SELECT DISTINCT user_name FROM jobs")) if len(jobs) else set()
    batches = (batch.to_pylist() for batch in jobs.to_batches(_JOBS_AT_ONCE))
    rows: list[Row] = []
    unread: Counter[str] = Counter()
    for job, places in (
        pair for some in batches for pair in zip(some, places_of(some), strict=True)
    ):
        if len(rows) == most_logs:
            break
        staging.progress("Reading the logs of failed jobs", len(rows) / min(len(jobs), most_logs))
        try:
            _, verdict = reader.verdict(job, places, is_own=False)
        except UnreadError as error:
            unread[str(error)] += 1
            continue
        line = verdict.text and masked(verdict.text, users | {job["job_name"], job["account"]})
        rows.append(
            {key: job[key] for key in _KEY} | {"log_cause": verdict.cause, "log_line": line}
        )
    if rows:
        staging.begin(file := InputFile("logs", Path()), "logs")
        staging.add("jobs", file, f"FROM {engine.provide(pa.Table.from_pylist(rows))}")
    notes = []
    if unread:
        reasons = "; ".join(f"{why} ({n:,})" for why, n in unread.most_common())
        notes.append(f"The log of {count(unread.total(), 'failed job')} was not read: {reasons}.")
    if left := len(jobs) - len(rows) - unread.total():
        notes.append(f"The next sync reads the logs of {count(left, 'more job')}.")
    return not left, notes
