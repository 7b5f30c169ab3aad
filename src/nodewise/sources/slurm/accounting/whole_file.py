"""Works out what only the whole file shows, and hands its jobs to the intake."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from nodewise.domain.job_corrections import IS_RUNAWAY
from nodewise.domain.units import count
from nodewise.query.gpu_counters import FEWEST_FOR_DEAD_COUNTERS
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.raw import held, provided
from nodewise.sources.slurm import hostlist
from nodewise.sources.slurm.accounting import jobstats, steps
from nodewise.sources.slurm.accounting.arrays import Rows, to_numbers
from nodewise.sources.slurm.accounting.attempts import Parts, attempts_query
from nodewise.sources.slurm.accounting.piece import PIECE_ROWS
from nodewise.sources.slurm.accounting.spool import Spool, Spooled, Stream
from nodewise.sources.slurm.accounting.untracked_gpus import untracked_rows
from nodewise.sources.slurm.accounting.usage import STEP_COLUMNS, usage

# The parts of each `Piece` by their names, by its number.
Pieces = dict[int, dict[str, Spooled]]


def hand_over(intake: Intake, file: InputFile, pieces: Pieces, spool: Spool) -> None:
    """Gives the intake a file's jobs, its bad steps, and notes on what stays unknown."""
    intake.progress(f"Matching steps to jobs in {file.name}")
    with ExitStack() as relations:
        # The engine takes a stream for a single row, and would hold all the jobs to join them.
        intake.db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        relations.callback(intake.db.execute, "RESET disabled_optimizers")
        _WholeFile(intake, file, pieces, relations).hand_over(spool)


class _WholeFile:
    def __init__(
        self, intake: Intake, file: InputFile, pieces: Pieces, relations: ExitStack
    ) -> None:
        self._intake, self._file, self._db = intake, file, intake.db
        self._pieces, self._relations = pieces, relations
        self._jobs = self._relation("jobs", "usage")

    def hand_over(self, spool: Spool) -> None:
        if self._has("bad_steps"):
            self._intake.reject(self._file, f"FROM {self._relation('bad_steps')}")
        if self._has("strays"):
            self._place_strays(spool)
        hosts = hostlist.expand_distinct(self._db, f"SELECT node_list FROM {self._jobs}")
        self._relations.callback(self._db.execute, f"DROP TABLE {hosts}")
        counted = "devices > 0 AND gpu_percent IS NOT NULL"
        ((gpu_jobs, highest_use, sharing_jobs, runaways),) = self._db.execute(f"""
            SELECT count_if({counted}),
                max(CASE WHEN {counted} THEN greatest(gpu_percent, gpu_mem) END),
                count_if(is_shared), count_if({IS_RUNAWAY})
            FROM (SELECT *, started_at AS observed_at FROM {self._jobs})""").fetchall()
        parts = Parts(
            jobs=self._jobs,
            hosts=hosts,
            jobstats=self._jobstats(),
            untracked=self._relations.enter_context(
                untracked_rows(self._intake, self._file, self._jobs, hosts)
            ),
            shard_sizes=self._shard_sizes(hosts, sharing_jobs),
        )
        self._note_unknowns(gpu_jobs or 0, highest_use, runaways)
        self._intake.add("jobs", self._file, attempts_query(parts))

    def _has(self, part: str) -> bool:
        return any(len(piece[part]()) for piece in self._pieces.values())

    def _relation(self, *parts: str) -> str:
        """Returns the name of a relation with those parts of every piece, side by side."""

        def batches() -> Iterator[pa.RecordBatch]:
            for piece in self._pieces.values():
                found = [piece[part]() for part in parts]
                names = [name for batch in found for name in batch.schema.names]
                yield pa.record_batch([one for batch in found for one in batch.columns], names)

        return self._relations.enter_context(provided(self._intake, Stream(batches)))

    def _held(self, query: str) -> str:
        return self._relations.enter_context(held(self._intake, query))

    def _note(self, text: str) -> None:
        self._intake.note(self._file, text)

    def _place_strays(self, spool: Spool) -> None:
        owners = steps.owners_query(self._jobs, self._relation("strays"))
        placed = self._held(f"{owners} ORDER BY owner")
        ((lost, line),) = self._db.execute(
            f"SELECT count(*), min(_line) FROM {placed} WHERE owner IS NULL"
        ).fetchall()
        if lost:
            self._note(
                f"Left out {count(lost, 'step')} whose job is not in the file (first at line "
                f"{line})."
            )
        gaining = f"SELECT DISTINCT owner // {PIECE_ROWS} FROM {placed} WHERE owner IS NOT NULL"
        for (number,) in self._db.execute(gaining).fetchall():
            piece, first = self._pieces[number], number * PIECE_ROWS
            found = self._db.sql(f"""SELECT {", ".join(STEP_COLUMNS)}, owner FROM {placed}
                WHERE owner BETWEEN {first} AND {first + PIECE_ROWS - 1}""").to_arrow_table()
            own, rows = piece["steps"](), _positions(piece["jobs"]()["_row"])
            more = found.cast(own.schema).combine_chunks().to_batches()[0]
            owners_of = [_positions(own["owner"]), rows.searchsorted(_positions(more["owner"]))]
            added_up = usage(pa.concat_batches([own, more]), np.concatenate(owners_of), len(rows))
            piece["usage"] = spool.put(added_up)

    def _jobstats(self) -> str | None:
        if not self._has("summaries"):
            return None
        figures = self._held(jobstats.figures_query(self._relation("summaries")))
        ((damaged, line),) = self._db.execute(
            f"SELECT count(*), min(_line) FROM {figures} WHERE is_damaged"
        ).fetchall()
        if damaged:
            self._note(
                f"The Jobstats summary of {count(damaged, 'job')} is damaged or unpacks to over "
                f"{jobstats.MAX_SUMMARY_BYTES >> 20} MiB, and was left out (first at line {line})."
            )
        return figures

    def _shard_sizes(self, hosts: str, shared: int) -> str | None:
        if not shared:
            return None
        sizes = self._held(f"""
            SELECT _row, avg(node.gpus / node.gpu_shards) AS shard_size
            FROM (SELECT _row, cluster, unnest(hosts) AS name FROM {self._jobs}
                JOIN {hosts} ON host_list = node_list WHERE shards > 0) job
            JOIN {self._intake.known("nodes")} node
                ON node.node = job.name AND coalesce(node.cluster = job.cluster, TRUE)
            WHERE node.gpu_shards > 0 AND node.gpus > 0 GROUP BY _row""")
        ((sized,),) = self._db.execute(f"SELECT count(*) FROM {sizes}").fetchall()
        if sized < shared:
            self._note(
                f"The GPUs of {count(shared - sized, 'job')} that shared a GPU are unknown. For "
                "shards, load the output of `scontrol show node` together with this file."
            )
        return sizes

    def _note_unknowns(self, gpu_jobs: int, highest_use: float | None, runaways: int) -> None:
        if gpu_jobs >= FEWEST_FOR_DEAD_COUNTERS and not highest_use:
            self._note(
                f"Slurm's GPU counters are zero for all {count(gpu_jobs, 'job')}, which is "
                "unmeasured unless other jobs of that time show use. They need AutoDetect=nvml or "
                "rsmi in gres.conf."
            )
        if runaways:
            self._note(
                f"The hours of {count(runaways, 'job')} still running long after the time "
                "limit are unknown. `sacctmgr show runawayjobs` lists and mends such records."
            )


def _positions(column: pa.Array) -> Rows:
    return to_numbers(column).astype(np.intp)
