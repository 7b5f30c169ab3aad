"""The jobs that test a node: one trial for each family on each set of nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain import states
from nodewise.domain.causes import OWN_FAULT
from nodewise.domain.progress import Progress
from nodewise.domain.sql import literal, seconds
from nodewise.domain.units import DAY_S
from nodewise.query import facts
from nodewise.query.scope import Scope
from nodewise.risk.cutoff import start_of_latest
from nodewise.risk.grouping import coded, grouped, order_by, ranked
from nodewise.risk.jobs import expected
from nodewise.risk.jobs.submissions import submission_columns, with_moment
from nodewise.risk.nodes.arrays import Floats, Ints, floats, totals
from nodewise.risk.nodes.fleet import Fleet, before, moment

# The job model reads this much before the window, relative to its length, to know the users.
_RUN_IN = 0.25
# With those, and the jobs that lack a time, a node or an outcome: the most rows, in `max_jobs`.
_MOST_ROWS = 3
# A site with fewer than `max_jobs` in this time is small enough to read whole.
_LATELY_S = 90 * DAY_S + 1
_PLACED = f"len(nodes) > 0 AND {states.LABEL_SQL} IS NOT NULL"

Cut = Literal["trials", "history"]


@dataclass(frozen=True)
class Extent:
    """Which jobs the trials hold.

    Attributes:
        from_s: The start of the window.
        user_names: The name for each `Trials.user`.
        cut: What was left out because there were more jobs than could be read: some of the
            `trials`, or only some of the `history` that tells how their users usually fare.
    """

    from_s: float
    user_names: dict[int, str]
    cut: Cut | None


@dataclass(frozen=True)
class Trials:
    """Finished jobs, with the siblings that ran on the same nodes merged.

    Attributes:
        extent: Which jobs they are.
        family: A number for the family.
        place: A number for the set of nodes.
        user: A number for the user, or for the family if the user is unknown.
        kind: A number for the user and job name together.
        at_s: When the last sibling ended; NaN if unknown.
        size: How many nodes it ran on.
        jobs: How many siblings there were.
        failed: The share of them that failed or timed out.
        lost: The share that ended in NODE_FAIL.
        expected: The job model's chance of failure.
        link_trial: With `link_node`, a pair for each node of each trial.
        link_node: The node's number.
    """

    extent: Extent
    family: Ints
    place: Ints
    user: Ints
    kind: Ints
    at_s: Floats
    size: Floats
    jobs: Floats
    failed: Floats
    lost: Floats
    expected: Floats
    link_trial: Ints
    link_node: Ints


def finished_jobs(fleet: Fleet, from_s: float | None = None) -> str:
    """Returns a relation with the end, `at_s`, of each job that has nodes and an outcome.

    Args:
        fleet: Its cluster and the end of its window apply.
        from_s: Leave out the jobs that ended earlier, or at an unknown time.
    """
    jobs = f"(SELECT * FROM jobs WHERE {fleet.scope.in_cluster})"
    kept = f"{_PLACED} AND {before(fleet.scope, 'end_at')}"
    if from_s is not None:
        kept += f" AND {_may_have_ended_since(from_s)} AND {seconds('end_at')} >= {literal(from_s)}"
    return f"(SELECT {seconds('end_at')} AS at_s FROM {_with_ends(fleet, jobs)} j WHERE {kept})"


def read_trials(
    fleet: Fleet, progress: Progress, from_s: float | None = None
) -> Callable[[], Trials]:
    """Reads the jobs of a fleet's window. What it returns makes the trials, without the engine."""
    progress("Comparing the jobs on each node")
    from_s = start_of_trials(fleet) if from_s is None else from_s
    return partial(_trials, fleet, from_s, *_read_jobs(fleet, from_s))


def trials_key(fleet: Fleet, from_s: float) -> str:
    """Returns a text for all that the trials depend on, besides the jobs."""
    scope = fleet.scope
    since, until = scope.window
    takes_undated = not since and _has_endless_jobs(scope)
    most = scope.settings.node_risk.max_jobs
    return repr(
        (fleet.cluster, fleet.names, float(from_s), fleet.now_s, until, takes_undated, most)
    )


def _trials(fleet: Fleet, from_s: float, rows: pa.Table, cut: Cut | None) -> Trials:
    columns = {name: coded(rows[name]) for name in (*expected.CODED, "job_name")}
    known, chosen = (np.flatnonzero(rows[flag].to_numpy()) for flag in ("is_known", "is_trial"))
    chance = np.full(len(rows), np.nan)
    submitted, codes = rows.select(expected.PLAIN), {c: columns[c][0] for c in expected.CODED}
    if len(known) < len(rows):
        submitted, codes = submitted.take(known), {c: codes[c][known] for c in codes}
    chance[known] = expected.expected_failures(submitted, codes)
    family_id, user, name = (
        ranked(*columns[column])[chosen] for column in ("family_id", "user_name", "job_name")
    )
    place = ranked(*coded(pc.binary_join(rows["nodes"], ",")))[chosen]
    family = grouped(family_id, user)
    trial = grouped(family, place)
    order, jobs = order_by(trial), np.bincount(trial)
    starts = np.cumsum(jobs) - jobs
    first = order[starts]

    def mean(values: Floats) -> Floats:
        counted = ~np.isnan(values)
        some = totals(trial, counted)
        return totals(trial, np.where(counted, values, 0)) / np.where(some > 0, some, np.nan)

    names = sorted(columns["user_name"][1].to_pylist())
    # Where the user is unknown, each family stands for one.
    owner = np.where(user < len(names), len(rows) + 1 + user, family_id)[first]
    failed, chance = mean(floats(rows, "failed")[chosen]), mean(chance[chosen]).round(9)
    nodes = rows["nodes"].take(chosen[first]).combine_chunks()
    return Trials(
        Extent(from_s, dict(enumerate(names, len(rows) + 1)), cut),
        family=family[first],
        place=place[first],
        user=owner,
        kind=grouped(owner, np.minimum.reduceat(name[order], starts)),
        at_s=np.fmax.reduceat(floats(rows, "at_s")[chosen[order]], starts),
        size=pc.list_value_length(nodes).to_numpy().astype(np.float64),
        jobs=jobs.astype(np.float64),
        failed=failed,
        lost=mean(floats(rows, "lost")[chosen]),
        expected=np.nan_to_num(chance, nan=failed.sum() / max(len(failed), 1)).clip(1e-3, 1 - 1e-3),
        **_links(fleet, nodes),
    )


