"""The rules' findings as tables."""

from nodewise.analyses.compose import ratio
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, number
from nodewise.marts.offenders import JOBS_PER_OFFENDER, Findings

_RULE_COLUMNS = ("rule", "finding", "users", "jobs", "counted_hours", "hours_unit", "coverage",
                 "advice")  # fmt: skip
_OFFENDER_COLUMNS = ("rule", "user_name", "cluster", "jobs", "counted_hours", "hours_unit",
                     "efficiency", "cost", "job_ids")  # fmt: skip
_JOB_COLUMNS = ("rule", "job_id", "user_name", "cluster", "submitted_at", "account",
                "partition_name", "gpus", "cpus", "node_count", "elapsed_s", "counted_hours",
                "hours_unit", "efficiency")  # fmt: skip
_IDS_SHOWN = 3


def rule_tables(findings: list[Findings], *, in_full: bool) -> Result:
    """Returns each rule's totals, its offenders and their worst jobs.

    Args:
        findings: What the rules found.
        in_full: There is one rule, and its offenders and jobs lead the answer.
    """
    offenders: list[Row] = []
    jobs: list[Row] = []
    for found in findings:
        for user in found.offenders:
            who = {"rule": found.rule.key, "hours_unit": found.rule.counts, **vars(user)}
            ids = [job["job_id"] for job in user.worst_jobs[:_IDS_SHOWN]]
            offenders.append(who | {"counted_hours": user.hours, "job_ids": ids})
            jobs += [who | job for job in user.worst_jobs]
    ruled = () if in_full else ("rule",)
    applicable = sorted((f for f in findings if f.jobs), key=lambda found: not found.checked_jobs)
    tables = {
        "offenders": Table.of(
            "Users over a rule's threshold", offenders, _OFFENDER_COLUMNS, detail=not in_full,
            shown=(*ruled, "user_name", "jobs", "counted_hours", "efficiency", "job_ids"),
        ),
        "rules": Table.of(
            "Rules", [_totals(found) for found in applicable], _RULE_COLUMNS, detail=in_full,
            shown=("rule", "users", "jobs", "counted_hours", "hours_unit", "coverage"),
        ),
        "jobs": Table.of(
            f"Each offender's worst jobs, up to {JOBS_PER_OFFENDER}", jobs, _JOB_COLUMNS,
            detail=True,
            shown=(*ruled, "job_id", "user_name", "elapsed_s", "counted_hours", "efficiency"),
        ),
    }  # fmt: skip
    users = len({(row["cluster"], row["user_name"]) for row in offenders})
    broken = sum(bool(found.offenders) for found in findings)
    checked = any(found.checked_jobs for found in findings)
    commonest = max(findings, key=lambda found: len(found.offenders))
    figures = {"offending_users": users, "broken_rules": broken}
    if in_full:
        (only,) = findings
        summary, label = _one_rule(only), only.rule.counts[0].upper() + only.rule.counts[1:]
        chart = Chart(only.rule.title, "bar", "offenders", "counted_hours", "user_name", limit=15)
    else:
        label = "Hours"
        summary = [f"{count(users, 'user')} reached the threshold of {count(broken, 'rule')}."]
        chart = Chart("Users over each rule's threshold", "bar", "rules", "users", "finding")
    return Result(
        "",
        summary=summary if offenders or in_full else [],
        figures=figures if checked else dict.fromkeys(figures),
        tables=tables,
        charts=[chart] if offenders else [],
        notes=[] if in_full else _unchecked_notes(applicable),
        next_step=f"`nodewise efficiency --rule {commonest.rule.key}` shows the commonest."
        if offenders and not in_full else "",
        labels={"counted_hours": label, "hours_unit": "Counted as", "job_ids": "Worst jobs",
                "coverage": "Jobs checked"},
    )  # fmt: skip


def _totals(found: Findings) -> Row:
    amounts = {
        "users": len(found.offenders),
        "jobs": sum(user.jobs for user in found.offenders),
        "counted_hours": float(sum(user.hours for user in found.offenders)),
    }
    return {
        "rule": found.rule.key,
        "finding": found.rule.title,
        **(amounts if found.checked_jobs else {}),
        "hours_unit": found.rule.counts,
        "coverage": ratio(found.checked_jobs, found.jobs),
        "advice": found.rule.advice,
    }


def _one_rule(found: Findings) -> list[str]:
    rule, totals = found.rule, _totals(found)
    if not found.jobs:
        return [f"{rule.title}: no selected job is of the kind that this rule is about."]
    if not found.checked_jobs:
        return [f"{rule.title}: this cannot be checked without {rule.needs}."]
    checked = f"{found.checked_jobs:,} of {count(found.jobs, 'job')} could be checked"
    if not found.offenders:
        return [f"{rule.title}: no user reached the threshold; {checked}."]
    return [
        f"{rule.title}: {count(totals['users'], 'user')}, with {number(totals['counted_hours'])} "
        f"{rule.counts}; {checked}.",
        rule.advice,
    ]


def _unchecked_notes(findings: list[Findings]) -> list[str]:
    lacking = sum(not found.checked_jobs for found in findings)
    note = f"{count(lacking, 'rule')} could not be checked; --rule NAME says what each needs."
    return [note] if lacking else []
