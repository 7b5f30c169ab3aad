"""The `runs` and `run` results: how much of a run's time went into work, and what broke it."""

from collections.abc import Sequence
from itertools import pairwise

from nodewise.analyses.job.lookup import find
from nodewise.analyses.prices import price_notes
from nodewise.analyses.runs.chains import (
    BROKE,
    FINISHED,
    LEAST_ATTEMPTS,
    NO_NAMES,
    PREEMPTED,
    Attempt,
    Chain,
    chains,
)
from nodewise.analyses.runs.suspects import Blame, blame, is_current
from nodewise.analyses.schedulers import scheduler_of
from nodewise.domain.errors import NotFoundError
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, seconds
from nodewise.domain.units import HOUR_S, MINUTE_S, count, duration, number, percent
from nodewise.query.scope import Scope

_USERS_REMEMBERED = 32
_COLUMNS = (
    "run_id", "cluster", "user_name", "account", "job_name", "gpus", "state", "attempts", "breaks",
    "goodput_share", "goodput_share_low", "suspect_node", "started_at", "ended_at", "span_s",
    "kept_s", "lost_s", "queued_s", "unsubmitted_s", "gpu_hours", "lost_gpu_hours", "cost",
    "last_job_id",
)  # fmt: skip
_SHOWN = (
    "run_id", "user_name", "job_name", "attempts", "breaks", "goodput_share", "suspect",
    "gpus", "state", "started_at",
)  # fmt: skip
_ATTEMPT_COLUMNS = (
    "attempt", "cluster", "job_id", "started_at", "elapsed_s", "state", "why", "on_suspect",
    "ending", "cause", "ended_at", "lost_s", "nodes",
)  # fmt: skip
_NODE_COLUMNS = ("cluster", "node", "breaks", "other_attempts", "time_share")
_LABELS = {
    "run_id": "Run", "job_id": "Job", "job_name": "Name", "goodput_share": "Goodput",
    "goodput_share_low": "Goodput if breaks saved nothing",
    "span_s": "First start to last end", "kept_s": "Work kept", "lost_s": "Work lost",
    "queued_s": "Waiting to restart", "unsubmitted_s": "Not yet resubmitted", "attempt": "#",
    "why": "How it ended", "on_suspect": "On the suspect",
    "elapsed_s": "Ran", "time_share": "Share of running time", "last_job_id": "Last job",
    "cost": "Cost of all attempts",
}  # fmt: skip


def runs(scope: Scope) -> Result:
    """Returns each run that has a selected attempt, whole. Those with a suspect come first."""
    found = [(chain, blame(chain)) for chain in _selected(scope)]
    found.sort(key=lambda it: (not it[1].suspect, -it[0][-1].done_s, it[0][0].job_id))
    rows = [figures_of(scope, *it) for it in found]
    whole = sum(row["gpus"] * row["span_s"] for row in rows)
    figures: Row = {
        "runs": len(rows),
        **{key: sum(row[key] for row in rows) for key in ("attempts", "breaks")},
        "goodput_share": sum(r["gpus"] * r["kept_s"] for r in rows) / whole if whole else None,
        "lost_gpu_hours": sum(row["lost_gpu_hours"] for row in rows),
        "suspect_nodes": len(
            {(r["cluster"], r["suspect_node"]) for r in rows if r["suspect_node"]}
        ),
    }
    summary = [f"There is no run here. {_definition(scope)}"]
    if rows:
        accused = [
            f"{it.suspect.node} was {it.evidence(f'run {chain[0].job_id}')}."
            for chain, it in found
            if it.suspect
        ]
        summary = [
            f"{count(len(rows), 'run')} broke {count(figures['breaks'], 'time')} in "
            f"{figures['attempts']:,} attempts, with a goodput of "
            f"{percent(figures['goodput_share'] or 0)}.",
            *(accused[:3] or ["No node is a suspect."]),
        ]
    # A table writes None as "unknown".
    listed = [row | {"suspect": row["suspect_node"] or "none"} for row in rows]
    return Result(
        "Training runs",
        summary=summary,
        figures=figures,
        tables={"runs": Table.of("Runs", listed, (*_COLUMNS, "suspect"), shown=_SHOWN)},
        commands=_commands(scope, found),
        notes=[_assumption(scope)] if rows else [],
        next_step="`nodewise run ID` shows a run's attempts." if rows else "",
        labels=_LABELS,
    )


