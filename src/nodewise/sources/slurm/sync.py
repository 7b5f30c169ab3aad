"""Brings a workspace up to date with Slurm: nodes, jobs a day at a time, events and limits."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import InputError
from nodewise.domain.jobs import JOBS
from nodewise.domain.nodes import NODES
from nodewise.domain.schemas import UNNAMED_CLUSTER
from nodewise.domain.sql import is_in, literal
from nodewise.domain.tables import TableSchema
from nodewise.sources.live.commands import Commands, DeniedError
from nodewise.sources.live.gpu_indices import Holding
from nodewise.sources.live.job_logs import locate
from nodewise.sources.live.run import LiveIntake, LiveRun, as_time
from nodewise.sources.slurm.client import SlurmClient

_DAY = timedelta(days=1)
# sacct's -E leaves out its own second, and the clocks of two machines differ a little.
_AHEAD = timedelta(minutes=1)
# An id that was used before this is another job's.
_LONGEST_JOB = timedelta(days=366)
_SAMPLE_JOBS = 100
_OPEN = is_in("state", (*states.WAITING, *states.ACTIVE))


class SlurmSync:
    """One sync of one cluster."""

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        section = f"clusters.{run.name}" if run.name in run.settings.clusters else run.name
        self._commands = Commands(run.target, section=section)
        self._client = SlurmClient(self._commands, run.name)
        self._overlap = timedelta(seconds=run.target.overlap_s)
        self._controller_is_up = False
        self._cluster = ""

    def read(self) -> None:
        """Reads what is new. The controller and the accounting database may each be down alone."""
        run, given = self._run, self._run.cluster
        with run.step():
            name = self._client.cluster_name()
            self._controller_is_up = True
        if self._controller_is_up and name != run.place.get("name"):
            run.place, run.health["read_to"] = {"name": name}, None
        if "name" not in run.place:
            return
        if given and given != run.place.get("cluster"):
            run.place = {"name": run.place["name"], "cluster": given}
            run.health["read_to"] = None
        self._cluster = run.place.get("cluster") or run.place["name"]
        if "next" not in run.place:
            self._join_stored_jobs(may_rename=given is None)
        if self._controller_is_up:
            with run.step(), run.load(self._cluster) as intake:
                self._read_nodes(intake)
        self._read_history()
        self._read_events()
        if run.settings.logs.sync:
            with run.step():
                self._read_logs()
        if self._controller_is_up:
            self._read_if_possible(self._client.add_limits, "The limits of partitions and QOS")
            self._read_if_possible(self._client.add_accounts, "The accounts and their GrpTRESMins")
            self._check_privacy()

    def _join_stored_jobs(self, *, may_rename: bool) -> None:
        """Finds a dump of this cluster that is stored under another name, so that none doubles."""
        run = self._run
        with run.load(self._cluster) as intake:
            engine = intake.engine
            stored = engine.column("SELECT DISTINCT cluster FROM jobs")
            if stored and self._cluster not in stored:
                latest = f"""SELECT job_id FROM jobs QUALIFY row_number() OVER (
                    PARTITION BY cluster ORDER BY observed_at DESC, job_id) <= {_SAMPLE_JOBS}"""
                self._client.add_jobs(intake, engine.column(latest), None)
            same = run.stored_as(intake)
            if may_rename and same not in (None, UNNAMED_CLUSTER):
                run.notes.append(f"Slurm's {self._cluster} is stored as {same}, and stays so.")
                self._cluster = str(same)
            run.place["cluster"] = self._cluster
            own = literal(same or self._cluster)
            last = engine.value(f"SELECT max(observed_at) FROM jobs WHERE cluster = {own}")
        if last and last < self._start(None):
            run.notes.append(
                f"The jobs loaded before end on {last:%Y-%m-%d}, which leaves a gap. Fill it with "
                f"`nodewise sync --since {last:%Y-%m-%d}`."
            )

    def _start(self, mark: datetime | None) -> datetime:
        run = self._run
        if mark is None:
            return run.since or run.now - timedelta(days=run.target.history_days)
        resumed = min(mark, run.now) - self._overlap
        return min(resumed, run.since or resumed)

    def _read_nodes(self, intake: LiveIntake) -> None:
        self._client.add_nodes(intake)
        self._observed_now(intake, NODES, "TRUE")
        # Stored with the nodes, so that both show one moment.
        with self._run.step():
            self._client.add_queue(intake, self._run.now)

    def _observed_now(self, intake: LiveIntake, schema: TableSchema, which: str) -> None:
        """Slurm's text does not say when it was written, but here that is known."""
        if rows := intake.incoming.get(schema.name):
            now = literal(self._run.now)
            intake.db.execute(f"""
                UPDATE {rows} SET observed_at = greatest(observed_at, {now}) WHERE {which};
                UPDATE {rows} SET _progress = {schema.progress} WHERE {which}""")

    def _read_history(self) -> None:
        run = self._run
        mark = as_time(run.place.get("next"))
        # After an outage slurmdbd is still catching up, so the next sync reads that time again.
        again = as_time(run.place.get("again"))
        start = first = self._start(min(mark, again) if mark and again else mark)
        # A sync that fails now and is repeated without --since must still read that far back.
        run.place["next"] = (start + self._overlap).isoformat()
        if mark and run.health["error"]:
            run.place["again"] = mark.isoformat()
        else:
            run.place.pop("again", None)
        while start < run.now:
            end = min(start + _DAY, run.now)
            run.progress(
                f"Reading Slurm's jobs of {start:%Y-%m-%d}", (start - first) / (run.now - first)
            )
            if end < run.now:
                self._read_past(start, end)
            else:
                self._read_present(start)
            start = end

    def _read_past(self, start: datetime, end: datetime) -> None:
        if not (ids := self._client.ids_between(start, end, unfinished=False)):
            self._run.reach(end)
            return
        with self._run.load(self._cluster) as intake:
            self._client.add_jobs(intake, ids, start - _LONGEST_JOB)
            self._run.reach(end)

    def _read_present(self, start: datetime) -> None:
        """Reads the last period, the queue, and the jobs that are stored as unfinished."""
        run = self._run
        # The controller is asked first, so that the database knows every job that it names.
        ids, held = self._ask_controller()
        ids |= self._client.ids_between(start, run.now + _AHEAD, unfinished=True)
        waiting = {job.partition("_[")[0] for job in ids if "_[" in job}
        with run.load(self._cluster) as intake:
            left_open = intake.engine.rows(f"""
                SELECT split_part(job_id, '_[', 1) AS id, min(submitted_at) AS since FROM jobs
                WHERE cluster = {literal(self._cluster)} AND {_OPEN} GROUP BY id""")
            ids |= {job["id"] for job in left_open} - waiting
            since = min(
                [start - _LONGEST_JOB, *(job["since"] for job in left_open if job["since"])]
            )
            self._client.add_jobs(intake, ids, since)
            self._observed_now(intake, JOBS, is_in("state", states.WAITING))
            self._add_indices(intake, held)
            run.reach(run.now)

    def _ask_controller(self) -> tuple[set[str], list[Holding]]:
        if self._controller_is_up:
            with self._run.step():
                return self._client.queued_ids(), self._client.gpu_holdings()
        return set(), []

    @staticmethod
    def _add_indices(intake: LiveIntake, held: list[Holding]) -> None:
        if held and "jobs" in intake.incoming:
            given = intake.engine.provide(pa.Table.from_pylist([vars(job) for job in held]))
            # A job that was resized has a later start in the database than in the controller.
            intake.db.execute(f"""
                UPDATE {intake.incoming["jobs"]} job SET gpu_indices = held.gpu_indices
                FROM {given} held WHERE held.job_id_raw = job.job_id_raw
                    AND (epoch(started_at) = started_s
                        OR (epoch(started_at) > started_s AND {is_in("state", states.ACTIVE)}
                            AND len(nodes) = len(string_split(held.gpu_indices, ';'))))""")

    def _read_events(self) -> None:
        run = self._run
        start = self._start(as_time(run.place.get("events")))
        try:
            with run.load(self._cluster) as intake:
                still_open = intake.engine.value(f"""SELECT min(started_at) FROM node_events
                    WHERE cluster = {literal(self._cluster)} AND node IS NOT NULL
                        AND ended_at IS NULL""")
                self._client.add_events(intake, min(start, still_open or start))
                run.place["events"] = run.now.isoformat()
        except DeniedError:
            run.notes.append(
                "Slurm's PrivateData hides node events from this user, so none were loaded. Sync "
                "as a Slurm operator to get them."
            )

    def _read_if_possible(self, add: Callable[[LiveIntake], None], what: str) -> None:
        try:
            with self._run.load(self._cluster) as intake:
                add(intake)
        except InputError as error:
            self._run.notes.append(f"{what} were not read: {error}")

    def _read_logs(self) -> None:
        run, settings = self._run, self._run.settings.logs
        # A sync that stops short goes on from the same time.
        start = self._start(as_time(run.place.get("logs")))
        run.place["logs"] = (start + self._overlap).isoformat()
        places_of = partial(locate, self._commands, patterns=settings.paths)
        run.read_logs(self._cluster, start, places_of)

    def _check_privacy(self) -> None:
        run = self._run
        try:
            hidden = self._client.hides_jobs()
        except InputError as error:
            run.notes.append(f"Could not tell whether PrivateData hides any jobs: {error}")
            return
        run.health.pop("warning", None)
        if hidden:
            run.health["warning"] = (
                "Slurm's PrivateData hides other users' jobs from this user, so the figures cover "
                "only that user's jobs and those of accounts that it coordinates. Sync as a Slurm "
                "operator, the first time with --since to read the past again."
            )
            run.notes.insert(0, run.health["warning"])
