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
    # Each step is named once: written out in every column, they take longer to plan than to run.
    known = f"""
        SELECT *, {GPUS.mean_use} AS gpu_mean, {GPUS.most_use} AS gpu_most,
            {CORES.mean_use} AS core_mean, {_ENERGY} AS energy_kwh,
            nullif(gpu_energy_j, 0) * {_SELECTED_KWH} AS gpu_energy_kwh
        FROM {jobs} j"""
    uses = {"gpu": ("gpu_mean", "gpu_most"), "core": ("core_mean", "core_mean")}
    shares = [
        f"{share} AS {part}_{resource}_part"
        for resource, (mean, most) in uses.items()
        for part, share in _shares(mean, most, low).items()
    ]
    columns = []
    for part in (*USES, *LINES):
        priced = f"CASE WHEN gpus > 0 THEN {part}_gpu_part ELSE {part}_core_part END"
        columns += [f"{name}_hours * {part}_{name}_part AS {part}_{name}_hours" for name in uses]
        columns.append(f"cost * {priced} AS {part}_cost")
        if part in LINES:
            columns.append(f"energy_kwh * {priced} AS {part}_energy_kwh")
    return f"""(
        SELECT *, {", ".join(columns)},
            CASE WHEN energy_kwh IS NOT NULL THEN gpu_hours END AS metered_gpu_hours,
            CASE WHEN energy_kwh IS NOT NULL THEN core_hours END AS metered_core_hours,
            CASE WHEN gpus > 0 THEN cost WHEN gpus = 0 THEN 0 END AS gpu_cost,
            CASE WHEN gpus > 0 THEN 0 ELSE cost END AS core_cost,
            CASE WHEN gpus > 0 THEN cost * wasted_gpu_part WHEN gpus = 0 THEN 0 END
                AS wasted_gpu_cost,
            CASE WHEN gpus > 0 THEN 0 ELSE cost * wasted_core_part END AS wasted_core_cost
        FROM (SELECT *, {", ".join(shares)} FROM ({known}) j) j)"""


def _shares(mean: str, most: str, low: str) -> dict[str, str]:
    """Returns SQL for the share of a job's hours in each use and on each line."""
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
