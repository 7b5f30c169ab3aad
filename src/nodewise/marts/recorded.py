"""The time that the job records cover: where they begin and end, and where they have gaps."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from nodewise.domain.result import Row
from nodewise.domain.sql import seconds
from nodewise.domain.times import horizon
from nodewise.domain.units import DAY_S
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.scope import Scope
from nodewise.query.summaries import of_every_file

# A silence is a gap if at least this many jobs would usually have ended in it.
_MISSING_JOBS = 14
# So few jobs, beside a silent day, do not break a busy cluster's silence.
_MOST_STRAYS = 2
_WEEK_DAYS, _WEEKEND_DAYS = 7, 2
# A dump made after a weekend may have had no submission for this long.
_QUIET_END = timedelta(days=3)
# A new cluster's first job may take this long.
_QUIET_START = timedelta(hours=6)
_EVER = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Gap:
    """A time whose jobs the records of a cluster lack, but for the longest."""

    cluster: str
    since: datetime
    until: datetime


@dataclass(frozen=True)
class Record:
    """The time that one cluster's jobs cover.

    Attributes:
        cluster: Its name.
        began: When its first job was submitted or started.
        since: When its first job ended. A dump holds only the longest jobs from before then.
        until: When a job was last seen, or last submitted if only a sample's longest go on.
        gaps: The silences in between, and the time before or after if only such jobs are in it.
    """

    cluster: str
    began: datetime
    since: datetime
    until: datetime
    gaps: list[Gap]

    def covered_s(self, since: datetime, until: datetime) -> float:
        """Returns how much of a window it covers."""
        start, end = max(since, self.since), min(until, self.until)
        return max(0.0, (end - start).total_seconds() - missing_s(self.gaps, start, end))


def records(scope: Scope) -> list[Record]:
    """Returns those of the selected clusters in which a job has ended, whatever the window."""
    found = scope.engine.once_for_site("records", lambda: _records(scope.engine))
    return [record for record in found if record.cluster in scope.clusters]


def gaps(scope: Scope) -> list[Gap]:
    """Returns the gaps of the selected clusters."""
    return [gap for record in records(scope) for gap in record.gaps]


def is_recorded(found: list[Record], since: datetime, until: datetime) -> bool:
    """Returns whether a period without jobs had none, as it is not mostly in a gap."""
    half_s = (until - since).total_seconds() / 2
    near = (record for record in found if record.began < until and since < record.until)
    return not found or any(missing_s(record.gaps, since, until) < half_s for record in near)


def missing_s(found: list[Gap], since: datetime, until: datetime) -> float:
    """Returns how much of a window lies in any of the gaps."""
    missing = 0.0
    for gap in sorted(found, key=lambda gap: gap.since):
        missing += max(0, (min(gap.until, until) - max(gap.since, since)).total_seconds())
        since = max(since, gap.until)
    return missing


def _records(engine: Engine) -> list[Record]:
    def by_file(jobs: str) -> str:
        first_s = seconds("coalesce(submitted_at, started_at, ended_at)")
        return f"""
            SELECT file_id, cluster, CAST(floor(end_s / {DAY_S}) AS BIGINT) AS day,
                CAST(floor({first_s} / {DAY_S}) AS BIGINT) AS first_day,
                count(*) AS jobs, min(end_s) AS first_s, max(end_s) AS last_s
            FROM (SELECT *, {seconds("ended_at")} AS end_s FROM {jobs} j) j
            WHERE ended_at IS NOT NULL GROUP BY 1, 2, 3, 4"""

    counts = engine.keep(f"SELECT * FROM {of_every_file(engine, 'days', by_file)} d")

    def days(day: str, among: str = "TRUE") -> dict[str, list[Row]]:
        rows = engine.rows(f"""
            SELECT cluster, {day} AS day, sum(jobs) AS jobs, min(first_s) AS first_s,
                max(last_s) AS last_s
            FROM {counts} d WHERE {among} GROUP BY 1, 2 ORDER BY 1, 2""")
        return {name: list(own) for name, own in groupby(rows, lambda row: row["cluster"])}

    short, submitted = days("day", "day = first_day"), days("first_day")
    return [
        _record(engine, ended, _inner_gaps(ended, short.get(name, []), submitted[name]))
        for name, ended in days("day").items()
    ]


def _record(engine: Engine, days: list[Row], found: list[Gap]) -> Record:
    cluster, usual = days[0]["cluster"], np.median([day["jobs"] for day in days])
    own = [batch for batch in facts.batches(engine) if batch["cluster"] == cluster]

    def known(column: str) -> list[datetime]:
        return [batch[column] for batch in own if batch[column] and batch[column] < horizon()]

    def misses_jobs(length: timedelta) -> bool:
        return bool(length.total_seconds() / DAY_S * usual >= _MISSING_JOBS)

    since = datetime.fromtimestamp(days[0]["first_s"], UTC)
    until = max(known("observed_at"), default=since)
    began = datetime.fromtimestamp(min(it["begin_s"] for it in own if it["end_s"] is not None), UTC)
    began = min([began, *known("first_submitted_at")])
    submitted = max(known("last_submitted_at"), default=until)
    if since - began > _QUIET_START and misses_jobs(since - began):
        found.append(Gap(cluster, _EVER[0], since))
    if since < submitted < until - _QUIET_END:
        found += [Gap(cluster, submitted, _EVER[1])] * misses_jobs(until - submitted)
        until = submitted
    return Record(cluster, began, since, until, found)


def _inner_gaps(ended: list[Row], short: list[Row], submitted: list[Row]) -> list[Gap]:
    """Takes daily counts of the jobs that ended, that came and ended in one day, and that came.

    Long jobs reach into a missing dump from both sides, but no short one is in it. Nor is one in a
    clogged queue, but there the jobs keep coming.
    """
    came = {day["day"]: day["jobs"] for day in submitted}
    usual = np.median([came[day["day"]] for day in short] or [0])

    def few_came(gap: Gap) -> bool:
        sides = (round(side.timestamp() / DAY_S) for side in (gap.since, gap.until))
        counts = [came.get(day, 0) for day in range(*sides)]
        return bool(sum(counts) < usual * len(counts) / 2)

    found = list(filter(few_came, _silences(short)))
    return found + [gap for gap in _silences(ended) if not missing_s(found, gap.since, gap.until)]


def _silences(days: list[Row]) -> list[Gap]:
    if len(days) < _WEEK_DAYS:
        return []
    strays = min(_MOST_STRAYS, np.median([day["jobs"] for day in days]) / 100)
    kept = [
        day
        for before, day, after in zip(days, days[1:], days[2:], strict=False)
        if day["jobs"] > strays or after["day"] - before["day"] == 2
    ]
    days = [days[0], *kept, days[-1]]
    silent = [after["day"] - before["day"] - 1 for before, after in pairwise(days)]
    idle_days = sum(length for length in silent if length < _WEEK_DAYS)

    @cache
    def expected(length: int) -> float:
        """A few silent days may be a weekend, so they are held against the quietest other days."""
        others = idle_days - length * (_WEEKEND_DAYS < length < _WEEK_DAYS)
        counts = [*(day["jobs"] for day in days), *[0] * others]
        share = 0.1 if length < _WEEK_DAYS else 0.5
        return length * float(np.quantile(counts, share, method="lower"))

    sides = [(before["last_s"], after["first_s"]) for before, after in pairwise(days)]
    # As much silence as lies between any two days is not missing.
    pauses = [to_s - from_s for (from_s, to_s), n in zip(sides, silent, strict=True) if not n]
    pause_s = float(np.median(pauses or [0]))
    return [
        Gap(days[0]["cluster"], *(datetime.fromtimestamp(s, UTC) for s in (from_s, to_s - pause_s)))
        for (from_s, to_s), length in zip(sides, silent, strict=True)
        if expected(length) >= _MISSING_JOBS
    ]
