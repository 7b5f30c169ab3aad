"""The whole answer: totals, rankings, jobs that used none, and smaller GPUs."""

from dataclasses import replace

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.compose import checked_breakdown, combined, group_noun
from nodewise.analyses.prices import price_notes
from nodewise.analyses.rankings import Ranking
from nodewise.analyses.schedulers import how_to_get
from nodewise.analyses.vram.distribution import Spread
from nodewise.analyses.vram.peers import peers
from nodewise.analyses.window import span_text
from nodewise.domain.chart import Chart
from nodewise.domain.result import Detail, Result, Row
from nodewise.domain.units import count, number, percent
from nodewise.marts.job_metrics import band
from nodewise.marts.smaller_gpus import smaller_gpu
from nodewise.marts.summary import update_together
from nodewise.marts.vram_use import (
    AMOUNTS,
    FITTING,
    MOST_UNUSED,
    SCORES,
    UNUSED,
    VRAM,
    VRAM_SUMMARIES,
    WITHOUT_VRAM,
)
from nodewise.query.scope import Scope

TITLE = "GPU memory"
_GAPS = ("inferred_jobs", "unsized_jobs", "unknown_request_jobs")
_LABELS = {
    "ranked_gpu_jobs": "Ranked jobs",
    "gpu_job_ram_efficiency": "RAM efficiency",
    "gpu_job_cpu_efficiency": "CPU efficiency",
    "gpu_job_time_efficiency": "Time efficiency",
    "vram_gib": "VRAM (GiB)",
    "vram_gib_hours": "VRAM GiB-hours",
    "requested_vram_gib": "Requested GiB",
    "allocated_vram_gib": "Allocated GiB",
    "used_vram_gib": "Used GiB",
    "allocated_vram_efficiency": "Used at peak",
    "requested_vram_efficiency": "Used of requested",
    "measured_vram_gib_hours": "GiB-hours held",
    UNUSED: "GiB-hours never used",
    "vram_band": "Use",
    "no_vram_jobs": "Jobs using none",
    "no_vram_gpu_hours": "GPU-hours using none",
    "no_vram_gib_hours": "GiB-hours using none",
    "no_vram_cost": "Cost of their GPU-hours",
    "fitting_jobs": "Jobs that fit a smaller GPU",
    "fitting_gpu_hours": "GPU-hours freed",
    "saving_cost": "Saving on GPU prices",
}


def vram(scope: Scope, by: str | None = None, *, with_peers: bool = True) -> Result:
    """Returns VRAM requested, allocated and used, with a ranking by user or by `by`.

    With `with_peers`, selected users are compared with the others.
    """
    by = checked_breakdown(by)
    if not scope.has_jobs:
        return no_jobs(scope, TITLE)
    update_together(scope, VRAM_SUMMARIES)
    ranking = Ranking(scope, by, VRAM)
    figures = ranking.figures | {name: ranking.besides[name] for name in _GAPS}
    head = Result(
        TITLE,
        summary=_summary(scope, figures),
        figures=figures,
        notes=[*_coverage_notes(scope, figures), *ranking.notes()],
        labels=_LABELS,
        span=span_text(scope),
        brief_tables=("breakdown", "peers"),
        next_step="`nodewise advice` says what to request." * bool(figures["fitting_jobs"]),
        units={f"{mean}{score}": "plain" for score in SCORES for mean in ("", "mean_")},
    )
    if not figures["ranked_gpu_jobs"]:
        missing = ranking.missing(needs_gpus=True)
        return replace(head, summary=[missing]) if missing else head
    spread = Spread(scope)
    answer = combined(
        head,
        _breakdown(ranking),
        peers(scope) if with_peers else Result(""),
        _used_none(ranking),
        _smaller_gpus(ranking, spread),
        spread.bands(),
        spread.hours_below(),
        spread.sizes(),
        Result("", notes=price_notes(scope, cores=False) if figures["measured_jobs"] else []),
    )
    # Without a measurement, every chart would be blank.
    return answer if figures["vram_coverage"] else replace(answer, charts=[])


def _breakdown(ranking: Ranking) -> Result:
    group, noun = ranking.group, group_noun(ranking.by)
    table = ranking.table(
        f"VRAM by {noun}" + ("" if ranking.by == "month" else ", most unused first"),
        f"{UNUSED} DESC NULLS LAST, ranked_gpu_hours DESC",
        vram_band=band("allocated_vram_efficiency"),
    )
    shown = (group, "ranked_gpu_jobs", "ranked_gpu_hours", "measured_vram_gib_hours",
             "allocated_vram_efficiency", UNUSED)  # fmt: skip
    jobs = ranking.jobs(
        "Jobs by unused VRAM",
        MOST_UNUSED,
        "rated_jobs",
        ("gpu_hours", "allocated_vram_gib", "used_vram_gib", "allocated_vram_efficiency", UNUSED),
        vram_band=band("allocated_vram_efficiency"),
        smaller_gpu=smaller_gpu(ranking.scope),
    )
    chart = Chart(f"Mean VRAM of a job, by {noun}", "bar", "breakdown", "vram_gib", group,
                  series=AMOUNTS, side_by_side=True, limit=ranking.chart_rows(10))  # fmt: skip
    is_blank = not ranking.figures["measured_jobs"]
    tables = {"breakdown": replace(table, shown=shown, detail=is_blank), "jobs": jobs}
    return Result("", tables=tables, charts=[chart])


