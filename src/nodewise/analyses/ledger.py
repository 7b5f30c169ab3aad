"""The ledger's arithmetic: each allocated hour falls in one cell and on at most one line."""

from dataclasses import dataclass

from nodewise.domain.scope import Scope
from nodewise.domain.sql import literal

USES = ("busy", "idle", "unmeasured")
LINES = ("wasted", "possibly_lost", "headroom")


@dataclass(frozen=True)
class Resource:
    """Something that jobs hold by the hour.

    Attributes:
        hours: The column with its hours, which also ends the keys of its figures.
        noun: What those hours are called.
        mean_use: SQL for the mean share in use.
        most_use: SQL for the highest that the mean can be, given what is known.
    """

    hours: str
    noun: str
    mean_use: str
    most_use: str

    @property
    def heading(self) -> str:
        """The noun at the start of a title."""
        return self.noun[0].upper() + self.noun[1:]


# Not least(), which would turn an unknown into 1.
_CPU_RATIO = "cpu_used_s / nullif(cpus * elapsed_s, 0)"
CPU_USE = f"CASE WHEN {_CPU_RATIO} > 1 THEN 1 ELSE {_CPU_RATIO} END"

GPUS = Resource("gpu_hours", "GPU-hours", "gpu_util", "coalesce(gpu_util, gpu_util_peak)")
CORES = Resource("core_hours", "core-hours", CPU_USE, CPU_USE)

# Joules over the whole attempt become kWh in its selected hours. Slurm reports 0 without a meter.
_SELECTED_KWH = "hours / nullif(elapsed_s, 0) / 1000"
_ENERGY = f"coalesce(nullif(energy_j, 0), nullif(gpu_energy_j, 0)) * {_SELECTED_KWH}"


def with_ledger(scope: Scope, jobs: str) -> str:
    """Returns the relation `jobs` with each job's hours and cost divided by use and by line.

    The new columns are `USE_gpu_hours`, `USE_core_hours` and `USE_cost` for each of `USES` and
    `LINES`; `gpu_cost` and `core_cost`; `wasted_gpu_cost` and `wasted_core_cost`; `energy_kwh`,
    `gpu_energy_kwh` and `LINE_energy_kwh`; and the hours that energy was measured for,
    `metered_gpu_hours` and `metered_core_hours`.
    """
    low = literal(scope.settings.waste.low_use_share)
    gpu, core = _shares(GPUS, low), _shares(CORES, low)
    columns = [
        column
        for part in (*USES, *LINES)
        for column in (
            f"gpu_hours * {gpu[part]} AS {part}_gpu_hours",
            f"core_hours * {core[part]} AS {part}_core_hours",
            f"cost * CASE WHEN gpus > 0 THEN {gpu[part]} ELSE {core[part]} END AS {part}_cost",
        )
    ]
    columns += [
        f"{_ENERGY} * CASE WHEN gpus > 0 THEN {gpu[line]} ELSE {core[line]} END "
        f"AS {line}_energy_kwh"
        for line in LINES
    ]
    columns += [
        f"CASE WHEN {_ENERGY} IS NOT NULL THEN {hours} END AS metered_{hours}"
        for hours in (GPUS.hours, CORES.hours)
    ]
    return f"""(
        SELECT *, {", ".join(columns)},
            {_ENERGY} AS energy_kwh, nullif(gpu_energy_j, 0) * {_SELECTED_KWH} AS gpu_energy_kwh,
            CASE WHEN gpus > 0 THEN cost WHEN gpus = 0 THEN 0 END AS gpu_cost,
            CASE WHEN gpus > 0 THEN 0 ELSE cost END AS core_cost,
            CASE WHEN gpus > 0 THEN cost * {gpu["wasted"]} WHEN gpus = 0 THEN 0 END
                AS wasted_gpu_cost,
            CASE WHEN gpus > 0 THEN 0 ELSE cost * {core["wasted"]} END AS wasted_core_cost
        FROM {jobs} j)"""


def _shares(resource: Resource, low: str) -> dict[str, str]:
    """Returns SQL for the share of a job's hours in each use and on each line."""
    mean, most = resource.mean_use, resource.most_use
    idle = f"coalesce(1 - {most}, 0)"
    wasted = f"CASE WHEN outcome = 'failed' THEN 1 WHEN {most} < {low} THEN {idle} ELSE 0 END"
    return {
        "busy": f"coalesce({mean}, 0)",
        "idle": idle,
        "unmeasured": f"CASE WHEN {mean} IS NULL THEN coalesce({most}, 1) ELSE 0 END",
        "wasted": wasted,
        "possibly_lost": f"CASE WHEN outcome = 'timed_out' THEN 1 - {wasted} ELSE 0 END",
        "headroom": f"""CASE WHEN outcome IN ('failed', 'timed_out') OR {most} < {low} THEN 0
            ELSE {idle} END""",
    }
