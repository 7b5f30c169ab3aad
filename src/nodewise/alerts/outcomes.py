"""How earlier warnings turned out, by what the data has shown since."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from functools import cached_property

from nodewise.alerts.checking import Check
from nodewise.alerts.lifecycle import Change, clear
from nodewise.alerts.savings.comparing import FOLLOWED_DAYS, compare
from nodewise.alerts.savings.days import SPELL_DAYS, Days, Sums, first_day, goes_on
from nodewise.alerts.savings.told import WASTES
from nodewise.alerts.state import Record, State, Verdict
from nodewise.analyses.event_kinds import is_fault
from nodewise.domain import states
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count, duration, number, percent
from nodewise.query.scope import Scope

# The node forecast's horizon.
_HORIZON = timedelta(days=7)
_Judgement = tuple[Verdict, str, bool]


def follow_up(
    scope: Scope, state: State, checks: Iterable[Check], chosen: Collection[str]
) -> list[Change]:
    """Judges the warnings that the data has moved past, and clears those of ended jobs."""
    by_rule = {(check.rule.key, check.cluster): check for check in checks}
    changes, users = [], _Users(scope, state)
    for key, record in state.records.items():
        check = by_rule.get((record.finding.rule, record.finding.cluster))
        if key not in chosen or record.settled or not check or check.now <= record.opened_at:
            continue
        cluster = scope.select(Selection(cluster=check.cluster))
        if check.rule.about == "node":
            judgement = _of_node(cluster, record, check.now)
        elif check.rule.about == "job":
            judgement = _of_job(cluster, record)
            if judgement[2] and not record.cleared_at and key not in check.findings:
                changes.append(clear(record, check.now))
        elif record.finding.user_name and record.cleared_at and check.status == "checked":
            judgement = users.as_in_savings(record) or users.by_activity(record, check.now)
        else:
            judgement = _of_cause(record, check)
        record.verdict, record.outcome, record.settled = judgement
        if check.rule.about == "job" and not record.cleared_at:
            # Other tasks of its array are still running.
            record.settled = False
        changes += [Change("settled", record)] if record.settled else []
    return changes


def _of_node(scope: Scope, record: Record, now: datetime) -> _Judgement:
    node, end = literal(record.finding.node), min(now, record.opened_at + _HORIZON)

    def after(column: str) -> str:
        return f"{column} > {literal(record.opened_at)} AND {column} <= {literal(end)}"

    faults = scope.engine.value(f"""
        SELECT count(*) FROM node_events WHERE {scope.in_cluster} AND node = {node}
            AND {is_fault(scope.settings.node_risk)} AND {after("started_at")}""")
    jobs = scope.engine.row(f"""
        SELECT count(CASE WHEN here THEN label END) AS jobs,
            sum(CASE WHEN here THEN label END) AS failed,
            count(CASE WHEN here AND state = 'NODE_FAIL' THEN 1 END) AS lost,
            avg(CASE WHEN NOT here THEN label END) AS usual
        FROM (SELECT state, {states.LABEL_SQL} AS label, array_contains(nodes, {node}) AS here
              FROM jobs WHERE {scope.in_cluster} AND {after("ended_at")}) j""")
    span = duration((end - record.opened_at).total_seconds())
    facts = f"In the next {span} it had {count(faults, 'fault report')}"
    if jobs["jobs"]:
        facts += f", and {jobs['failed']:,} of {count(jobs['jobs'], 'job')} failed there"
        facts += "" if jobs["usual"] is None else f" ({percent(jobs['usual'])} elsewhere)"
    is_over = now >= record.opened_at + _HORIZON
    if faults or jobs["lost"] or _fails_more(jobs):
        return "confirmed", f"{facts}.", is_over
    if is_over and not jobs["jobs"] and jobs["usual"] is not None:
        return "unknown", f"{facts}, and ran no job.", True
    return "not confirmed" if is_over else "too early", f"{facts}.", is_over


def _fails_more(jobs: Row) -> bool:
    from scipy.special import bdtrc

    if not jobs["failed"] or jobs["failed"] < 2 or jobs["usual"] is None:
        return False
    return bool(bdtrc(int(jobs["failed"]) - 1, jobs["jobs"], jobs["usual"]) < 0.01)


def _of_job(scope: Scope, record: Record) -> _Judgement:
    finding = record.finding
    attempts = " OR ".join(
        f"(job_id = {literal(job.job_id)} "
        f"AND submitted_at IS NOT DISTINCT FROM {literal(job.submitted_at)})"
        for job in finding.jobs
    )
    since = scope.refine(since=record.opened_at)
    rows = scope.engine.rows(f"""
        SELECT state, label, gpu_hours, gpu_util, {is_in("state", states.ACTIVE)} AS running
        FROM {since.jobs} j WHERE {attempts or "FALSE"} ORDER BY running DESC, label DESC""")
    if not rows:
        return "unknown", "The job has not been seen since.", bool(record.cleared_at)
    held = f"{number(round(sum(row['gpu_hours'] or 0 for row in rows), 1))} more GPU-hours"
    first = rows[0]
    if first["running"]:
        if finding.rule == "gpu_idle_now" and record.cleared_at:
            return "resolved", "It is still running, and no longer found idle.", True
        return "too early", f"It is still running, and has held {held}.", False
    facts = f"It ended as {first['state']} after {held}."
    if finding.rule == "gpu_idle_now":
        use = first["gpu_util"]
        was_idle = use is not None and use < scope.settings.waste.low_use_share
        return "confirmed" if was_idle or first["label"] != 0 else "not confirmed", facts, True
    verdicts: dict[int | None, Verdict] = {1: "confirmed", 0: "not confirmed", None: "unknown"}
    return verdicts[first["label"]], facts, True


class _Users:
    """Judges users' cleared warnings. One also clears when its user merely stops running."""

    def __init__(self, scope: Scope, state: State) -> None:
        self._scope, self._state = scope.select(Selection()), state

    def as_in_savings(self, record: Record) -> _Judgement | None:
        """Returns what `savings` says of the user, if it follows the mail about this warning."""
        finding, told_at = record.finding, record.told_at
        wastes = [waste.name for waste in WASTES if waste.is_subject_of(finding.rule)]
        if not (told_at and wastes):
            return None
        rows = [
            row
            for row in self._compared
            if row["user_name"] == finding.user_name
            and row["waste"] in wastes
            and 0 <= (told_at - row["told_at"]).days < FOLLOWED_DAYS
        ]
        if not rows:
            return None
        row = max(rows, key=lambda row: row["after_hours"] or 0)
        verdicts: dict[str, Verdict] = {
            "improved": "resolved", "no better": "no better", "too early": "too early",
        }  # fmt: skip
        facts = f"It cleared. `nodewise savings` says: {row['outcome']}."
        return verdicts.get(row["outcome"], "unknown"), facts, row["days"] == FOLLOWED_DAYS

    def by_activity(self, record: Record, now: datetime) -> _Judgement:
        """Returns only whether the user has gone on running jobs."""
        days, held = self._held
        who, after = days.row_of(record.finding.user_name), days.day_of(record.seen_at) + 1
        if (length := days.day_of(now) + 1 - after) < 1:
            return "too early", "It has just cleared.", False
        before = held.over(who, days.day_of(record.opened_at) + 1 - SPELL_DAYS, SPELL_DAYS)
        if goes_on(before, held.over(who, after, length), length):
            return "resolved", "It cleared, and its user has gone on running jobs.", True
        facts = "It cleared, but its user has run too little since to have improved."
        return "unknown", facts, length > FOLLOWED_DAYS

    @cached_property
    def _compared(self) -> list[Row]:
        return compare(self._scope, self._state.told)

    @cached_property
    def _held(self) -> tuple[Days, Sums]:
        records = [r for r in self._state.records.values() if r.cleared_at and not r.settled]
        opened = min(record.opened_at for record in records)
        users = sorted(filter(None, {record.finding.user_name for record in records}))
        days = Days(self._scope.refine(user=users), first_day(self._scope, opened, SPELL_DAYS))
        return days, days.sums("held")


def _of_cause(record: Record, check: Check) -> _Judgement:
    span = duration(((record.cleared_at or check.now) - record.opened_at).total_seconds())
    if not record.cleared_at:
        lasts = check.now - record.opened_at >= _HORIZON
        return "continues" if lasts else "too early", f"It has been open for {span}.", False
    if check.status == "checked" or check.rule.about == "model":
        return "resolved", f"It cleared after {span}.", True
    return "unknown", f"Its rule stopped being checked ({check.status}).", True
