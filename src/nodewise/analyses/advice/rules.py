"""The advice for one job, as SQL over its request and its kind's record."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodewise.analyses.advice.models import Target, targets
from nodewise.domain.sql import literal
from nodewise.domain.units import GIB
from nodewise.query.scope import Scope


@dataclass(frozen=True)
class Level:
    """A degree of caution.

    Attributes:
        margin: Ask for this many times the most that the kind has used.
        floor: Keep at least this share of the present request.
    """

    margin: float
    floor: float


# From the boldest to the most careful.
LEVELS = (
    Level(1.25, 0), Level(1.5, 0), Level(2, 1 / 16), Level(2, 1 / 8), Level(2, 1 / 4),
    Level(2, 1 / 3), Level(2, 1 / 2), Level(3, 1 / 2), Level(4, 2 / 3), Level(6, 3 / 4),
)  # fmt: skip
# No bolder level is taken until the site's own history supports it.
STARTING_LEVEL = 3
# The limits that kill a job. Too few cores only slow it.
CALIBRATED = ("time", "mem", "vram")

TIME_STEP_S = 900
_CORE_MARGIN = 2
# A cut of less than a tenth is not worth an edit.
_WORTHWHILE = 0.9
# Slurm counts a script as one task, though it may start one for each of its GPUs itself.
_TASKS_TOLD = "hosts = 1 AND most_tasks >= coalesce(gpus, 0)"


class Rules:
    """Writes the SQL for each resource's advice, which is null where the request should stay."""

    def __init__(self, scope: Scope) -> None:
        self.settings = scope.settings.advice
        self.targets = targets(scope)
        self._prices = scope.settings.prices
        self._models = list(scope.gpu_keys)

    @property
    def settled(self) -> str:
        """A condition that the kind's record speaks for its next job.

        The jobs that end first are the short ones, so a record is biased while many still run.
        """
        return f"""same_request AND recent_timeouts + recent_memory_kills = 0
            AND unfinished <= {literal(self.settings.max_unfinished_share)} * runs"""

    def advised(self, resource: str, level: Level) -> str:
        """Returns SQL for a calibrated resource's advice, before any change of GPU model."""
        margin, floor = literal(float(level.margin)), literal(float(level.floor))
        if resource == "time":
            return self._time(margin, floor, "1")
        if resource == "mem":
            return self._mem(margin, floor)
        return self._gpu(margin, "vram_bytes")

    def applied(self, known: str, levels: Mapping[str, str]) -> str:
        """Returns the relation `known` with the `advised_` time, mem, cores, vram and model.

        Args:
            known: Requests beside their kinds' records.
            levels: For each calibrated resource, SQL for its place in `LEVELS`; null for none.
        """

        def chosen(resource: str, field: str) -> str:
            values = " ".join(
                f"WHEN {place} THEN {literal(float(getattr(level, field)))}"
                for place, level in enumerate(LEVELS)
            )
            return f"CASE {levels[resource]} {values} END AS {resource}_{field}"

        chosen_levels = ", ".join(chosen(r, f) for r in CALIBRATED for f in ("margin", "floor"))
        each_task = f"ceil(most_task_cores * {_CORE_MARGIN})"
        cores = self._cut("cores", f"most_tasks * {each_task}", f"{_TASKS_TOLD} AND timeouts = 0")
        slowdown = "CASE WHEN advised_vram IS NULL THEN 1 ELSE 1 + most_gpu END"
        return f"""(
            SELECT *, {self._time("time_margin", "time_floor", slowdown)} AS advised_time
            FROM (SELECT *, {self._mem("mem_margin", "mem_floor")} AS advised_mem,
                      {cores} AS advised_cores,
                      {self._gpu("vram_margin", "vram_bytes")} AS advised_vram,
                      {self._gpu("vram_margin", "model")} AS advised_model
                  FROM (SELECT *, {chosen_levels} FROM {known} k) k) k)"""

    def _time(self, margin: str, floor: str, slowdown: str) -> str:
        wanted = (
            f"greatest(most_time * {slowdown} * {margin} + {TIME_STEP_S}, asked_time * {floor})"
        )
        amount = f"ceil({wanted} / {TIME_STEP_S}) * {TIME_STEP_S}"
        return self._cut("time", amount, "timeouts = 0")

    def _mem(self, margin: str, floor: str) -> str:
        wanted = f"greatest(most_mem * {margin}, asked_mem * {floor})"
        return self._cut("mem", f"ceil({wanted} / {GIB}) * {GIB}", "memory_kills = 0")

    def _cut(self, resource: str, amount: str, allowed: str) -> str:
        return f"""CASE WHEN {self.settled} AND {allowed}
            AND measured_{resource} >= {self.settings.min_runs}
            AND {amount} <= asked_{resource} * {_WORTHWHILE} THEN {amount} END"""

    def _gpu(self, margin: str, field: str) -> str:
        """Takes the GPU's busy time to double on a smaller model, and needs room for that."""
        if not self.targets:
            return f"CAST(NULL AS {'VARCHAR' if field == 'model' else 'DOUBLE'})"
        choices = " ".join(
            f"WHEN {self._fits(target, margin)} THEN {literal(getattr(target, field))}"
            for target in self.targets
        )
        return f"""CASE WHEN {self.settled} AND timeouts = 0
            AND least(measured_vram, measured_gpu) >= {self.settings.min_runs}
            AND most_gpu <= {literal(self.settings.busy_gpu_share)}
            AND gpus = floor(gpus / hosts) * hosts
            AND coalesce(most_time * (1 + most_gpu) <= asked_time * {_WORTHWHILE}, TRUE)
            THEN CASE {choices} END END"""

    def _fits(self, target: Target, margin: str) -> str:
        size, price = literal(target.vram_bytes), self._prices.for_gpu
        unfit = [m for m in self._models if m == target.model or price(m) < price(target.model)]
        room = {
            "gpus / hosts": target.gpus,
            "asked_cores / hosts": target.cpus,
            "asked_mem": target.mem_bytes,
        }
        return " AND ".join(
            [
                f"cluster = {literal(target.cluster)}",
                f"most_vram * {margin} <= {size} AND {size} <= asked_vram * {_WORTHWHILE}",
                *(f"coalesce(gpu_key, '') <> {literal(model)}" for model in unfit),
                *(
                    f"coalesce({asked}, 0) <= {literal(most)}"
                    for asked, most in room.items()
                    if most
                ),
            ]
        )


def exceeds(resource: str, advised: str) -> str:
    """Returns a condition that a job needed more of a calibrated resource than `advised`."""
    stopped = "" if resource == "vram" else f" OR hit_{resource}"
    return f"({advised} IS NOT NULL AND (used_{resource} > {advised}{stopped}))"
