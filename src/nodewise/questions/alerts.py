"""Warnings and explanations."""

import copy
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.errors import (
    ArgumentError,
    NodewiseError,
    NotFoundError,
    WorkspaceError,
    require_choice,
)
from nodewise.domain.process import own_name
from nodewise.domain.selection import Selection
from nodewise.domain.units import DAY_S
from nodewise.questions import rights
from nodewise.questions.base import selected
from nodewise.questions.declaration import REQUIRED, Option, question
from nodewise.questions.job_risk import JobRiskMethods
from nodewise.questions.options import File, Filters, Time
from nodewise.questions.reports import ReportMethods

if TYPE_CHECKING:
    from nodewise.alerts.delivery.message import Mailing
    from nodewise.alerts.evidence import Surroundings
    from nodewise.alerts.explaining.explanation import Facts
    from nodewise.alerts.keeper import AlertKeeper
    from nodewise.alerts.marking import Decision
    from nodewise.alerts.scan import Scan
    from nodewise.domain.result import Result, Row
    from nodewise.domain.settings.delivery import MailedReport
    from nodewise.query.scope import Scope
    from nodewise.store.storage import Snapshot

_WARNING_ID = re.compile("w[0-9a-f]{8}")
_SECTION = "What needs attention"
_KINDS = ("node", "job", "warning")
_Record = Annotated[
    bool, Option("Save and log the scan (default), or only look.", served=False, default=False)
]
_Send = Annotated[bool, Option("Send them. Without this, nothing is sent.", served=False)]
_Ids = Annotated[str | Iterable[str], Option("The warning's id.", "ID...")]
_Note = Annotated[str | None, Option("Keep this with it, such as a ticket.", "TEXT", min_length=0)]
_Undo = Annotated[bool, Option("Take back an acknowledgement or a snooze.", strict=True)]
_Duration = Annotated[str | timedelta, Option("From now, as 12h or 2w. Default: 7d.", "DURATION")]
_Until = Annotated[Time, Option("End it at this date or time instead.", "TIME")]
# The command takes these two as words.
_Subject = Annotated[str | int, Option("A node's name, or a job's or warning's id.", command=False)]
_Kind = Annotated[
    str | None, Option("What it names.", choices=_KINDS, command=False, default=REQUIRED)
]
_Reword = Annotated[
    bool, Option("Use the language model in the settings, if there is one.", default=False)
]


