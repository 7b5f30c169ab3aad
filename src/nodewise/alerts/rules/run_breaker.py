"""One node keeps breaking a training run."""

from collections.abc import Iterator

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, JobLine, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.runs.runs import figures_of
from nodewise.analyses.runs.suspects import current_suspects
from nodewise.domain.sql import literal
from nodewise.domain.units import duration


def _check(evidence: Evidence) -> Iterator[Finding]:
    evidence.require_histories("started_at", "Start")
    scope = evidence.scope
    for suspect, blamed, chain in current_suspects(scope):
        run, node = figures_of(scope, chain, blamed), suspect.node
        theirs = evidence.counted(scope.refine(user=run["user_name"], since=run["started_at"]))
        last = theirs.where(f"job_id = {literal(run['last_job_id'])}")
        if node in evidence.settings.exempt_nodes or not last.has_jobs:
            continue
        lost = run["lost_gpu_hours"]
        cost = run["cost"] and run["cost"] * lost / run["gpu_hours"]
        stake, name = Stake.held(lost, None, cost), run["job_name"] or run["run_id"]
        yield Finding(
            subject=node,
            key=f"{run['user_name']} {run['job_name']}",
            node=node,
            user_name=run["user_name"],
            account=run["account"],
            job_name=run["job_name"],
            severity="warning",
            title=f"{node} keeps breaking {run['user_name']}'s run {name}",
            evidence=f"{node} was {blamed.evidence('the run')}.",
            stake=stake,
            action=f"Keep the run off {node}, and have the node tested.",
            effect="as many breaks again would lose " + stake.in_words(evidence.currency),
            command=evidence.command("run", run["last_job_id"]),
            jobs=tuple(
                JobLine(job_id=it.job_id, detail=f"{it.state} after {duration(it.elapsed_s)}")
                for it in {it.job_id: it for it in suspect.breaks[-5:]}.values()
            )[::-1],
        )


RULE = Rule("run_breaker", "A node keeps breaking a training run", "user", _check, lingers=False)
