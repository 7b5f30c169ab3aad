"""The answer of `explain`: sentences built from the analyses, and perhaps reworded."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nodewise.alerts.explaining import similar
from nodewise.alerts.explaining.pseudonyms import Pseudonyms
from nodewise.alerts.finding import Finding, JobLine
from nodewise.alerts.inbox import Entry
from nodewise.alerts.rules import RULES
from nodewise.alerts.rules.nodes import ACTIONS
from nodewise.analyses.job.job import job
from nodewise.analyses.prices import price_notes
from nodewise.domain import states
from nodewise.domain.errors import ArgumentError, InputError
from nodewise.domain.progress import Progress
from nodewise.domain.result import Detail, Result, Table
from nodewise.domain.selection import Selection
from nodewise.domain.units import display, percent
from nodewise.query.scope import Scope
from nodewise.risk.nodes.detail import node

_SHARES = {"gpu_util": "GPUs", "cpu_efficiency": "cores", "ram_efficiency": "RAM"}
# A smaller part of a node's log-odds changes its chance by under a tenth.
_NOTABLE = 0.1


@dataclass(frozen=True)
class Facts:
    """An explanation of a node, job or warning, before any rewording.

    `private` is text in the sentences that must not leave the site, with the kind of each. Users,
    accounts, nodes, clusters and partitions need not be listed.
    """

    kind: str
    subject: str
    sentences: list[str]
    alike: similar.Similar
    private: dict[str | None, str] = field(default_factory=dict)
    commands: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    jobs: Sequence[JobLine] = ()

    @property
    def text(self) -> str:
        """All the sentences, with the one on similar failures."""
        return " ".join(filter(None, [*self.sentences, self.alike.sentence]))


def of_node(scope: Scope, name: str, progress: Progress) -> Facts:
    """Returns why a node is in its band."""
    found = node(scope, [name], progress)
    rows = found.table("nodes").rows
    if len(rows) > 1:
        clusters = " and ".join(row["cluster"] for row in rows)
        raise ArgumentError(f"Node {name} is on {clusters}. Choose with --cluster.")
    row, sentences = rows[0], list(found.summary)
    parts = found.table("contributions").rows[1:]
    parts.sort(key=lambda part: -part["contribution_score"])
    if raising := [part["signal"] for part in parts if part["contribution_score"] > _NOTABLE]:
        sentences.append(f"What raises its risk most: {'; '.join(raising[:3])}.")
    if row["trend"] in ("rising", "falling"):
        sentences.append(f"The risk is {row['trend']}.")
    private = {(row["out_of_service_reason"] or "").removesuffix("."): "reason"}
    faults = [event for event in found.table("events").rows if event["kind"] in ("outage", "xid")]
    if faults:
        reason = faults[0]["reason"] or faults[0]["category"]
        began = _time(scope, faults[0]["started_at"])
        sentences.append(f"Its last fault was on {began}" + (f": {reason}." if reason else "."))
        private[reason] = "reason"
    sentences += [ACTIONS[row["band"]]] if row["band"] in ACTIONS else []
    alike = similar.on_node(_history(scope, row["cluster"]), name)
    return Facts("node", name, sentences, alike, private, found.commands)


def of_job(scope: Scope, job_id: str) -> Facts:
    """Returns what happened to a job, and probably why."""
    found = job(scope, job_id)
    figures = found.figures
    sentences = [f"Job {figures['job_id']}: {found.summary[0]}", *found.summary[1:]]
    used = [
        f"{percent(figures[k])} of its {w}" for k, w in _SHARES.items() if figures[k] is not None
    ]
    sentences += [f"It used {', '.join(used)}."] if used else []
    history = _history(scope, figures["cluster"])
    alike = similar.like_job(history, figures["job_id"], figures["user_name"])
    private = {figures["job_id"]: "job", **{row["job_id"]: "job" for row in alike.table.rows}}
    # The ids of its dependencies and of its run.
    others = re.findall(r"(?:after\w*:|nodewise run )([\d_:+]+)", " ".join(sentences))
    private |= dict.fromkeys(filter(None, ":".join(others).split(":")), "job")
    notes = price_notes(scope) if figures["cost"] else []
    return Facts("job", figures["job_id"], sentences, alike, private, found.commands, notes)


def of_warning(scope: Scope, entry: Entry) -> Facts:
    """Returns why a warning was raised, what it is about and what to do."""
    finding, record = entry.finding, entry.record
    sentences = [f"{finding.title}.", finding.evidence]
    if finding.stake.hours is not None:
        sentences.append(f"It concerns {finding.stake.in_words(scope.settings.prices.currency)}.")
    sentences += [finding.action, finding.projection]
    state = "" if entry.state == "open" else f", and is {entry.state}"
    sentences.append(f"The warning opened on {_time(scope, record.opened_at)}{state}.")
    if record.acted_by and record.acted_at:
        sentences.append(
            f"{record.acted_by} last changed that, on {_time(scope, record.acted_at)}."
        )
    sentences += [record.outcome] if record.outcome else []
    history, about = _history(scope, finding.cluster), RULES[finding.rule].about
    alike = similar.none()
    if finding.node:
        alike = similar.on_node(history, finding.node)
    elif about == "job" or finding.rule == "retry_loop":
        alike = similar.like_job(history, finding.jobs[0].job_id, finding.user_name)
    elif about == "user":
        alike = similar.of_user(history, finding.user_name)
    elif finding.period:
        alike = similar.of_anyone(history, *finding.period)
    private: dict[str | None, str] = {row["job_id"]: "job" for row in alike.table.rows}
    private[record.acted_by] = "user"
    private[finding.job_name], private[finding.account] = "script", "account"
    private |= {finding.subject: "job"} if about == "job" else {}
    # A source's error can hold an address or a path.
    for lead in ("The last try failed: ", "The recorded reason: "):
        private[finding.evidence.partition(lead)[2]] = "reason"
    commands = {"To act on it": finding.command} if finding.command else {}
    if finding.period and not finding.jobs:
        commands["To list its jobs"] = _jobs_line(scope, finding, *finding.period)
    notes = [f"Note: {record.note}"] if record.note else []
    notes += price_notes(scope) if finding.stake.cost else []
    return Facts("warning", finding.id, sentences, alike, private, commands, notes, finding.jobs)


def _jobs_line(scope: Scope, finding: Finding, since: datetime, until: datetime) -> str:
    which = ("--node", finding.node) if finding.node else ("--state", ",".join(states.FAILED))
    window = ("--since", _time(scope, since), "--until", _time(scope, until + timedelta(minutes=1)))
    return shlex.join(["nodewise", "jobs", "--cluster", finding.cluster or "", *which, *window])


def _history(scope: Scope, cluster: str | None) -> Scope:
    """Returns the cluster's past. A selection of people still limits whose jobs are named."""
    chosen = scope.selection
    return scope.select(
        Selection(cluster=cluster, until=scope.window[1], user=chosen.user, account=chosen.account)
    )