def run(scope: Scope, job_id: str) -> Result:
    """Returns the run that a job belongs to or, if it has not started, that it will continue.

    Raises:
        NotFoundError: There is no such job, or it is in no run.
    """
    chain = _chain_of(scope, job_id)
    blamed = blame(chain)
    figures, suspect = figures_of(scope, chain, blamed), blamed.suspect
    attempts = [
        vars(it)
        | {"attempt": place, "lost_s": _lost_s(scope, it), "why": _why(it)}
        | {"on_suspect": suspect.node in it.nodes if suspect and it.nodes else None}
        for place, it in enumerate(chain, 1)
    ]
    nodes = [
        vars(it)
        | {"cluster": chain[0].cluster, "breaks": len(it.breaks), "other_attempts": it.others}
        for it in blamed.nodes
    ]
    summary = [
        f"{figures['user_name']}'s run on {count(figures['gpus'], 'GPU')} broke "
        f"{count(figures['breaks'], 'time')} in {len(chain)} attempts over "
        f"{duration(figures['span_s'])}. Its goodput is {percent(figures['goodput_share'])}."
    ]
    if suspect:
        summary.insert(0, f"{suspect.node} is the suspect: it was {blamed.evidence('this run')}.")
    elif figures["breaks"]:
        summary.append(f"No node is a suspect: {blamed.why_none}.")
    if (own := figures["breaks"] - blamed.breaks) and blamed.nodes:
        summary.append(f"Left out as the job's own fault, or as too old: {count(own, 'break')}.")
    name = f" ({figures['job_name']})" if figures["job_name"] else ""
    shown = ("attempt", "job_id", "started_at", "elapsed_s", "state", "why", "on_suspect")
    return Result(
        f"Run {figures['run_id']}{name}",
        summary=summary,
        figures=figures,
        tables={
            "attempts": Table.of("Attempts", attempts, _ATTEMPT_COLUMNS, shown=shown),
            "nodes": Table.of("Its nodes, likeliest first", nodes, _NODE_COLUMNS, detail=True),
        },
        commands=_commands(scope, [(chain, blamed)]),
        notes=[
            f"{_assumption(scope)} If broken attempts saved nothing, it is "
            f"{percent(figures['goodput_share_low'])}.",
            *price_notes(scope.refine(user=figures["user_name"]), cores=False),
        ],
        headline=("kept_s", "lost_s", "queued_s", "unsubmitted_s", "lost_gpu_hours", "cost"),
        labels=_LABELS,
    )


def figures_of(scope: Scope, chain: Chain, blamed: Blame) -> Row:
    """Returns a run's row. Its span is the work kept and lost, and the two kinds of waiting."""
    first, last = chain[0], chain[-1]
    ran_s = sum(it.elapsed_s for it in chain)
    lost_s = sum(_lost_s(scope, it) for it in chain)
    unsubmitted_s = sum(
        max(min(it.submit_s or it.begin_s, it.begin_s) - before.done_s, 0)
        for before, it in pairwise(chain)
    )
    span_s = max(last.done_s - first.begin_s, ran_s + unsubmitted_s)
    unbroken_s = sum(it.elapsed_s for it in chain if it.ending not in (BROKE, PREEMPTED))
    costs = [it.cost for it in chain if it.cost is not None]
    return {
        "run_id": first.job_id,
        **{key: getattr(last, key) for key in _COLUMNS[1:7]},
        "attempts": len(chain),
        "breaks": sum(it.ending == BROKE for it in chain),
        "goodput_share": (ran_s - lost_s) / span_s,
        "goodput_share_low": unbroken_s / span_s,
        "suspect_node": blamed.suspect and blamed.suspect.node,
        "started_at": first.started_at,
        "ended_at": last.ended_at,
        "span_s": span_s,
        "kept_s": ran_s - lost_s,
        "lost_s": lost_s,
        "queued_s": span_s - ran_s - unsubmitted_s,
        "unsubmitted_s": unsubmitted_s,
        "gpu_hours": last.gpus * ran_s / HOUR_S,
        "lost_gpu_hours": last.gpus * lost_s / HOUR_S,
        "cost": sum(costs) if costs else None,
        "last_job_id": last.job_id,
    }


def _why(attempt: Attempt) -> str:
    if attempt.ending != BROKE:
        return attempt.ending
    return f"broke: {attempt.cause or 'requeued'}"


