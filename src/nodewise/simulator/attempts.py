"""The schedule as accounting sees it at the end of the period: numbered, and partly unfinished."""

from dataclasses import dataclass, fields

import numpy as np

from nodewise.simulator.arrays import Flags, Ints, whole
from nodewise.simulator.clock import NEVER, Period
from nodewise.simulator.scheduler import Schedule
from nodewise.simulator.submissions import Submissions
from nodewise.simulator.workload import State, Workload

NOT_AN_ARRAY = -1
_FIRST_JOB_ID = 100_001
_HELD_AT_THE_END = 3


@dataclass(frozen=True)
class Attempts:
    """One entry per job row of sacct, in order of submission.

    A running attempt ends at the end of the period. The pending tail of an array is one entry,
    for the tasks from `first_task` to `task`. `ran_out` is whether its work ran out of memory.
    """

    job_id: Ints
    raw_id: Ints
    first_task: Ints
    task: Ints
    submission: Ints
    kind: Ints
    rack: Ints
    node_mask: Ints
    submit: Ints
    start: Ints
    end: Ints
    state: Ints
    ran_out: Flags

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: slice | Ints | Flags) -> "Attempts":
        return Attempts(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def started(self) -> Flags:
        """Whether each attempt got nodes."""
        return self.node_mask > 0

    @property
    def elapsed(self) -> Ints:
        """Seconds run."""
        return np.where(self.started, self.end - self.start, 0)

    def label(self, row: int) -> str:
        """Return the JobID of an attempt that has started."""
        task = self.task[row]
        return f"{self.job_id[row]}" if task == NOT_AN_ARRAY else f"{self.job_id[row]}_{task}"


def observe(
    schedule: Schedule, submissions: Submissions, workload: Workload, period: Period
) -> Attempts:
    """Cut the schedule off at the end of the period, and number its jobs."""
    now = period.seconds
    # A job's first attempt has its earliest submit time, which all tasks of an array share.
    submitted = np.full(len(submissions.size), NEVER, dtype=np.int32)
    np.minimum.at(submitted, workload.submission[schedule.job], schedule.submit)
    in_order = np.argsort(submitted, kind="stable")
    job_id = np.empty_like(submitted)
    job_id[in_order] = _FIRST_JOB_ID + np.cumsum(submissions.size[in_order])
    job_id -= submissions.size

    rows = np.flatnonzero(schedule.submit < now)
    job = schedule.job[rows]
    order = np.lexsort((schedule.submit[rows], job, job_id[workload.submission[job]]))
    rows, job = whole(rows[order]), job[order]
    del order
    submission, task = workload.submission[job], workload.task[job]
    size = submissions.size[submission]
    submit, start, end = schedule.submit[rows], schedule.start[rows], schedule.end[rows]
    state, node_mask = schedule.state[rows].astype(np.int8), schedule.node_mask[rows]

    # The last few submissions are held, so that even a quiet cluster ends with a queue.
    first_attempt = submit == submitted[submission]
    held = np.isin(submission, in_order[submitted[in_order] < now][-_HELD_AT_THE_END:])
    pending = held | ((start >= now) & (end > now))
    state[end > now] = State.RUNNING
    state[pending] = State.PENDING
    node_mask[pending] = 0

    attempts = Attempts(
        job_id=job_id[submission],
        # Slurm gives the array's own id to its last task.
        raw_id=job_id[submission] + (task + 1) % size,
        first_task=task,
        task=np.where(size > 1, task, NOT_AN_ARRAY),
        submission=submission,
        kind=submissions.kind[submission],
        rack=workload.rack[submission],
        node_mask=node_mask.astype(np.int16),
        submit=submit,
        start=start,
        end=np.minimum(end, now),
        state=state,
        ran_out=state == State.OUT_OF_MEMORY,
    )
    folded = _fold_pending_tails(attempts, pending & first_attempt & (size > 1), size)
    return attempts[~folded & (first_attempt | ~held)]


def _fold_pending_tails(attempts: Attempts, waiting: Flags, size: Ints) -> Flags:
    """Widen each array's last row to its pending tail, and return the rows that it stands for."""
    folded = np.zeros(len(attempts), dtype=bool)
    for last in np.flatnonzero(waiting & (attempts.task == size - 1)):
        first = last
        while attempts.task[first] > 0 and waiting[first - 1]:
            first -= 1
        attempts.first_task[last] = attempts.task[first]
        folded[first:last] = True
    return folded
