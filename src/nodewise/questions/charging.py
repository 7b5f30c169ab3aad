"""Questions about who is charged, and how their budgets stand."""

from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import File, Filters
from nodewise.questions.reports import FORMATS

if TYPE_CHECKING:
    from nodewise.domain.result import Result

_SECTION = "Reports"
_To = Annotated[
    File | None, Option("A folder for the CSV and each account's PDF, or one such file.", "PATH")
]


class ChargingMethods(WorkspaceBase):
    """Statements and budgets."""

    @question(_SECTION, rights.OWN_TOTALS)
    def statement(
        self,
        selection: Selection | None = None,
        *,
        to: _To = None,
        format: Annotated[
            str | None, Option("With --to. Default: pdf.", choices=FORMATS, served=False)
        ] = None,
        **filters: Unpack[Filters],
    ) -> "Result":
        """What each account is charged, and what is refunded.

        It is for the last whole month, unless another time is given.

        nodewise statement
        nodewise statement --month last --to statement.csv
        """
        from nodewise.analyses.charging.statement import last_month_unless_dated, statement

        with self._reading(selection, filters) as (scope, _):
            scope = last_month_unless_dated(scope)
            if to is None:
                return scope.stamp(statement(scope))
            from nodewise.reports.statements import write_statements

            return write_statements(scope, to, format, self._progress)

    @question(None, rights.OWN_TOTALS, tabular=False, renders=True)
    def statement_bytes(
        self,
        selection: Selection | None = None,
        *,
        format: Annotated[str, Option("The format. HTML is in UTF-8.", choices=FORMATS)] = "pdf",
        **filters: Unpack[Filters],
    ) -> bytes:
        """One account's statement, without writing a file."""
        from nodewise.analyses.charging.statement import last_month_unless_dated
        from nodewise.reports.statements import statement_bytes

        with self._reading(selection, filters) as (scope, _):
            return statement_bytes(last_month_unless_dated(scope), format)

    @question(_SECTION, rights.OWN_JOBS)
    def budgets(self, selection: Selection | None = None, **filters: Unpack[Filters]) -> "Result":
        """What each budget has left, and when it will run out.

        A budget counts all jobs of its account and of those under it.

        nodewise budgets
        nodewise budgets --month last
        """
        from nodewise.analyses.charging.budgets import budgets

        return self._answer(selection, filters, budgets)