class AlertMethods(JobRiskMethods, ReportMethods):
    """Warnings and explanations."""

    @question(_SECTION, rights.OWN_JOBS_AND_SERVER, volatile=True)
    def warnings(
        self,
        selection: Selection | None = None,
        *,
        all: Annotated[bool, Option("List all, not only the inbox.")] = False,
        record: _Record = True,
        preview: Annotated[bool, Option("Show what --send would send.", served=False)] = False,
        preview_to: Annotated[File | None, Option("Write it as .eml files.", "FOLDER")] = None,
        send: _Send = False,
        **filters: Unpack[Filters],
    ) -> "Result":
        """List what needs attention today, most worth first.

        It checks every rule, remembers what it found, and says how earlier warnings turned out. A
        look at another period, with --since or --until, is not recorded, and nor is a preview. If a
        message could not be delivered the exit status is 1; in Python, see the figures
        `failed_messages` and `failed_rules`.

        nodewise warnings
        nodewise warnings --table rules
        nodewise warnings --send
        """
        from nodewise.alerts.delivery import dispatch
        from nodewise.alerts.listing import list_warnings
        from nodewise.alerts.scan import scan

        chosen = selected(selection, filters)
        keeper, settings = self._keeper(), self._store.settings
        unrecorded = self._why_unrecorded(chosen)
        if send:
            if preview_to is not None:
                raise ArgumentError("--preview-to sends nothing. Drop it, or drop --send.")
            if unrecorded or not record:
                raise ArgumentError(f"--send needs a recorded scan. {unrecorded or ''}".strip())
            dispatch.require_recipients(settings.delivery)
        previews = (preview or preview_to is not None) and not send
        records = record and not unrecorded and not previews
        with ExitStack() as stack:
            if records:
                stack.enter_context(keeper.scanning())
            scope, snapshot = stack.enter_context(self._reading(chosen))
            around = self._surroundings(snapshot)
            done = scan(scope, around, keeper) if records else self._look(scope, around)
            result = list_warnings(scope, done, everything=all)
            tells = send or previews or (record and dispatch.is_set_up(settings.delivery))
            if tells and not around.is_limited:
                run = self._mailing(scope, snapshot, done, around.clock)
                rows = dispatch.send(run, keeper) if send else _previewed(run, preview, preview_to)
                result = dispatch.with_messages(result, rows, sent=send, with_text=preview)
            if record and unrecorded and scope.clusters and not around.is_limited:
                result = replace(result, notes=[f"Not recorded. {unrecorded}", *result.notes])
            return scope.stamp(result)

    @question(_SECTION, rights.OPERATORS_CHANGE)
    def acknowledge(self, ids: _Ids, *, note: _Note = None, undo: _Undo = False) -> "Result":
        """Take warnings out of the inbox until they clear or get worse.

        nodewise acknowledge w1f3a9c20 --note "ticket 4711"
        nodewise acknowledge w1f3a9c20 --undo

        Raises:
            NotFoundError: An id names no warning. Then none is changed.
        """
        from nodewise.alerts.marking import Decision

        clock = datetime.now(UTC)
        return self._mark(
            ids, Decision("restored" if undo else "acknowledged", self._actor(), clock, note)
        )

    @question(_SECTION, rights.OPERATORS_CHANGE)
    def snooze(
        self, ids: _Ids, *, duration: _Duration = "7d", until: _Until = None, note: _Note = None
    ) -> "Result":
        """Take warnings out of the inbox for a time.

        nodewise snooze w1f3a9c20 --duration 3d

        Raises:
            NotFoundError: An id names no warning. Then none is changed.
        """
        from nodewise.alerts.marking import Decision, snooze_end
        from nodewise.domain.times import time_zone

        clock = datetime.now(UTC)
        end = snooze_end(duration, until, time_zone(self._store.settings.site.timezone), clock)
        return self._mark(ids, Decision("snoozed", self._actor(), clock, note, end))

    @question(_SECTION, rights.OWN_BUT_NO_NODE, volatile=True)
    def explain(
        self,
        name: _Subject,
        selection: Selection | None = None,
        *,
        kind: _Kind = None,
        reword: _Reword = True,
        **filters: Unpack[Filters],
    ) -> "Result":
        """Explain a node, a job, a warning or a job's log in a few sentences.

        nodewise explain gpu07
        nodewise explain job 4711
        nodewise explain w1f3a9c20
        nodewise explain log slurm-4711.out

        Raises:
            NotFoundError: Nothing has that name.
        """
        from nodewise.alerts.explaining.explanation import explain

        wanted = str(name).strip()
        kinds = ["warning"] if _WARNING_ID.fullmatch(wanted) else ["job", "node"]
        if kind is not None:
            kinds = [require_choice("kind", kind, _KINDS)]
        with self._reading(selection, filters) as (scope, snapshot):
            for each in kinds:
                try:
                    facts = self._facts(each, wanted, scope, snapshot)
                except NotFoundError as error:
                    missing = str(error)
                else:
                    return scope.stamp(explain(scope, facts, reword=reword))
        raise NotFoundError(missing.replace("no node", "no job or node", len(kinds) - 1))

    def _mailing(
        self, scope: "Scope", snapshot: "Snapshot", done: "Scan", clock: datetime
    ) -> "Mailing":
        """Joins delivery to reports, which know nothing of each other."""
        from nodewise.alerts.delivery.message import Mailing, Templates
        from nodewise.loading.anonymise import ANONYMISED_MARK

        def report(plan: "MailedReport", about: Selection) -> bytes:
            return self.report_bytes(about, format=plan.format, short=plan.short, full=plan.full)

        templates, anonymised = (
            Templates(scope, self.path),
            ANONYMISED_MARK in snapshot.manifest.marks,
        )
        return Mailing(scope, done.entries, done.state, templates, clock, anonymised, report)

    def _facts(self, kind: str, name: str, scope: "Scope", snapshot: "Snapshot") -> "Facts":
        from nodewise.alerts.explaining import explanation
        from nodewise.alerts.marking import no_such_warning

        if kind == "job":
            return explanation.of_job(scope, name)
        if kind == "node":
            return explanation.of_node(scope, name, self._progress)
        stored = self._keeper().read()
        rule = stored.records[name].finding.rule if name in stored.records else None
        for entry in self._look(scope, self._surroundings(snapshot), rule).entries:
            if entry.finding.id == name:
                return explanation.of_warning(scope, entry)
        raise no_such_warning(name)

    def _look(self, scope: "Scope", around: "Surroundings", only: str | None = None) -> "Scan":
        """Returns the warnings unrecorded. They are judged on all jobs, whoever asks."""
        from nodewise.alerts.scan import for_others, look, visible_part

        stored = self._keeper().read()
        if not around.is_limited:
            site = look(scope, around, stored, only)
            return site if self._is_for_operator else for_others(site)
        everyones, chosen = copy.copy(self._store), scope.selection
        everyones.visible_jobs = None
        with everyones.reading() as snapshot:
            whole = Selection(cluster=chosen.cluster, since=chosen.since, until=chosen.until)
            site = look(replace(scope.select(whole), engine=snapshot.engine), around, stored, only)
        asker = self._asker or rights.Viewer("user")
        return visible_part(
            for_others(site), scope, around, asker.name, is_lead=bool(asker.accounts)
        )

    def _actor(self) -> str:
        if self._asker:
            return self._asker.name or "the token's holder"
        # Operators often act through sudo, as the account that owns the workspace.
        return os.environ.get("SUDO_USER") or own_name() or f"uid {os.getuid()}"

    def _mark(self, ids: str | Iterable[str], decision: "Decision") -> "Result":
        from nodewise.alerts.marking import mark_all, no_such_warning

        wanted = [key.strip() for key in dict.fromkeys([ids] if isinstance(ids, str) else ids)]
        if not wanted:
            raise ArgumentError("Name at least one warning, by its id.")
        if self._store.visible_jobs:
            raise NodewiseError("Only an operator can acknowledge or snooze a warning.")
        keeper = self._keeper()
        known = keeper.read().records
        if unseen := [key for key in wanted if key not in known or known[key].cleared_at]:
            if not (all(map(_WARNING_ID.fullmatch, unseen)) and self._exists):
                raise no_such_warning(min(unseen, key=lambda key: bool(_WARNING_ID.match(key))))
            # It may have been listed, as on the dashboard, and never recorded.
            self.warnings()
        return self._answer(None, {}, mark_all, keeper, wanted, decision)

    def _refit_if_due(self) -> "Result | None":
        """Trains the job model if there is none or it is old, and returns what came of it."""
        model = None
        # One that is damaged, or from another release, is as good as none.
        with suppress(WorkspaceError):
            model = self._job_model()
        with self._reading(None) as (scope, _):
            due_s = scope.settings.job_risk.train_after_days * DAY_S
            if scope.now is None or (model and model.age_s(scope) < due_s):
                return None
        return self.train()

    @property
    def _exists(self) -> bool:
        from nodewise.store.folder import MANIFEST_FILE

        return (self.path / MANIFEST_FILE).exists()

    def _why_unrecorded(self, selection: Selection) -> str | None:
        if self._store.visible_jobs:
            return "This view holds only some users' jobs."
        if selection.since is not None or selection.until is not None:
            return "--since and --until look at another period than the warnings' history."
        if not self._exists:
            return "Nothing is loaded."
        if not self._store.folder.is_writable:
            return "You cannot write to this workspace."
        return None

    def _keeper(self) -> "AlertKeeper":
        from nodewise.alerts.keeper import AlertKeeper

        return AlertKeeper(self._store, self._progress)

    def _surroundings(self, snapshot: "Snapshot") -> "Surroundings":
        from nodewise.alerts.evidence import Surroundings
        from nodewise.store.loads import NUMBER_MARK, TAKEN_BACK_MARK
        from nodewise.store.manifest import LIVE_MARK

        model_id = ""
        # The rules that need the model report its damage.
        with suppress(WorkspaceError):
            if model := self._job_model():
                model_id = model.evidence.figures["model_id"]
        return Surroundings(
            clock=datetime.now(UTC),
            live=snapshot.manifest.marks.get(LIVE_MARK, {}),
            job_model=self._job_model,
            model_id=model_id,
            threads=self._threads,
            progress=self._progress,
            is_limited=self._store.visible_jobs is not None,
            load=snapshot.manifest.marks.get(NUMBER_MARK, 0),
            taken_back=snapshot.manifest.marks.get(TAKEN_BACK_MARK, ()),
        )


def _previewed(run: "Mailing", with_text: bool, to: File | None) -> list["Row"]:
    from nodewise.alerts.delivery.dispatch import preview
    from nodewise.reports.destination import Destination

    if to is None:
        return preview(run, with_text=with_text)
    folder = replace(Destination.of(to, None, several=True), format="eml")
    return preview(run, with_text=True, save=folder.write)
