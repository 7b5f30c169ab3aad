"""The part of `warnings` that previews or sends messages."""

from dataclasses import replace
from typing import TYPE_CHECKING

from nodewise.domain.selection import Selection
from nodewise.questions.options import File
from nodewise.questions.reports import ReportMethods

if TYPE_CHECKING:
    from datetime import datetime

    from nodewise.alerts.scan import Scan
    from nodewise.domain.result import Row
    from nodewise.domain.settings.delivery import MailedReport
    from nodewise.query.scope import Scope
    from nodewise.store.storage import Snapshot


class MailMethods(ReportMethods):
    """Joins delivery to reports, which know nothing of each other."""

    def _messages(
        self,
        scope: "Scope",
        snapshot: "Snapshot",
        done: "Scan",
        clock: "datetime",
        *,
        send: bool,
        text: bool,
        to: File | None,
    ) -> list["Row"]:
        """Returns a row for each message that is due, having sent it or else previewed it."""
        from nodewise.alerts.delivery import dispatch
        from nodewise.alerts.delivery.message import Round, Templates
        from nodewise.alerts.keeper import AlertKeeper
        from nodewise.loading.anonymise import ANONYMISED_MARK
        from nodewise.reports.destination import Destination

        anonymised = ANONYMISED_MARK in snapshot.manifest.marks
        now = Round(scope, done.entries, done.state, Templates(scope, self.path), clock, anonymised)
        due = dispatch.due(now, self._mailed_report)
        if send:
            return dispatch.send(now, due, AlertKeeper(self._store, self._progress))
        if to is None:
            return dispatch.preview(now, due, with_text=text)
        folder = replace(Destination.of(to, None, several=True), format="eml")
        return dispatch.preview(now, due, with_text=True, save=folder.write)

    def _mailed_report(self, plan: "MailedReport", about: Selection) -> bytes:
        return self.report_bytes(about, format=plan.format, short=plan.short, full=plan.full)
