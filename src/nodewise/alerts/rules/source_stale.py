"""A source has stopped giving data, so other warnings may be missing."""

from collections.abc import Iterator
from datetime import datetime

from nodewise.alerts.evidence import Evidence, LacksDataError
from nodewise.alerts.finding import Finding
from nodewise.alerts.rule import Rule
from nodewise.domain.settings.live import Prometheus
from nodewise.domain.units import HOUR_S, duration

_EFFECT = "once it is read again, the rules see the missing time"


def _check(evidence: Evidence) -> Iterator[Finding]:
    wanted = evidence.scope.settings.live_sources
    # A look at the past says nothing of how a source is doing now.
    marks = {} if evidence.scope.window[1] else evidence.around.live
    live = {name: health for name, health in marks.items() if name in wanted}
    telemetry = [name for name in live if isinstance(wanted[name], Prometheus)]
    lags = {} if telemetry else _telemetry_lags(evidence)
    if not (live or lags):
        raise LacksDataError("It needs a live source: `nodewise sync`.")
    limits = evidence.settings.source_stale
    for name, health in live.items():
        read_to = health.get("read_to") and datetime.fromisoformat(health["read_to"])
        lag_s = (evidence.around.clock - read_to).total_seconds() if read_to else None
        if lag_s is not None and lag_s <= limits.max_lag_hours * HOUR_S:
            continue
        error = health.get("error")
        yield Finding(
            subject=name,
            severity="warning" if name in telemetry else "critical",
            title=f"{name.capitalize()} has gone stale",
            evidence=(f"It is {duration(lag_s)} behind." if lag_s else "It has never been read.")
            + (f" The last try failed: {error}" if error else ""),
            action="Mend the cause, and sync." if error else "Check that cron still runs the sync.",
            effect=_EFFECT,
            command="nodewise sync",
        )
    for cluster, lag_s in lags.items():
        if lag_s > limits.max_telemetry_lag_hours * HOUR_S:
            yield Finding(
                subject=f"GPU samples of {cluster}",
                severity="warning",
                title=f"GPU samples of {cluster} have gone stale",
                evidence=f"They end {duration(lag_s)} before the jobs do.",
                action="Check the collector, and ingest its newer files.",
                effect=_EFFECT,
            )


def _telemetry_lags(evidence: Evidence) -> dict[str, float]:
    lags = {}
    for row in evidence.scope.engine.rows(
        "SELECT cluster, max(started_at) AS last_at FROM node_usage GROUP BY cluster"
    ):
        if now := evidence.scope.refine(cluster=row["cluster"]).now:
            lags[row["cluster"]] = (now - row["last_at"]).total_seconds()
    return lags


RULE = Rule("source_stale", "A source has gone stale", "source", _check, lingers=False)
