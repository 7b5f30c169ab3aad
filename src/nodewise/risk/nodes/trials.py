"""The jobs that test a node: one trial for each family on each set of nodes."""

from dataclasses import dataclass

import numpy as np

from nodewise.domain import states
from nodewise.domain.progress import Progress
from nodewise.domain.sql import literal, seconds
from nodewise.risk.jobs.expected import expected_failures
from nodewise.risk.nodes.arrays import DAY, Floats, Ints, floats, ints
from nodewise.risk.nodes.fleet import Fleet, before, moment

# The job model reads this much before the window, relative to its length, to know the users.
_RUN_IN = 0.25


@dataclass(frozen=True)
class Trials:
    """Finished jobs, with the siblings that ran on the same nodes merged.

    Attributes:
        from_s: The start of the window.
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
        user_names: The name for each `user`.
    """

    from_s: float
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
    user_names: dict[int, str]


def finished_jobs(fleet: Fleet) -> str:
    """Returns a relation of the jobs with nodes and an outcome, each with its end as `at_s`.

    A job without an end takes the last time that its family shows, so that it is neither dropped
    nor known too early: in some traces most failed jobs have none.
    """
    scope = fleet.scope
    placed = f"""(SELECT *, {states.LABEL_SQL} AS label FROM jobs
        WHERE {scope.in_cluster} AND len(nodes) > 0 AND {states.LABEL_SQL} IS NOT NULL)"""
    last_times = scope.engine.keep(f"""
        SELECT family_id AS dated_family,
            max(coalesce(ended_at, started_at, submitted_at)) AS family_end_at
        FROM jobs WHERE {scope.in_cluster}
            AND family_id IN (SELECT family_id FROM {placed} j WHERE ended_at IS NULL)
        GROUP BY family_id""")
    end = "coalesce(ended_at, family_end_at)"
    return f"""(
        SELECT j.*, {seconds(end)} AS at_s
        FROM {placed} j LEFT JOIN {last_times} f ON family_id = dated_family
        WHERE {before(scope, end)})"""


def read_trials(fleet: Fleet, progress: Progress) -> Trials:
    """Returns the trials in a fleet's window."""
    scope, engine = fleet.scope, fleet.scope.engine
    finished = finished_jobs(fleet)
    from_s = _start_of_latest_jobs(fleet, finished)
    undated = "FALSE" if scope.window[0] else "at_s IS NULL"
    chosen = f"(SELECT * FROM {finished} j WHERE at_s >= {literal(from_s)} OR {undated})"
    modelled = f"(SELECT *, 0.5 AS expected FROM {chosen} j)"
    if engine.value(f"SELECT count(*) FROM {chosen} j"):
        run_in = moment(max(from_s - _RUN_IN * (fleet.now_s - from_s) - 1, -DAY))
        chances = expected_failures(scope.refine(since=run_in), progress)
        modelled = f"""(
            SELECT j.*, expected FROM {chosen} j LEFT JOIN (
                SELECT job_id, submitted_at, started_at, avg(expected) AS expected
                FROM {chances} GROUP BY 1, 2, 3) e
            ON j.job_id = e.job_id AND j.submitted_at IS NOT DISTINCT FROM e.submitted_at
                AND j.started_at IS NOT DISTINCT FROM e.started_at)"""
    kept = engine.keep(f"""
        SELECT row_number() OVER (ORDER BY family_id, user_name, nodes_key) - 1 AS trial,
            dense_rank() OVER (ORDER BY family_id, user_name) AS family,
            dense_rank() OVER (ORDER BY nodes_key) AS place,
            dense_rank() OVER (ORDER BY owner) AS user_number,
            dense_rank() OVER (ORDER BY owner, job_name) AS kind, *
        FROM (
            SELECT family_id, user_name, array_to_string(nodes, ',') AS nodes_key,
                coalesce('user ' || user_name, 'family ' || family_id) AS owner,
                any_value(nodes) AS nodes, min(job_name) AS job_name, max(at_s) AS at_s,
                count(*) AS jobs, avg(label) AS failed, round(avg(expected), 9) AS expected,
                avg(CASE WHEN state = 'NODE_FAIL' THEN 1 ELSE 0 END) AS lost
            FROM {modelled} j GROUP BY 1, 2, 3, 4) j""")
    data = engine.table(f"""
        SELECT family, place, user_number, kind, at_s, len(nodes) AS size, jobs, failed, lost,
            coalesce(expected, avg(failed) OVER ()) AS expected FROM {kept} ORDER BY trial""")
    links = engine.table(f"""
        SELECT trial, number FROM (SELECT trial, unnest(nodes) AS node FROM {kept}) t
        JOIN {fleet.numbers} n ON t.node = n.node ORDER BY trial, number""")
    users = engine.rows(
        f"SELECT DISTINCT user_number, user_name FROM {kept} WHERE user_name IS NOT NULL"
    )
    return Trials(
        from_s=from_s,
        family=ints(data, "family"),
        place=ints(data, "place"),
        user=ints(data, "user_number"),
        kind=ints(data, "kind"),
        at_s=floats(data, "at_s"),
        size=floats(data, "size"),
        jobs=floats(data, "jobs"),
        failed=floats(data, "failed"),
        lost=floats(data, "lost"),
        expected=np.clip(floats(data, "expected"), 1e-3, 1 - 1e-3),
        link_trial=ints(links, "trial"),
        link_node=ints(links, "number"),
        user_names={row["user_number"]: row["user_name"] for row in users},
    )


def window_start(fleet: Fleet) -> float:
    """Returns the start of the time whose jobs and faults count toward a flag."""
    since = fleet.scope.window[0]
    days = fleet.scope.settings.node_risk.window_days
    return since.timestamp() if since else fleet.now_s - days * DAY


def _start_of_latest_jobs(fleet: Fleet, finished: str) -> float:
    """Returns the window's start, moved up if it holds too many jobs."""
    from_s, most = window_start(fleet), fleet.scope.settings.node_risk.max_jobs
    recent = f"(SELECT at_s FROM {finished} j WHERE at_s >= {literal(from_s)})"
    if fleet.scope.engine.value(f"SELECT count(*) FROM {recent} j") <= most:
        return from_s
    latest = f"(SELECT at_s FROM {recent} j ORDER BY at_s DESC LIMIT {most})"
    return float(fleet.scope.engine.value(f"SELECT min(at_s) FROM {latest} j"))