def _links(fleet: Fleet, nodes: pa.ListArray) -> dict[str, Ints]:
    """Returns a pair for each node of each trial, by trial and then by node."""
    numbers = pc.index_in(nodes.flatten(), pa.array(fleet.names, pa.string()))
    node = numbers.fill_null(-1).to_numpy().astype(np.int64)
    trial = pc.list_parent_indices(nodes).to_numpy()
    pairs = np.sort((trial * len(fleet) + node)[node >= 0])
    return {"link_trial": pairs // len(fleet), "link_node": pairs % len(fleet)}


def _read_jobs(fleet: Fleet, from_s: float) -> tuple[pa.Table, Cut | None]:
    """Returns the window's jobs and what the job model needs around them, and what was cut."""
    scope = fleet.scope
    since, until = scope.window
    run_in_s = max(from_s - _RUN_IN * (fleet.now_s - from_s) - 1, -DAY_S)
    recent = f"ended_at >= {literal(moment(run_in_s))} OR ended_at IS NULL"
    submitted = f"submitted_at < {literal(until)} OR submitted_at IS NULL" if until else "TRUE"
    in_window = f"{seconds('end_at')} >= {literal(from_s)}" + " OR end_at IS NULL" * (not since)
    is_trial = f"{_PLACED} AND {before(scope, 'end_at')} AND ({in_window})"
    columns = ", ".join(dict.fromkeys([*expected.PLAIN, *expected.CODED, "job_name"]))
    query = f"""
        SELECT {columns}, nodes, at_s, failed, lost, is_known, is_trial
        FROM (
            SELECT {submission_columns(scope)}, nodes, {seconds("end_at")} AS at_s,
                {states.LABEL_SQL} AS failed,
                CASE WHEN state = 'NODE_FAIL' THEN 1 ELSE 0 END AS lost,
                CASE WHEN {before(scope, "moment")} THEN 1 ELSE 0 END AS is_known,
                CASE WHEN {is_trial} THEN 1 ELSE 0 END AS is_trial
            FROM {_with_ends(fleet, with_moment(scope))} j
            WHERE ({recent}) AND ({submitted}) AND NOT {OWN_FAULT}) j"""
    most = _MOST_ROWS * scope.settings.node_risk.max_jobs
    if scope.engine.value(f"SELECT count(*) FROM ({query}) j") <= most:
        return scope.engine.table(query), None
    rows = scope.engine.table(f"""{query}
        ORDER BY is_trial DESC, coalesce(at_s, submit_s) DESC NULLS LAST, job_id_raw, submitted_at
        LIMIT {most}""")
    return rows, "trials" if rows["is_trial"][-1].as_py() else "history"


def _with_ends(fleet: Fleet, jobs: str) -> str:
    """Returns `jobs` with `end_at`.

    A job without an end takes the last time that its family shows, so that it is neither dropped
    nor known too early: in some traces most failed jobs have none.
    """
    scope = fleet.scope
    if not _has_endless_jobs(scope):
        return f"(SELECT *, ended_at AS end_at FROM {jobs} j)"
    return f"""(
        SELECT j.*, coalesce(ended_at, family_end_at) AS end_at FROM {jobs} j LEFT JOIN (
            SELECT family_id AS dated_family,
                max(coalesce(ended_at, started_at, submitted_at)) AS family_end_at
            FROM jobs WHERE {scope.in_cluster} AND family_id IN ({_endless(scope)})
            GROUP BY family_id) f
        ON family_id = dated_family)"""


def _endless(scope: Scope) -> str:
    return f"SELECT family_id FROM jobs WHERE {scope.in_cluster} AND ended_at IS NULL AND {_PLACED}"


def _has_endless_jobs(scope: Scope) -> bool:
    found = f"SELECT 1 AS found FROM ({_endless(scope)}) j LIMIT 1"
    return bool(facts.remembered(scope.engine, found))


def _may_have_ended_since(from_s: float) -> str:
    """Returns a loose condition on the stored column, by which the engine skips whole files."""
    return f"(ended_at >= {literal(moment(from_s - 1))} OR ended_at IS NULL)"


def start_of_trials(fleet: Fleet) -> float:
    """Returns the window's start, moved up if it holds too many jobs."""
    from_s, most = fleet.window_start_s, fleet.scope.settings.node_risk.max_jobs

    def ended_since(start_s: int | None) -> str:
        return finished_jobs(fleet, from_s if start_s is None else max(start_s, from_s))

    lately_s = int(fleet.now_s) - _LATELY_S
    guess_s = lately_s if lately_s > from_s else None
    oldest = start_of_latest(fleet.scope.engine, ended_since, "at_s", most, guess_s=guess_s)
    return from_s if oldest is None else oldest
