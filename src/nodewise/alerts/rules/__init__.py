"""The registry of warning rules. A new rule is one module and one line here."""

from nodewise.alerts.rule import Rule
from nodewise.alerts.rules import (
    budget,
    efficiency,
    failure_burst,
    gpu_idle_now,
    job_at_risk,
    model_drift,
    model_trust,
    never_starts,
    node_rising,
    node_xids,
    nodes,
    retry_loop,
    run_breaker,
    source_stale,
    unsafe_reclaim,
)

RULES: dict[str, Rule] = {
    rule.key: rule
    for rule in (
        *nodes.RULES,
        node_rising.RULE,
        node_xids.RULE,
        unsafe_reclaim.RULE,
        model_drift.RULE,
        model_trust.RULE,
        source_stale.RULE,
        gpu_idle_now.RULE,
        never_starts.RULE,
        job_at_risk.RULE,
        retry_loop.RULE,
        run_breaker.RULE,
        failure_burst.RULE,
        budget.RULE,
        *efficiency.RULES,
    )
}
