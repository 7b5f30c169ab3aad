"""Runs the rules. One that fails, or lacks its data, does not stop the rest."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from nodewise.alerts.evidence import Evidence, LacksDataError, Surroundings
from nodewise.alerts.finding import Finding
from nodewise.alerts.rule import Rule
from nodewise.alerts.rules import RULES
from nodewise.domain.errors import NodewiseError
from nodewise.domain.selection import Selection
from nodewise.domain.settings import Settings
from nodewise.domain.settings.alerts import WarningRule
from nodewise.query.scope import Scope

# Where a rule fares differently on several clusters, the first of these is reported.
Status = Literal["failed", "checked", "lacks data", "off"]
_MOST_KEPT = 32


@dataclass(frozen=True)
class Check:
    """What came of one rule on one cluster, or on the workspace if `cluster` is None.

    `basis` stands for the settings, and for a rule about the model that too. A warning that is
    gone after they changed was removed on purpose.
    """

    rule: Rule
    cluster: str | None
    now: datetime
    basis: str
    status: Status
    detail: str | None = None
    findings: dict[str, Finding] = field(default_factory=dict)


def check_all(scope: Scope, around: Surroundings, only: str | None = None) -> list[Check]:
    """Returns each rule's result on each selected cluster, as of the end of that cluster's data.

    The selection's other filters play no part: a warning is the same however it is asked for.
    With `only`, that one rule is checked.
    """
    since, until = scope.selection.since, scope.selection.until
    rules = [
        rule
        for rule in RULES.values()
        if only in (None, rule.key) and (rule.is_personal or not around.is_limited)
    ]
    # The dashboard lists the warnings again after each acknowledgement, and for each filter.
    inputs = (around.model_id, scope.settings.model_dump_json(), since, until)
    earlier: dict[Hashable, Check] = scope.engine.memo.apart("checks", _MOST_KEPT).get(inputs, dict)
    checks = []
    for cluster in (None, *scope.clusters):
        whole = scope.select(Selection(cluster=cluster, since=since, until=until))
        evidence = Evidence(whole, around)
        for rule in (rule for rule in rules if rule.is_per_cluster == (cluster is not None)):
            check = earlier.get((rule, cluster)) or _check(rule, cluster, evidence)
            if check.status != "failed" and check.now != around.clock:
                earlier[rule, cluster] = check
            checks.append(check)
    return checks


def _settings(settings: Settings, key: str) -> WarningRule:
    own: WarningRule | None = getattr(settings.warnings, key, None)
    if own is not None:
        return own
    efficiency = getattr(settings.efficiency, key, None)
    return WarningRule(enabled=efficiency is None or efficiency.enabled)


def _basis(rule: Rule, evidence: Evidence) -> str:
    sections = {"warnings", "efficiency", "failures", "node_risk", "runs", "waste"}
    stated = evidence.scope.settings.model_dump_json(include=sections)
    model = evidence.around.model_id if rule.about == "model" else ""
    return hashlib.sha256((stated + model).encode()).hexdigest()[:12]


def _check(rule: Rule, cluster: str | None, evidence: Evidence) -> Check:
    evidence.around.progress(f"Checking the rules about {rule.about}s")
    # A stale source has only the clock to go by.
    clock = evidence.around.clock
    now = clock if rule.about == "source" else evidence.scope.now or clock
    basis = _basis(rule, evidence)
    settings = _settings(evidence.scope.settings, rule.key)
    if not settings.enabled:
        return Check(rule, cluster, now, basis, "off")
    stamp = {"rule": rule.key, "cluster": cluster}
    stamp |= {"severity": settings.severity} if settings.severity else {}
    try:
        found = [finding.model_copy(update=stamp) for finding in rule.check(evidence)]
    except LacksDataError as lack:
        return Check(rule, cluster, now, basis, "lacks data", str(lack))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        detail = cause if isinstance(error, NodewiseError) else f"{type(error).__name__}: {cause}"
        return Check(rule, cluster, now, basis, "failed", detail)
    # Of two findings with one identity, the costlier stays.
    found.sort(key=lambda finding: finding.stake.cost or 0)
    return Check(
        rule, cluster, now, basis, "checked", findings={finding.id: finding for finding in found}
    )