def _used_none(ranking: Ranking) -> Result:
    table = ranking.table(
        f"Jobs that used no VRAM, by {group_noun(ranking.by)}",
        "no_vram_gib_hours DESC NULLS LAST, no_vram_gpu_hours DESC",
        *("no_vram_jobs", "no_vram_gpu_hours", "no_vram_gib_hours", "no_vram_cost"),
        where="no_vram_jobs > 0",
    )
    jobs = ranking.jobs(
        "Jobs that used no VRAM",
        WITHOUT_VRAM,
        "no_vram_jobs",
        ("gpus", "gpu_hours", "vram_gib_hours", "cost"),
        cost=f"gpu_hours * {ranking.scope.hourly_prices()['gpu_price']}",
    )
    sized = not table.data["no_vram_gib_hours"].null_count
    amount = "no_vram_gib_hours" if sized else "no_vram_gpu_hours"
    chart = Chart(table.title, "bar", "no_vram", amount, ranking.group, limit=ranking.chart_rows())
    return Result("", tables={"no_vram": table, "no_vram_jobs": jobs}, charts=[chart])


def _smaller_gpus(ranking: Ranking, spread: Spread) -> Result:
    table = spread.smaller_gpus()
    if not any(row["saving_cost"] for row in table.rows):
        table = replace(table, shown=("held_gpu", "smaller_gpu", "jobs", "fitting_gpu_hours"))
    jobs = ranking.jobs(
        "Each job that would have fitted a smaller GPU",
        FITTING,
        "fitting_jobs",
        ("gpu_hours", "allocated_vram_gib", "used_vram_gib", "smaller_gpu"),
        smaller_gpu=smaller_gpu(ranking.scope),
    )
    margin = percent(ranking.scope.settings.efficiency.vram_margin_share)
    note = (
        f"A job fits a GPU that holds its peak VRAM and {margin} more. It may run more slowly "
        "there, and the smaller GPUs may have had no room."
    )
    return Result(
        "",
        tables={"smaller_gpus": table, "fitting_jobs": jobs},
        charts=[Chart("GPU-hours that smaller GPUs would free", "bar", "smaller_gpus",
                      "fitting_gpu_hours", "held_gpu", color="smaller_gpu")],
        notes=[note] if len(table) else [],
    )  # fmt: skip


def _summary(scope: Scope, figures: Row) -> list[str]:
    if not figures["ranked_gpu_jobs"]:
        return ["No selected job held a GPU for long enough to be ranked."]
    jobs = count(figures["ranked_gpu_jobs"], "GPU job")
    if not figures["measured_jobs"]:
        return [
            f"The VRAM use of {jobs} is unknown. It comes from {how_to_get(scope, 'vram_use')}."
        ]
    sentences = []
    if (efficiency := figures["allocated_vram_efficiency"]) is not None:
        if figures["measured_jobs"] < figures["ranked_gpu_jobs"]:
            jobs = f"the {number(figures['measured_jobs'])} measured of {jobs}"
        sentences.append(
            f"At their peaks, {jobs} used {percent(efficiency)} of the VRAM they held."
        )
    if figures["no_vram_jobs"]:
        sentences.append(
            f"{count(figures['no_vram_jobs'], 'job')} used no VRAM at all, in "
            f"{count(figures['no_vram_gpu_hours'], 'GPU-hour')}."
        )
    if figures["fitting_jobs"]:
        sentences.append(
            f"{count(figures['fitting_jobs'], 'job')} would have fitted a smaller GPU, which would "
            f"free {count(figures['fitting_gpu_hours'], 'hour')} on larger ones."
        )
    return sentences or [f"The VRAM that {jobs} held is unknown."]


def _coverage_notes(scope: Scope, figures: Row) -> list[str]:
    notes = []
    if figures["measured_jobs"]:
        notes.append(
            f"VRAM use is known for {percent(figures['vram_coverage'] or 0)} of the GPU-hours."
        )
    inventory = f"Load {how_to_get(scope, 'nodes')}, or an inventory with gpu_mem_bytes."
    if figures["unsized_jobs"]:
        notes.append(
            f"The GPU size of {count(figures['unsized_jobs'], 'job')} is unknown. {inventory}"
        )
    if figures["inferred_jobs"]:
        notes.append(
            f"The GPU size of {count(figures['inferred_jobs'], 'job')} is inferred: the model's "
            "smallest that holds their use. An inventory with gpu_mem_bytes would settle it."
        )
    if figures["unknown_request_jobs"] and figures["measured_jobs"]:
        notes.append(
            Detail(
                f"Requested VRAM is unknown for {count(figures['unknown_request_jobs'], 'job')}, "
                "whose partition and constraints name no size."
            )
        )
    return notes
