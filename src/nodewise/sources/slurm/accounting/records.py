"""Collects the records of one file, and hands them over as jobs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.slurm import hostlist
from nodewise.sources.slurm.accounting import job_rows, jobstats, steps
from nodewise.sources.slurm.accounting.attempts import Parts, attempts_query
from nodewise.sources.slurm.accounting.cells import cells_of
from nodewise.sources.slurm.accounting.clock import Clock, settle_repeated_hour
from nodewise.sources.slurm.accounting.untracked_gpus import untracked_rows

_CELLS, _JOBS, _STEPS, _JOBSTATS = "sacct_cells", "sacct_jobs", "sacct_steps", "sacct_jobstats"
_OWNED, _USAGE = "sacct_owned_steps", "sacct_usage"
_ROWS_AT_ONCE = 200_000
# Of this many GPU jobs, at least one would have touched its GPU if the counters worked.
_FEWEST_FOR_DEAD_COUNTERS = 20


class Records:
    """The job and step records of one file."""

    def __init__(self, intake: Intake, file: InputFile) -> None:
        self._intake, self._file, self._db = intake, file, intake.db
        self._waiting: dict[tuple[str, ...], list[pa.Table]] = {}
        self._waiting_rows = 0
        self._rows = 0
        self._tables: set[str] = set()
        self._rejects: list[tuple[int, str, str | None]] = []

    def add(self, cells: pa.Table) -> None:
        """Takes records in the order of the file: text under sacct's names, and `_line`."""
        if len(cells):
            self._waiting.setdefault(tuple(cells.column_names), []).append(cells)
            self._waiting_rows += len(cells)
        if self._waiting_rows >= _ROWS_AT_ONCE:
            self._parse_waiting()

    def reject(self, line: int, reason: str, text: str | None = None) -> None:
        """Takes a bad row, with its text if that is not simply the line."""
        self._rejects.append((line, reason, text))

    def note(self, text: str) -> None:
        """Tells the user something about the file."""
        self._intake.note(self._file, text)

    def finish(self) -> None:
        """Joins the steps to their attempts, and gives the jobs to the intake."""
        self._parse_waiting()
        if self._rejects:
            columns = map(list, zip(*self._rejects, strict=True))
            bad = pa.table(dict(zip(("_line", "_problem", "_text"), columns, strict=True)))
            with self._registered(bad):
                self._intake.reject(self._file, f"FROM {_CELLS}")
        if not self._rows:
            return
        self._intake.progress(f"Matching steps to jobs in {self._file.name}")
        self._add_up_steps()
        hosts = hostlist.expand_distinct(self._db, f"SELECT node_list FROM {_JOBS}")
        self._note_damaged_summaries()
        parts = Parts(
            jobs=_JOBS,
            hosts=hosts,
            usage=_USAGE,
            jobstats=_JOBSTATS,
            untracked=untracked_rows(self._intake, self._file, _JOBS, hosts),
            shard_sizes=self._shard_sizes(hosts),
            zero_cpu_is_real=self._zero_cpu_is_real(),
            counts_gpu_use=self._counts_gpu_use(),
        )
        self._intake.add("jobs", self._file, attempts_query(parts))
        for table in (_JOBS, _USAGE, _JOBSTATS, hosts, "sacct_near_gpus"):
            self._db.execute(f"DROP TABLE {table}")

    def _parse_waiting(self) -> None:
        for tables in self._waiting.values():
            self._parse(pa.concat_tables(tables))
        self._waiting, self._waiting_rows = {}, 0

    def _parse(self, cells: pa.Table) -> None:
        ids = pc.coalesce(*(cells[n] for n in ("JobIDRaw", "JobID") if n in cells.column_names))
        is_step = pc.match_substring_regex(ids, r"^[^\[]*\.").fill_null(False).to_numpy()
        rows = np.arange(self._rows, self._rows + len(cells))
        above = np.maximum.accumulate(np.where(is_step, -1, rows))
        self._rows += len(cells)
        cells = cells.append_column("_row", pa.array(rows))
        self._parse_jobs(cells.filter(pa.array(~is_step)))
        # A job's own record has counters where steps were merged into it.
        has_counters = is_step.copy()
        for name in set(steps.COUNTER_COLUMNS) & set(cells.column_names):
            has_counters |= cells[name].is_valid().to_numpy()
        cells = cells.append_column("_above", pa.array(above, mask=above < 0))
        needed = [name for name in cells.column_names if name not in steps.JOB_ONLY_COLUMNS]
        self._parse_steps(cells.select(needed).filter(pa.array(has_counters)))

    def _parse_jobs(self, cells: pa.Table) -> None:
        if not len(cells) and _JOBS in self._tables:
            return
        with self._registered(job_rows.with_resources(cells)):
            clock = Clock(self._intake, self._file, cells, _CELLS, job_rows.TIME_COLUMNS)
            self._append(_JOBS, job_rows.job_rows_query(cells, _CELLS, clock))
        if "AdminComment" not in cells.column_names:
            cells = cells_of(["AdminComment"], []).append_column("_row", pa.array([], "int64"))
        comments, rows = (cells[name].combine_chunks() for name in ("AdminComment", "_row"))
        summaries = jobstats.unpack(comments, rows, self._file.name)
        if len(summaries) or _JOBSTATS not in self._tables:
            with self._registered(summaries):
                self._append(_JOBSTATS, jobstats.figures_query(_CELLS))

    def _parse_steps(self, cells: pa.Table) -> None:
        if len(cells) or _STEPS not in self._tables:
            with self._registered(cells):
                clock = Clock(self._intake, self._file, cells, _CELLS, steps.TIME_COLUMNS)
                self._append(_STEPS, steps.step_rows_query(cells, _CELLS, clock))

    def _add_up_steps(self) -> None:
        for table in (_JOBS, _STEPS):
            settle_repeated_hour(self._intake, table)
        self._intake.reject(
            self._file, f"SELECT _line, _problem FROM {_STEPS} WHERE step IS NOT NULL"
        )
        self._append(_OWNED, steps.owned_steps_query(_JOBS, _STEPS))
        self._db.execute(f"DROP TABLE {_STEPS}")
        strays, line = self._row(f"SELECT count(*), min(_line) FROM {_OWNED} WHERE owner IS NULL")
        if strays:
            self.note(
                f"Left out {count(strays, 'step')} whose job is not in the file (first at line "
                f"{line})."
            )
        self._append(_USAGE, steps.usage_query(_OWNED))
        self._db.execute(f"DROP TABLE {_OWNED}")

    def _note_damaged_summaries(self) -> None:
        damaged, line = self._row(f"""
            SELECT count(*), min(_line) FROM {_JOBSTATS} JOIN {_JOBS} USING (_row)
            WHERE is_damaged""")
        if damaged:
            self.note(
                f"The Jobstats summary of {count(damaged, 'job')} is damaged or unpacks to over "
                f"{jobstats.MAX_SUMMARY_BYTES >> 20} MiB, and was left out (first at line {line})."
            )

    def _shard_sizes(self, hosts: str) -> str:
        (shared,) = self._row(f"SELECT count(*) FROM {_JOBS} WHERE is_shared")
        if not shared:
            return "SELECT 0 AS _row, 0.0::DOUBLE AS shard_size WHERE FALSE"
        sizes = f"""
            SELECT _row, avg(node.gpus / node.gpu_shards) AS shard_size
            FROM (SELECT _row, cluster, unnest(hosts) AS name FROM {_JOBS}
                JOIN {hosts} ON host_list = node_list WHERE shards > 0) job
            JOIN {self._intake.known("nodes")} node
                ON node.node = job.name AND coalesce(node.cluster = job.cluster, TRUE)
            WHERE node.gpu_shards > 0 AND node.gpus > 0 GROUP BY _row"""
        (sized,) = self._row(f"SELECT count(*) FROM ({sizes})")
        if sized < shared:
            self.note(
                f"The GPUs of {count(shared - sized, 'job')} that shared a GPU are unknown. For "
                "shards, load the output of `scontrol show node` together with this file."
            )
        return sizes

    def _zero_cpu_is_real(self) -> str:
        """With -X, or where nothing gathers use, sacct prints a TotalCPU of zero for every job."""
        any_steps, any_counters = self._row(f"SELECT bool_or(has_steps), count(mem) FROM {_USAGE}")
        (any_cpu,) = self._row(f"SELECT bool_or(cpu_s > 0) FROM {_JOBS}")
        if any_counters or not any_cpu:
            return "mem IS NOT NULL OR cpu_s IS NOT NULL"
        return "has_steps" if any_steps else "TRUE"

    def _counts_gpu_use(self) -> bool:
        jobs, highest = self._row(f"""
            SELECT count(*), max(greatest(gpu_percent, gpu_mem)) FROM {_USAGE} JOIN {_JOBS}
            USING (_row) WHERE devices > 0 AND gpu_percent IS NOT NULL""")
        if jobs < _FEWEST_FOR_DEAD_COUNTERS or highest:
            return True
        self.note(
            f"Slurm's GPU counters are zero for all {count(jobs, 'job')}, so they are taken as "
            "unmeasured. They need AutoDetect=nvml or rsmi in gres.conf."
        )
        return False

    def _append(self, table: str, query: str) -> None:
        verb = "INSERT INTO {}" if table in self._tables else "CREATE OR REPLACE TEMP TABLE {} AS"
        self._db.execute(f"{verb.format(table)} {query}")
        self._tables.add(table)

    def _row(self, query: str) -> tuple[int, ...]:
        (only,) = self._db.execute(query).fetchall()
        return only

    @contextmanager
    def _registered(self, data: pa.Table) -> Iterator[None]:
        # The engine gives each batch to one thread.
        self._db.register(_CELLS, pa.Table.from_batches(data.to_batches(8192), data.schema))
        yield
        self._db.unregister(_CELLS)
