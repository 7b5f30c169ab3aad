"""Checks the rules, and names the users who break each and their jobs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from nodewise.domain.errors import require_choice
from nodewise.domain.result import Row
from nodewise.domain.sql import literal
from nodewise.marts.efficiency_rules import RULES, Check, Rule, settings_of
from nodewise.marts.job_efficiency import BREAKS, EFFICIENCY, UNTOLD
from nodewise.marts.ranked_jobs import BY_PEOPLE, worst_rows
from nodewise.marts.summary import Summary
from nodewise.query.scope import Scope

JOBS_PER_OFFENDER = 10
# A job that no source has seen for this long before the end of the data is no longer running.
_STALE = timedelta(days=1)
_WHO = ("rule", "cluster", "user_name")
_SUMS = ("among", "checked", "jobs", "hours", "paid", "used", "held", "all_used", "all_held")
_OF_A_JOB = ("job_id", "submitted_at", "account", "partition_name", "gpus", "cpus", "node_count",
             "elapsed_s", "counted_hours", "efficiency")  # fmt: skip
_BADNESS = "coalesce(counted_hours, -1)"
_WORST_FIRST = "counted_hours DESC, job_id, submitted_at"


@dataclass(frozen=True)
class Offender:
    """A user who reached a rule's threshold on one cluster.

    Attributes:
        cluster: The cluster.
        user_name: The user; None if the source names none.
        jobs: How many of their jobs break the rule.
        hours: What those add up to, in the unit that the rule `counts`.
        efficiency: The mean efficiency of those jobs, in the resource that the rule is about.
        cost: What those jobs cost in all, used or not.
        worst_jobs: The ones with the most hours, worst first: `job_id`, `submitted_at`, `account`,
            `partition_name`, `gpus`, `cpus`, `node_count`, `elapsed_s`, `counted_hours` and
            `efficiency`.
    """

    cluster: str
    user_name: str | None
    jobs: int
    hours: float
    efficiency: float | None
    cost: float | None
    worst_jobs: list[Row]


@dataclass(frozen=True)
class Findings:
    """What one rule found.

    Attributes:
        rule: The rule.
        jobs: How many selected jobs it is about.
        checked_jobs: How many of those have the data that it needs.
        offenders: The users who reached its threshold, most hours first.
    """

    rule: Rule
    jobs: int
    checked_jobs: int
    offenders: list[Offender]


def check_rules(
    scope: Scope, keys: Iterable[str] | None = None, *, with_jobs: bool = True
) -> list[Findings]:
    """Returns the findings of some rules, or of the enabled ones, over the selection's window."""
    if keys is None:
        keys = [key for key in RULES if settings_of(scope, key).enabled]
    rules = [RULES[require_choice("rule", key, RULES)] for key in keys]
    users = _users(scope, rules)
    offenders = f"(SELECT * FROM {users} u WHERE is_offender)"
    worst = _worst_jobs(scope, offenders) if with_jobs else {}
    listed = defaultdict(list)
    for user in scope.engine.rows(f"""
        SELECT rule, cluster, user_name, jobs, hours, efficiency, cost FROM {offenders} u
        ORDER BY hours DESC, cluster, user_name, rule"""):
        jobs = worst.get(tuple(user[name] for name in _WHO), [])
        listed[user.pop("rule")].append(Offender(**user, worst_jobs=jobs))
    counts = {
        row["rule"]: (int(row["jobs"]), int(row["checked"]))
        for row in scope.engine.rows(
            f"SELECT rule, sum(among) AS jobs, sum(checked) AS checked FROM {users} u GROUP BY 1"
        )
    }
    return [Findings(rule, *counts.get(rule.key, (0, 0)), listed[rule.key]) for rule in rules]


def _seen_at(check: Check) -> str:
    return f"{'running_at' if check.is_about_now else 'CAST(NULL AS TIMESTAMPTZ)'} AS seen_at"


def _sums(scope: Scope) -> str:
    """Sums the jobs once by all their verdicts, and those groups again for each rule."""
    parts: dict[str, str] = {}

    def total(value: str, among: str = "TRUE") -> str:
        part = parts.setdefault(value, f"part_{len(parts)}")
        return f"sum(CASE WHEN {among} THEN {part} END)"

    keys, of_rules = "file_id, cluster, user_name, account, on_gpus, gpu_key, own_price", []
    for key, rule in RULES.items():
        check, breaks = rule.check(scope.settings.efficiency), f"{key} = {BREAKS}"
        used = f"({check.use}) * ({check.weight})"
        held = f"CASE WHEN ({check.use}) IS NOT NULL THEN {check.weight} END"
        paid = "CASE WHEN on_gpus THEN gpu_hours ELSE core_hours END"
        counts = (total("1", among) for among in ("TRUE", f"{key} <> {UNTOLD}", breaks))
        sums = [f"CAST(coalesce({count}, 0) AS BIGINT)" for count in counts]
        sums += [total(value, breaks) for value in (check.hours, paid, used, held)]
        sums += [total(value) for value in (used, held)]
        of_rules.append(f"""
            SELECT {keys}, {_seen_at(check)}, '{key}' AS rule,
                {", ".join(f"{sql} AS {name}" for sql, name in zip(sums, _SUMS, strict=True))}
            FROM by_verdict WHERE {key} IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6, 7, 8""")
    keys += f", running_at, {', '.join(RULES)}"
    return f"""
        WITH by_verdict AS (
            SELECT {keys}, {", ".join(f"sum({value}) AS {part}" for value, part in parts.items())}
            FROM {EFFICIENCY.jobs(scope)} j GROUP BY {keys})
        {" UNION ALL ".join(of_rules)}"""


