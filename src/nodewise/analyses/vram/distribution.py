"""How VRAM use is spread: by band, by efficiency, and by the size of the GPU."""

from nodewise.analyses.compose import ratio
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.marts.job_metrics import BANDS, UNUSED_BAND
from nodewise.marts.smaller_gpus import saved_by_smaller_gpu, smaller_gpu
from nodewise.marts.vram_use import AMOUNTS, BY_STEP, STEPS
from nodewise.query.scope import Scope

_UNKNOWN_BAND = "unmeasured"
_JOBS = "CAST(sum(jobs) AS BIGINT) AS jobs"
_COLUMNS = ("vram_band", "allocated_step", "requested_step", "size", "gpu_key", "fit", "jobs",
            "cluster", "gpu_hours", "vram_gib_hours", *AMOUNTS,
            *(f"{it}_weight" for it in AMOUNTS))  # fmt: skip


class Spread:
    """The ranked GPU jobs by band, step of efficiency, size and smaller GPU."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._engine = scope, scope.engine
        self._groups = BY_STEP.rows(scope, _COLUMNS)

    def bands(self) -> Result:
        """Returns the jobs and hours in each band of allocated efficiency."""
        found = {
            row["vram_band"]: row
            for row in self._amounts_by(f"coalesce(vram_band, '{_UNKNOWN_BAND}') AS vram_band")
        }
        total = sum(row["gpu_hours"] for row in found.values())
        empty = {"jobs": 0, "gpu_hours": 0.0, "vram_gib_hours": 0.0}
        names = [UNUSED_BAND, *BANDS] if set(found) != {_UNKNOWN_BAND} else []
        rows = [{"vram_band": name, **found.get(name, empty)} for name in (*names, _UNKNOWN_BAND)]
        for row in rows:
            row["gpu_hours_share"] = ratio(row["gpu_hours"], total)
        title = "GPU-hours by how much VRAM was used"
        return Result(
            "",
            tables={"bands": Table.of(title, rows, detail=not names)},
            charts=[Chart(title, "bar", "bands", "gpu_hours", "vram_band")],
            labels={"gpu_hours_share": "Share"},
        )

    def hours_below(self) -> Result:
        """Returns the share of the measured jobs and hours that is below each efficiency."""
        measures = {
            "jobs_share": ("allocated", "jobs"),
            "allocated_gpu_hours_share": ("allocated", "gpu_hours"),
            "requested_gpu_hours_share": ("requested", "gpu_hours"),
            "vram_gib_hours_share": ("allocated", "vram_gib_hours"),
        }
        steps = {
            basis: [s for s in self._amounts_by(f"{basis}_step AS step") if s["step"] is not None]
            for basis in ("allocated", "requested")
        }
        rows: list[Row] = [{"vram_efficiency": step / STEPS} for step in range(STEPS + 1)]
        for key, (basis, amount) in measures.items():
            total = sum(step[amount] for step in steps[basis])
            for place, row in enumerate(rows):
                row[key] = ratio(sum(s[amount] for s in steps[basis] if s["step"] < place), total)
        title = "Share of measured GPU-hours below each VRAM efficiency"
        series = tuple(key for key in measures if "gpu_hours" in key and rows[0][key] is not None)
        if len(series) > 1 and all(abs(s[series[0]] - s[series[1]]) < 1e-9 for s in rows):
            series = series[:1]
        return Result(
            "",
            tables={"hours_below": Table.of(title, rows, detail=True)},
            charts=[Chart(title, "line", "hours_below", "vram_efficiency", "below_share",
                          series=series)] if series else [],
            labels={
                "below_share": "Share of GPU-hours",
                "allocated_gpu_hours_share": "Of allocated VRAM",
                "requested_gpu_hours_share": "Of requested VRAM",
                "vram_gib_hours_share": "Share of VRAM-hours",
            },
        )  # fmt: skip

    def sizes(self) -> Result:
        """Returns the VRAM requested and used per GPU, for each size that jobs were given."""
        means = ", ".join(f"sum({it}) / nullif(sum({it}_weight), 0) AS {it}" for it in AMOUNTS)
        table = Table(
            "Mean VRAM per GPU, by the size allocated",
            self._engine.table(f"""
                SELECT concat(CAST(size AS BIGINT), ' GiB') AS gpu_size, {_JOBS},
                    sum(gpu_hours) AS gpu_hours, {means}
                FROM {self._groups} g WHERE size IS NOT NULL GROUP BY size ORDER BY size"""),
            detail=True,
        )
        chart = Chart(table.title, "column", "sizes", "gpu_size", "vram_gib",
                      series=AMOUNTS, side_by_side=True)  # fmt: skip
        return Result("", tables={"sizes": table}, charts=[chart])

    def smaller_gpus(self) -> Table:
        """Returns the jobs and hours that each smaller GPU would take from each larger one."""
        saved = saved_by_smaller_gpu(self._scope)
        held = "concat(coalesce(gpu_key, 'GPU'), ' (', CAST(size AS BIGINT), ' GiB)')"
        return Table(
            "Jobs that would have fitted a smaller GPU",
            self._engine.table(f"""
                SELECT {held} AS held_gpu, {smaller_gpu(self._scope)} AS smaller_gpu, {_JOBS},
                    sum(gpu_hours) AS fitting_gpu_hours, sum(gpu_hours * ({saved})) AS saving_cost
                FROM {self._groups} g WHERE fit IS NOT NULL
                GROUP BY 1, 2 ORDER BY fitting_gpu_hours DESC, 1, 2"""),
        )

    def _amounts_by(self, key: str) -> list[Row]:
        return self._engine.rows(f"""
            SELECT {key}, {_JOBS}, sum(gpu_hours) AS gpu_hours,
                sum(vram_gib_hours) AS vram_gib_hours
            FROM {self._groups} g GROUP BY 1 ORDER BY 1""")
