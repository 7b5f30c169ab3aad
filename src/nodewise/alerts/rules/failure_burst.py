"""Many users' jobs failed at once, which points at the system."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, Stake
from nodewise.alerts.rule import Rule
from nodewise.analyses.failures.bursts import bursts
from nodewise.domain.units import count, display, duration

_ONGOING = timedelta(hours=2)


def _check(evidence: Evidence) -> Iterator[Finding]:
    limits, zone = evidence.settings.failure_burst, evidence.scope.zone
    evidence.require_histories("nullif(state, 'UNKNOWN')", "State")
    lately = evidence.scope.window[0] or evidence.now - timedelta(days=limits.recent_days)
    baseline = evidence.scope.refine(since=lately - timedelta(days=limits.baseline_days))
    per_day: Counter[str] = Counter()
    for burst in bursts(evidence.counted(baseline, limits)):
        began = display(burst.started_at, "plain", "", zone)
        day = began[:10]
        per_day[day] += 1
        if burst.ended_at < lately:
            continue
        stake = Stake.held(burst.gpu_hours, burst.core_hours, burst.cost)
        until = display(burst.ended_at + timedelta(minutes=1), "plain", "", zone)
        nodes = f" on {count(burst.nodes, 'node')}" if burst.nodes else ""
        span = duration((burst.ended_at - burst.started_at).total_seconds())
        yield Finding(
            # By its day and turn, as its first failure can move while records come in.
            subject=f"burst of {day}" + (f" ({per_day[day]})" if per_day[day] > 1 else ""),
            severity="critical" if evidence.now - burst.ended_at <= _ONGOING else "warning",
            title=f"Jobs of {burst.users} users failed together",
            evidence=f"From {began}, {count(burst.failed_jobs, 'job')} of {burst.users} users "
            f"failed within {span}{nodes}, where {burst.expected_users:.1f} users were expected. "
            f"Commonest cause: {burst.cause}.",
            stake=stake,
            period=(burst.started_at, burst.ended_at),
            action="Check the file systems, the network, and what changed at that time.",
            effect="removing the cause spares another "
            f"{stake.in_words(evidence.currency)} each time that it would recur",
            command=evidence.command("failures", "--since", began, "--until", until),
        )


RULE = Rule("failure_burst", "Many users' jobs failed at once", "cluster", _check, lingers=False)