def _lost_s(scope: Scope, attempt: Attempt) -> float:
    """An attempt that is cut off loses half an interval on average, or all if it never saved."""
    interval_s = scope.settings.runs.checkpoint_minutes * MINUTE_S
    if attempt.ending not in (BROKE, PREEMPTED):
        return 0.0
    return attempt.elapsed_s if attempt.elapsed_s < interval_s else interval_s / 2


def _selected(scope: Scope) -> list[Chain]:
    """A filter picks runs and never cuts one, which would change its figures and its suspect."""
    chosen = scope.selection
    whole = Selection(cluster=chosen.cluster, user=chosen.user, until=chosen.until)
    found = chains(scope.select(whole))
    if whole == chosen or not found:
        return found
    users = sorted({chain[0].user_name for chain in found})
    ids = sorted({it.job_id for chain in found for it in chain})
    rows = scope.engine.rows(f"""
        SELECT cluster, job_id, begin_s FROM {scope.jobs} j
        WHERE {is_in("user_name", users)} AND {is_in("job_id", ids)}""")
    picked = {tuple(row.values()) for row in rows}
    return [c for c in found if any((it.cluster, it.job_id, it.begin_s) in picked for it in c)]


def _chain_of(scope: Scope, job_id: str) -> Chain:
    if chain := chain_with(scope, find(scope, job_id).attempts):
        return chain
    raise NotFoundError(
        f"Job {job_id.strip()!r} is in no run. {_definition(scope)} `nodewise job ID` shows a job."
    )


def chain_with(scope: Scope, attempts: str) -> Chain | None:
    """Returns the run that a job's attempts belong to, or that it waits to continue."""
    tries = scope.engine.rows(f"""
        SELECT cluster, user_name, job_name, job_id, state, begin_s,
            {seconds("submitted_at")} AS submit_s
        FROM {attempts} j ORDER BY begin_s DESC, job_id""")
    job = tries[0]
    if not job["user_name"]:
        return None
    theirs = Selection(cluster=job["cluster"], user=job["user_name"], until=scope.selection.until)
    # A job's page, its explanation and the page of its run all ask.
    found = scope.engine.memo.apart("runs of users", _USERS_REMEMBERED).get(
        (theirs, scope.settings_key), lambda: chains(scope.select(theirs))
    )
    own = {(it["job_id"], it["begin_s"]) for it in tries}
    gap_s = scope.settings.runs.gap_hours * HOUR_S
    for chain in sorted(found, key=lambda chain: -chain[-1].done_s):
        last = chain[-1]
        is_next = (
            job["state"] == "PENDING"
            and (job["job_name"] or "") not in NO_NAMES
            and job["job_name"] == last.job_name
            and last.ending != FINISHED
            and (job["submit_s"] or 0) <= last.done_s + gap_s
        )
        if is_next or any((it.job_id, it.begin_s) in own for it in chain):
            return chain
    return None


def _commands(scope: Scope, found: Sequence[tuple[Chain, Blame]]) -> dict[str, str]:
    by_cluster: dict[str, set[str]] = {}
    for chain, it in found:
        if it.suspect and is_current(scope.refine(cluster=chain[0].cluster), it.suspect):
            by_cluster.setdefault(chain[0].cluster, set()).add(it.suspect.node)
    commands = {}
    for cluster, nodes in by_cluster.items():
        scheduler = scheduler_of(scope.engine, cluster)
        title = "To keep the next attempt off " + ("them" if len(nodes) > 1 else "it")
        title += f", on {cluster}" * (len(by_cluster) > 1) + scheduler.avoid_note
        if lines := scheduler.avoid_lines(sorted(nodes)):
            commands[title] = "\n".join(lines)
    return commands


def _definition(scope: Scope) -> str:
    settings = scope.settings.runs
    return (
        f"A run is {LEAST_ATTEMPTS} or more attempts of one job name or id, one after another, for "
        f"{number(settings.min_hours)} hours in all on {count(settings.min_gpus, 'GPU')} or more. "
        "Arrays, sweeps and nightly jobs are not runs, and jobs without a name are joined only "
        "with their own requeues."
    )


def _assumption(scope: Scope) -> str:
    interval = duration(scope.settings.runs.checkpoint_minutes * MINUTE_S)
    return (
        "Goodput is the share of a run's time, waits included, that went into work that was kept. "
        f"It assumes a checkpoint every {interval} (runs.checkpoint_minutes) and at the time limit."
    )
