"""The question of what to buy."""

from typing import TYPE_CHECKING, Unpack

from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import question
from nodewise.questions.options import Priced

if TYPE_CHECKING:
    from nodewise.domain.result import Result


class CapacityMethods(WorkspaceBase):
    """Demand against supply."""

    @question("Where the hours go", rights.NO_USERS)
    def capacity(self, selection: Selection | None = None, **filters: Unpack[Priced]) -> "Result":
        """What to buy: demand against supply, and why jobs wait.

        nodewise capacity --since 90d
        nodewise capacity --table unfair_waits
        """
        from nodewise.analyses.capacity.capacity import capacity

        return self._answer(selection, filters, capacity)
