"""Reports, as files or as bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.errors import ArgumentError, require_choice
from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import Keywords, WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import File, Filters, Price

if TYPE_CHECKING:
    from nodewise.domain.result import Result
    from nodewise.query.scope import Scope
    from nodewise.reports.compose import Form


FORMATS = ("html", "pdf")
_To = Annotated[File, Option("A .html or .pdf file, or a folder.", "PATH")]
_Each = Annotated[
    str | None, Option("Write one for each, into the folder.", choices=("user", "account"))
]
_Worst = Annotated[int | None, Option("Only the N users (or accounts) that wasted the most.", "N")]
_FileFormat = Annotated[str | None, Option("Default: the file's ending, or html.", choices=FORMATS)]
_Format = Annotated[str, Option("The format. HTML is in UTF-8.", choices=FORMATS)]
_Short = Annotated[bool, Option("Only the summary, the cost and the worst nodes.")]
_Full = Annotated[bool, Option("Every section of a cluster's report, not two pages.")]


class ReportMethods(WorkspaceBase):
    """Reports."""

    @question("Reports")
    def report(
        self,
        selection: Selection | None = None,
        *,
        to: _To,
        each: _Each = None,
        worst: _Worst = None,
        format: _FileFormat = None,
        short: _Short = False,
        full: _Full = False,
        gpu_price: Price = None,
        **filters: Unpack[Filters],
    ) -> "Result":
        """Write a report on the cluster, an account or a user.

        The cluster's has two pages; --full gives every section. Selecting a user or an account
        makes it theirs. Only a file's owner can read it.

        nodewise report --to director.pdf --month last
        nodewise report --to alice.html --user alice --short
        nodewise report --to reports --each account --worst 2 --short
        """
        from nodewise.reports.destination import Destination
        from nodewise.reports.writing import write_each, write_one

        if worst is not None:
            if isinstance(worst, bool) or not isinstance(worst, int) or worst < 1:
                raise ArgumentError(f"--worst must be a whole number from 1, not {worst!r}.")
            each = each or "user"
        if each is not None:
            require_choice("subject for reports", each, ("user", "account"))
        destination = Destination.of(to, format, several=each is not None)
        reading = partial(self._scope, selection, {**filters, "gpu_price": gpu_price})
        if each is None:
            return write_one(reading, destination, self._progress, self._form(short, full))
        return write_each(
            reading, destination, each, worst, self._progress, self._form(short, full)
        )

    @question(None, rights.OWN_REPORT, tabular=False, renders=True)
    def report_bytes(
        self,
        selection: Selection | None = None,
        *,
        format: _Format = "html",
        short: _Short = False,
        full: _Full = False,
        gpu_price: Price = None,
        **filters: Unpack[Filters],
    ) -> bytes:
        """One report as in `report`, without writing a file."""
        from nodewise.reports.writing import report_bytes

        reading = partial(self._scope, selection, {**filters, "gpu_price": gpu_price})
        return report_bytes(reading, format, self._progress, self._form(short, full))

    def _form(self, short: bool, full: bool) -> "Form":
        from nodewise.alerts.keeper import AlertKeeper
        from nodewise.alerts.savings.answer import savings
        from nodewise.reports.compose import Form

        return Form(lambda scope: savings(scope, AlertKeeper(self._store).read().told), short, full)

    @contextmanager
    def _scope(self, selection: Selection | None, given: Keywords) -> Iterator["Scope"]:
        with self._reading(selection, given) as (scope, _):
            yield scope