def _worst_of_each_user(scope: Scope) -> str:
    jobs, groups = EFFICIENCY.jobs(scope), ("file_id", *_WHO, "account", "seen_at")
    breaking = " UNION ALL ".join(
        f"""SELECT file_id, '{key}' AS rule, cluster, user_name, {_seen_at(check)},
            {", ".join(_OF_A_JOB[:-2])}, {check.hours} AS counted_hours, {check.use} AS efficiency
        FROM {jobs} j WHERE {key} = {BREAKS}"""
        for key, rule in RULES.items()
        for check in [rule.check(scope.settings.efficiency)]
    )
    columns = list(dict.fromkeys([*groups, *_OF_A_JOB]))
    return worst_rows(f"({breaking})", columns, groups, _BADNESS, JOBS_PER_OFFENDER)


_RULE_SUMS = Summary("rule-sums", _sums, BY_PEOPLE)
_RULE_JOBS = Summary("rule-jobs", _worst_of_each_user, BY_PEOPLE)
EFFICIENCY_SUMMARIES = (*EFFICIENCY.summaries, _RULE_SUMS, _RULE_JOBS)


def _is_current(scope: Scope) -> str:
    return f"coalesce(seen_at >= {literal(scope.now and scope.now - _STALE)}, TRUE)"


def _users(scope: Scope, rules: list[Rule]) -> str:
    """Returns a relation with each rule's figures for each user, and `is_offender`."""
    groups = _RULE_SUMS.rows(scope, (*_WHO, "seen_at", "on_gpus", "gpu_key", "own_price", *_SUMS))
    price = "CASE WHEN on_gpus THEN {} ELSE {} END".format(*scope.hourly_prices().values())
    reaches = " OR ".join(_reaches(scope, rule) for rule in rules)
    return scope.engine.keep(f"""
        SELECT *, coalesce({reaches or "FALSE"}, FALSE) AS is_offender FROM (
            SELECT rule, cluster, user_name, sum(among) AS among, sum(checked) AS checked,
                CAST(sum(jobs) AS BIGINT) AS jobs, sum(hours) AS hours,
                sum(paid * {price}) AS cost, sum(used) / nullif(sum(held), 0) AS efficiency,
                sum(all_used) / nullif(sum(all_held), 0) AS overall
            FROM {groups} g WHERE {_is_current(scope)} GROUP BY rule, cluster, user_name) u""")


def _reaches(scope: Scope, rule: Rule) -> str:
    key, check = rule.key, rule.check(scope.settings.efficiency)
    least = literal(float(settings_of(scope, key).min_hours))
    is_low = "TRUE" if check.mean_below is None else f"overall < {literal(check.mean_below)}"
    return f"(rule = {literal(key)} AND round(hours, 9) >= {least} AND {is_low})"


def _worst_jobs(scope: Scope, offenders: str) -> dict[tuple[str | None, ...], list[Row]]:
    own = f"""(
        SELECT * FROM {_RULE_JOBS.rows(scope, (*_WHO, "seen_at", *_OF_A_JOB))} j
        SEMI JOIN {offenders} o ON j.rule = o.rule AND j.cluster = o.cluster
            AND j.user_name IS NOT DISTINCT FROM o.user_name
        WHERE {_is_current(scope)})"""
    own = f"({worst_rows(own, (*_WHO, *_OF_A_JOB), _WHO, _BADNESS, JOBS_PER_OFFENDER)})"
    worst = defaultdict(list)
    for job in scope.engine.rows(f"""
        SELECT {", ".join([*_WHO, *_OF_A_JOB])} FROM (
            SELECT *, row_number() OVER (PARTITION BY {", ".join(_WHO)} ORDER BY {_WORST_FIRST})
                AS position FROM {own} j) j
        WHERE position <= {JOBS_PER_OFFENDER} ORDER BY position, rule, cluster, user_name"""):
        worst[tuple(job.pop(name) for name in _WHO)].append(job)
    return worst
