"""How VRAM use is spread: by band, by efficiency, and by the size of the GPU."""

from nodewise.analyses.compose import ratio
from nodewise.analyses.job_metrics import BANDS, UNUSED_BAND
from nodewise.analyses.rankings import RankedJobs, aggregates, weighted_mean
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Table

_STEPS = 20
_UNKNOWN_BAND = "unmeasured"


def bands(ranked: RankedJobs) -> Result:
    """Returns the jobs and hours in each band of allocated efficiency."""
    found = {
        row["vram_band"]: row
        for row in ranked.scope.engine.rows(f"""
            SELECT coalesce(vram_band, '{_UNKNOWN_BAND}') AS vram_band, count(*) AS jobs,
                sum(gpu_hours) AS gpu_hours, sum(vram_gib_hours) AS vram_gib_hours
            FROM {ranked.relation} j GROUP BY 1""")
    }
    total = sum(row["gpu_hours"] for row in found.values())
    empty = {"jobs": 0, "gpu_hours": 0.0, "vram_gib_hours": 0.0}
    names = [UNUSED_BAND, *BANDS] if set(found) != {_UNKNOWN_BAND} else []
    rows = [{"vram_band": name, **found.get(name, empty)} for name in (*names, _UNKNOWN_BAND)]
    for row in rows:
        row["gpu_hours_share"] = ratio(row["gpu_hours"], total)
    return Result(
        "",
        tables={"bands": Table.of("GPU-hours by band of VRAM use", rows, detail=not names)},
        charts=[Chart("GPU-hours by band of VRAM use", "bar", "bands", "gpu_hours", "vram_band")],
        labels={"gpu_hours_share": "Share"},
    )


def hours_below(ranked: RankedJobs) -> Result:
    """Returns the share of the measured jobs and hours that is below each efficiency."""
    measures = {
        "jobs_share": ("allocated", "1"),
        "allocated_gpu_hours_share": ("allocated", "gpu_hours"),
        "requested_gpu_hours_share": ("requested", "gpu_hours"),
        "vram_gib_hours_share": ("allocated", "vram_gib_hours"),
    }
    rows = [{"vram_efficiency": step / _STEPS} for step in range(_STEPS + 1)]
    shares: list[dict[str, float | None]] = [{} for _ in rows]
    for key, (basis, amount) in measures.items():
        efficiency = f"{basis}_vram_efficiency"
        # Rounded first, so that 0.35 falls on its own step and not just under it.
        steps = ranked.scope.engine.rows(f"""
            SELECT floor(round(least({efficiency}, 1) * {_STEPS}, 9)) AS step,
                sum({amount}) AS amount
            FROM {ranked.relation} j WHERE {efficiency} IS NOT NULL GROUP BY 1""")
        total = sum(step["amount"] for step in steps)
        for place, share in enumerate(shares):
            share[key] = ratio(sum(s["amount"] for s in steps if s["step"] < place), total)
    title = "Share of measured GPU-hours below each VRAM efficiency"
    table = Table.of(title, [row | share for row, share in zip(rows, shares, strict=True)],
                     detail=True)  # fmt: skip
    series = tuple(key for key in measures if "gpu_hours" in key and shares[0][key] is not None)
    if len(series) > 1 and all(abs(s[series[0]] - s[series[1]]) < 1e-9 for s in table.rows):
        series = series[:1]
    return Result(
        "",
        tables={"hours_below": table},
        charts=[Chart(title, "line", "hours_below", "vram_efficiency", "below_share",
                      series=series)] if series else [],
        labels={
            "below_share": "Share of GPU-hours",
            "allocated_gpu_hours_share": "Of allocated VRAM",
            "requested_gpu_hours_share": "Of requested VRAM",
            "vram_gib_hours_share": "Share of VRAM-hours",
        },
    )  # fmt: skip


def sizes(ranked: RankedJobs) -> Result:
    """Returns the VRAM requested and used per GPU, for each size of GPU that jobs were given."""
    per_gpu = {
        f"{basis}_vram_gib": weighted_mean(f"{basis}_vram_gib / nullif(gpus, 0)", "vram_gib_hours")
        for basis in ("requested", "allocated", "used")
    }
    table = Table(
        "Mean VRAM per GPU, by the size allocated",
        ranked.scope.engine.table(f"""
            SELECT concat(CAST(round(allocated_vram_gib / nullif(gpus, 0)) AS BIGINT), ' GiB')
                    AS gpu_size,
                count(*) AS jobs, sum(gpu_hours) AS gpu_hours, {aggregates(per_gpu)}
            FROM {ranked.relation} j WHERE allocated_vram_gib IS NOT NULL
            GROUP BY 1 ORDER BY max(allocated_vram_gib / nullif(gpus, 0))"""),
        detail=True,
    )
    chart = Chart(table.title, "column", "sizes", "gpu_size", "vram_gib", series=tuple(per_gpu),
                  side_by_side=True)  # fmt: skip
    return Result("", tables={"sizes": table}, charts=[chart])
