"""Reads from Slurm what one answer needs, into memory, for someone who has no workspace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from nodewise.domain import states
from nodewise.domain.errors import InputError, NotFoundError
from nodewise.domain.progress import silent
from nodewise.domain.schemas import SCHEMAS, UNNAMED_CLUSTER
from nodewise.domain.sql import is_in, literal
from nodewise.loading.staging import Staging
from nodewise.query.engine import Engine
from nodewise.sources.base import ReadOptions
from nodewise.sources.live.commands import Commands
from nodewise.sources.slurm.client import SlurmClient
from nodewise.store.storage import Store

_HIDDEN = "Slurm's PrivateData hides other users' jobs from you, so the queue lacks them."
_ASKED = (
    "Nothing is loaded, so Slurm was asked directly. `nodewise sync` adds history and telemetry."
)
_INSTEAD = "Or load records with `nodewise ingest FILE`, or try `nodewise demo`."
_JOB_ID = re.compile(r"(?:.*/)?(?:slurm-)?([0-9]{1,9}(?:[_+][0-9]{1,9})?)(?:[._].*)?")
# A person is waiting.
_PATIENCE_S = 30


@contextmanager
def from_slurm(store: Store, job: str | None = None) -> Iterator[tuple[Engine, list[str]]]:
    """Yields an engine with the nodes, the limits, the queue and any job that is named, and notes.

    Raises:
        NotFoundError: There is no Slurm to ask, or it does not give that job.
        InputError: Slurm does not give its nodes or its queue.
    """
    slurm = store.settings.slurm
    quick = {"retries": 0, "timeout_s": min(slurm.timeout_s, _PATIENCE_S)}
    commands, lack = Commands(slurm.model_copy(update=quick)), f"Nothing is loaded in {store.root}"
    if store.settings.clusters:
        raise NotFoundError(f"{lack}. Run `nodewise sync` to read the clusters in its settings.")
    if not (slurm.enabled and commands.installed):
        why = "its commands are not on the PATH" if slurm.enabled else "slurm.enabled is off"
        raise NotFoundError(
            f"{lack}, and Slurm cannot be asked: {why}. Run this on a login node. {_INSTEAD}"
        )
    if job is not None and not (named := _JOB_ID.fullmatch(job.strip())):
        raise NotFoundError(f"{lack}, and {job!r} is not the id of a Slurm job, such as 4711.")
    with store.snapshot() as snapshot:
        options = ReadOptions(ZoneInfo("UTC"))
        staging = Staging(snapshot.engine, {}, store.settings, options, silent)
        client = SlurmClient(commands, "slurm")
        try:
            _read(client, staging, named[1] if job and named else None)
        except InputError as error:
            kind = NotFoundError if job else InputError
            raise kind(f"{lack}, so Slurm was asked, and {error} {_INSTEAD}") from None
        if job and not snapshot.engine.value("SELECT count(*) FROM jobs"):
            raise NotFoundError(f"{lack}, and Slurm shows you no job {job!r}. Check the id.")
        notes = [_ASKED]
        with suppress(InputError):
            if snapshot.engine.value(f"SELECT {job is None} OR count(*) > 0 FROM queue"):
                notes += [_HIDDEN] * client.hides_jobs()
        yield snapshot.engine, notes


def _read(client: SlurmClient, staging: Staging, job: str | None) -> None:
    """A finished job can do without the controller, and a pending one without accounting."""
    now, cluster, failures = datetime.now(UTC).replace(microsecond=0), UNNAMED_CLUSTER, []
    try:
        cluster = client.cluster_name()
        client.add_nodes(staging)
        # Without them, only Slurm's own reasons tell which jobs can never start.
        with suppress(InputError):
            client.add_limits(staging)
    except InputError as error:
        failures.append(error)
    try:
        # A task that has not started has no record but its array's.
        for name in dict.fromkeys([job, job.partition("_")[0]] if job else []):
            if "jobs" not in staging.incoming:
                client.add_jobs(staging, [name], None)
    except InputError as error:
        failures.append(error)
    states_seen = set(staging.engine.column(f"SELECT state FROM {staging.known('jobs')}"))
    if "nodes" in staging.incoming and (not states_seen or states_seen & {*states.WAITING}):
        file = client.add_queue(staging, now)
        if job and not states_seen:
            staging.add("jobs", file, _job_in_queue(job, staging.known("queue")))
    if failures and not (job and staging.engine.rows(f"FROM {staging.known('jobs')} LIMIT 1")):
        raise failures[0]
    for table, rows in staging.incoming.items():
        made = {"cluster": literal(cluster)}
        if table in ("nodes", "jobs"):
            is_now = is_in("state", states.WAITING) if table == "jobs" else "TRUE"
            made["observed_at"] = f"if({is_now}, {literal(now)}, observed_at)"
        columns = ", ".join(f"{made.get(n, n)} AS {n}" for n in SCHEMAS[table].types)
        staging.db.execute(f"CREATE OR REPLACE VIEW {table} AS SELECT {columns} FROM {rows}")


def _job_in_queue(job: str, queue: str) -> str:
    """The accounting learns of a job some seconds after the controller."""
    return f"""SELECT job_id, job_id_raw, user_name, account, partition_name, qos, submitted_at,
            'PENDING' AS state FROM {queue}
        WHERE {literal(job.partition("_")[0])} IN (job_id_raw, regexp_extract(job_id, '^[0-9]+'))"""
