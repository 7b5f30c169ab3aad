"""What telling users saved."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.errors import ArgumentError, NotFoundError, require_choice
from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import Priced, Time

if TYPE_CHECKING:
    from nodewise.domain.result import Result

_SECTION = "What needs attention"
_ON = ("gpus", "cores", "failures")


class SavingsMethods(WorkspaceBase):
    """What telling users saved."""

    @question(_SECTION, rights.NO_USERS, volatile=True)
    def savings(self, selection: Selection | None = None, **filters: Unpack[Priced]) -> "Result":
        """What warning and advising users saved, in hours and money.

        It compares those who were told with others who had as bad a week and were not. A period
        chooses the users who were told in it.

        nodewise savings
        nodewise savings --month last
        """
        from nodewise.alerts.keeper import AlertKeeper
        from nodewise.alerts.savings.answer import savings

        return self._answer(selection, filters, savings, AlertKeeper(self._store).read().told)

    @question(_SECTION)
    def advised(
        self,
        users: Annotated[str | Iterable[str], Option("Their names.", "USER...")],
        *,
        on: Annotated[str | None, Option("Its subject. Default: all.", choices=_ON)] = None,
        at: Annotated[Time, Option("When, as 2025-03-01. Default: now.", "TIME")] = None,
        undo: Annotated[bool, Option("Forget all advice that was recorded for them.")] = False,
    ) -> "Result":
        """Record advice that you gave users yourself, for `savings`.

        Mail from nodewise is recorded without this.

        nodewise advised alice bob --on gpus --at 2025-03-01

        Raises:
            NotFoundError: A user has no jobs. Then nothing is recorded.
        """
        from nodewise.alerts.keeper import AlertKeeper
        from nodewise.alerts.savings.told import ADVICE, note
        from nodewise.domain.result import Result
        from nodewise.domain.times import day_text
        from nodewise.domain.units import count

        names, clock = set([users] if isinstance(users, str) else users), datetime.now(UTC)
        if not names:
            raise ArgumentError("Name at least one user.")
        about = ADVICE if on is None else f"{ADVICE} on {require_choice('subject', on, _ON)}"
        with self._reading(Selection(user=sorted(names))) as (scope, _):
            if scope.now is None:
                raise NotFoundError("No jobs are loaded. Load them with `nodewise ingest FILE`.")
            if (when := clock if at is None else scope.time(at)) > max(clock, scope.now):
                raise ArgumentError("--at lies in the future. Record advice once it is given.")
            with AlertKeeper(self._store).editing() as state:
                for name in names:
                    history = state.told.pop(name, [])
                    if undo:
                        history = [told for told in history if not told.about.startswith(ADVICE)]
                    else:
                        note(history, about, when, when)
                    state.told |= {name: history} if history else {}
            said = (
                f"Recorded advice to {count(len(names), 'user')} on {day_text(when, scope.zone)}."
            )
            said = f"Forgot the advice to {count(len(names), 'user')}." if undo else said
            return scope.stamp(Result("Advice given", [said], {"advised_users": len(names)}))
