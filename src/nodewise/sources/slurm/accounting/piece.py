"""Parses one piece of a file. Pieces are independent, so several can be parsed at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nodewise.sources.slurm.accounting import job_rows, jobstats, steps
from nodewise.sources.slurm.accounting.arrays import Flags, Rows, to_arrow, to_flags
from nodewise.sources.slurm.accounting.cells import Cells
from nodewise.sources.slurm.accounting.clock import Times
from nodewise.sources.slurm.accounting.respelling import respell_ids, respell_values
from nodewise.sources.slurm.accounting.texts import Texts
from nodewise.sources.slurm.accounting.usage import STEP_COLUMNS, usage

# A record's `_row` is its piece's number times this, plus its position in the piece.
PIECE_ROWS = 2**32


@dataclass(frozen=True)
class Piece:
    """Parsed records.

    Attributes:
        usage: What the steps of each add up to.
        steps: Those steps, each with its job's position as `owner`.
        strays: The steps that are not below their job.
        bad_steps: The `_line` and `_problem` of the steps that cannot be read.
        summaries: The jobs' Jobstats summaries.
    """

    jobs: pa.RecordBatch
    usage: pa.RecordBatch
    steps: pa.RecordBatch
    strays: pa.RecordBatch
    bad_steps: pa.RecordBatch
    summaries: pa.RecordBatch


@np.errstate(all="ignore")
def parse(
    cells: Cells,
    number: int,
    read_times: Callable[[Cells, Sequence[str]], Times],
    summaries: jobstats.Unpacker,
) -> Piece:
    """Parses the records of the piece with that number."""
    respell_ids(cells)
    ids = cells.either("JobIDRaw", "JobID")
    is_step, job_ids, step_names = _split_ids(ids)
    job_places, first_row = np.flatnonzero(~is_step), number * PIECE_ROWS
    job_cells = cells.take(job_places)
    # A job's own record has counters where steps were merged into it.
    has_counters = is_step.copy()
    for name in filter(job_cells.has, steps.COUNTER_COLUMNS):
        has_counters[job_places] |= job_cells[name].lengths > 0
    step_places = np.flatnonzero(has_counters)
    step_cells = cells.take(step_places)
    job_times = read_times(job_cells, job_rows.TIME_COLUMNS)
    step_times = read_times(step_cells, steps.TIME_COLUMNS)
    respell_values(job_cells, job_times)
    respell_values(step_cells, step_times)

    def batch(columns: dict[str, pa.Array], places: Rows) -> pa.RecordBatch:
        identity = {"_row": to_arrow(first_row + places), "job": job_ids[places].arrow}
        return pa.record_batch(columns | identity)

    jobs = batch(job_rows.job_columns(job_cells, job_times), job_places)
    found = batch(steps.step_columns(step_cells, step_times), step_places)
    found = found.append_column("step", step_names[step_places].arrow)
    above = np.cumsum(~is_step)[step_places] - 1
    is_good = to_flags(found["_problem"].is_null())
    is_owned = is_good & steps.belongs_above(found, jobs, above)
    owned = found.select(STEP_COLUMNS).append_column("owner", to_arrow(above))
    if not is_owned.all():
        owned = owned.filter(to_arrow(is_owned))
    is_bad = ~is_good & is_step[step_places]
    return Piece(
        jobs=jobs,
        usage=usage(owned, above[is_owned], len(jobs)),
        steps=owned,
        strays=found.take(to_arrow(np.flatnonzero(is_good & ~is_owned))),
        bad_steps=found.select(["_line", "_problem"]).take(to_arrow(np.flatnonzero(is_bad))),
        summaries=summaries.unpack(job_cells, first_row + job_places),
    )


def _split_ids(ids: Texts) -> tuple[Flags, Texts, Texts]:
    """Returns which ids are of steps, and their parts for the job and for the step."""
    # Cut from a copy of their own, the parts lie close together.
    ids, dots, brackets = Texts.of(ids.arrow), ids.find("."), ids.find("[")
    # The dots that cut an array's list of tasks short mark no step.
    is_step = dots < brackets
    job_ends = np.where(is_step, ids.starts + dots, ids.ends)
    return (
        is_step,
        Texts(ids.data, ids.starts, job_ends),
        Texts(ids.data, job_ends + is_step, ids.ends),
    )
