"""`Workspace` methods about where the hours went."""

from nodewise.api.base import WorkspaceBase
from nodewise.domain.result import Result
from nodewise.domain.selection import Selection


class UsageMethods(WorkspaceBase):
    """Waste and efficiency."""

    def waste(
        self,
        selection: Selection | None = None,
        *,
        by: str | None = None,
        gpu_price: float | None = None,
    ) -> Result:
        """Returns the ledger with its trend, unused capacity, and the underused nodes.

        Args:
            selection: The jobs to count; all by default.
            by: Break it down by `user`, `account`, `partition`, `node`, `gpu-model`, `month` or
                `cluster`.
            gpu_price: The price of an hour on every GPU model, for this call only.
        """
        from nodewise.analyses.waste import waste

        return self._answer(selection, lambda scope: waste(scope, by, gpu_price))

    def vram(self, selection: Selection | None = None, *, by: str | None = None) -> Result:
        """Returns GPU memory requested, allocated and used, and the jobs that fit a smaller GPU.

        Args:
            selection: The jobs to count; all by default. Users named in it are compared with
                their peers.
            by: Rank by this instead of by user, as in `waste`.
        """
        from nodewise.analyses.vram import vram

        return self._answer(selection, lambda scope: vram(scope, by))

    def hoarding(self, selection: Selection | None = None, *, by: str | None = None) -> Result:
        """Returns who holds more RAM or cores than go with their GPUs, and the GPU-hours stranded.

        Args:
            selection: The jobs to count; all by default.
            by: Rank by this instead of by user, as in `waste`.
        """
        from nodewise.analyses.hoarding import hoarding

        return self._answer(selection, lambda scope: hoarding(scope, by))

    def efficiency(
        self,
        selection: Selection | None = None,
        *,
        by: str | None = None,
        rule: str | None = None,
    ) -> Result:
        """Returns GPU, CPU, RAM and time-limit efficiency, and the users who break each rule.

        Args:
            selection: The jobs to count; all by default.
            by: Rank by this instead of by user, as in `waste`.
            rule: Check one rule, such as `gpu_zero_use`, and lead with the users who break it.
        """
        from nodewise.analyses.efficiency import efficiency

        return self._answer(selection, lambda scope: efficiency(scope, by, rule))
