"""Questions about where the hours went."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import By, Filters, Price, Priced

if TYPE_CHECKING:
    from nodewise.domain.result import Result
    from nodewise.query.scope import Scope


_SECTION = "Where the hours go"
_ALL_JOBS = 1_000_000
# The command and an export ask for this by themselves, where they need it.
_AllJobs = Annotated[
    bool, Option("List up to a million jobs, not only the worst.", command=False, served=False)
]


class UsageMethods(WorkspaceBase):
    """Waste, efficiency and capacity."""

    @question(_SECTION, rights.OWN_TOTALS)
    def waste(
        self,
        selection: Selection | None = None,
        *,
        by: By = None,
        gpu_price: Price = None,
        **filters: Unpack[Filters],
    ) -> "Result":
        """Hours by outcome and use, and what the wasted ones cost.

        nodewise waste --month last --by account
        nodewise waste --since 2025-03-10 --until 2025-03-17
        nodewise waste --table underused_nodes --gpu-price 1.80
        """
        from nodewise.analyses.waste.waste import waste

        return self._answer_by(selection, filters, by, partial(waste, gpu_price=gpu_price))

    @question(_SECTION, rights.OWN_TOTALS)
    def vram(
        self,
        selection: Selection | None = None,
        *,
        by: By = None,
        all_jobs: _AllJobs = False,
        **filters: Unpack[Priced],
    ) -> "Result":
        """GPU memory requested, allocated and used.

        Users named in the selection are compared with their peers.

        nodewise vram --since 30d --by account
        nodewise vram --user alice
        nodewise vram --table no_vram_jobs
        """
        from nodewise.analyses.vram.vram import vram

        return self._answer_by(
            selection, filters, by, lambda scope, keys: vram(_listing(scope, all_jobs), keys)
        )

    @question(_SECTION, rights.OWN_TOTALS)
    def hoarding(
        self,
        selection: Selection | None = None,
        *,
        by: By = None,
        all_jobs: _AllJobs = False,
        **filters: Unpack[Priced],
    ) -> "Result":
        """Who strands GPUs by holding a node's RAM or cores.

        nodewise hoarding --since 30d
        nodewise hoarding --table jobs
        """
        from nodewise.analyses.hoarding import hoarding

        whole = not self._store.visible_jobs
        return self._answer_by(
            selection,
            filters,
            by,
            lambda scope, keys: hoarding(_listing(scope, all_jobs), keys, has_all_jobs=whole),
        )

    @question(_SECTION, rights.OWN_TOTALS)
    def efficiency(
        self,
        selection: Selection | None = None,
        *,
        by: By = None,
        rule: Annotated[str | None, Option("List the users who break this rule.", "NAME")] = None,
        **filters: Unpack[Priced],
    ) -> "Result":
        """Use of GPUs, cores, RAM and time limits, and who breaks the rules.

        nodewise efficiency --since 7d
        nodewise efficiency --since 7d --rule gpu_zero_use
        """
        from nodewise.analyses.efficiency import efficiency

        return self._answer_by(selection, filters, by, partial(efficiency, rule=rule))

    @question(_SECTION, rights.NO_USERS)
    def capacity(self, selection: Selection | None = None, **filters: Unpack[Priced]) -> "Result":
        """What to buy: demand against supply, and why jobs wait.

        nodewise capacity --since 90d
        nodewise capacity --table unfair_waits
        """
        from nodewise.analyses.capacity.capacity import capacity
        from nodewise.analyses.window import noting_gaps

        return self._answer(selection, filters, lambda scope: noting_gaps(scope, capacity(scope)))


def _listing(scope: "Scope", all_jobs: bool) -> "Scope":
    """Returns a scope whose lists of jobs are, with `all_jobs`, all but whole."""
    from nodewise.query.scope import Scope

    if not all_jobs:
        return scope
    most = max(scope.settings.lists.max_rows or 0, _ALL_JOBS)
    lists = scope.settings.lists.model_copy(update={"max_rows": most})
    return Scope(scope.engine, scope.selection, scope.settings.model_copy(update={"lists": lists}))