def _time(scope: Scope, moment: datetime) -> str:
    return display(moment, "plain", "", scope.zone)


def explain(scope: Scope, facts: Facts, *, reword: bool) -> Result:
    """Returns the facts in a template's words, or in a language model's if it keeps to them."""
    settings = scope.settings.language_model
    text, writer, why = facts.text, "template", None
    byline: str = Detail("Written from a template.")
    if reword and settings.url:
        try:
            text, writer = _reworded(scope, facts), "language model"
            byline = f"Reworded by the language model {settings.model}, from the same facts."
        except InputError as error:
            why = str(error).rstrip(".")
            byline = f"Written from a template. The language model was not used: {why}."
    own = Table.of("Its jobs", [vars(job) for job in facts.jobs], ("job_id", "detail"))
    return Result(
        f"{facts.kind.capitalize()} {facts.subject}",
        summary=[text, byline],
        figures={
            "kind": facts.kind,
            "subject": facts.subject,
            "explanation": text,
            "written_by": writer,
            "fallback_reason": why,
            "facts": facts.text,
        },
        tables={"similar_failures": facts.alike.table} | ({"jobs": own} if own else {}),
        commands=facts.commands,
        notes=facts.notes,
        labels={"job_id": "Job", "alike": "Alike in"},
    )


def _reworded(scope: Scope, facts: Facts) -> str:
    from nodewise.alerts.explaining.language_model import reword

    hidden = Pseudonyms(scope, facts.text, facts.private)
    reply = reword(scope.settings.language_model, hidden.text)
    if objection := hidden.objection(reply):
        raise InputError(f"its reply had {objection}")
    if "Projection:" in facts.text and "project" not in reply.lower():
        # The effect must keep its label, whatever the model made of it.
        reply += " The effect of the action is a projection."
    return hidden.restore(reply)
