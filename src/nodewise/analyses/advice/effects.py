"""What the advice would have done to a job: killed it, or saved something."""

from nodewise.analyses.advice.calibration import judged
from nodewise.analyses.advice.rules import exceeds
from nodewise.analyses.caveats import has_any
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Row
from nodewise.domain.units import GIB, number, percent
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Need

ADVISED = ("advised_time", "advised_mem", "advised_cores", "advised_vram")
# Each saving's key, and the resource whose use must be known for it.
SAVINGS = {
    "saved_reserved_hours": "time",
    "saved_reserved_gpu_hours": "time",
    "saved_reserved_core_hours": "time",
    "saved_mem_gib_hours": "mem",
    "saved_core_hours": "cores",
    "freed_gpu_hours": "vram",
}
LABELS = {
    "saved_reserved_hours": "Hours off time limits",
    "saved_reserved_gpu_hours": "GPU-hours off time limits",
    "saved_reserved_core_hours": "Core-hours off time limits",
    "saved_reserved_share": "Time limits cut by",
    "saved_mem_gib_hours": "RAM GiB-hours saved",
    "saved_core_hours": "Core-hours saved",
    "freed_gpu_hours": "Large GPU-hours freed",
}
_NOUNS = {
    "saved_mem_gib_hours": "GiB-hours of RAM",
    "saved_core_hours": "allocated core-hours",
    "freed_gpu_hours": "hours on larger GPUs",
}
SAVINGS_NOTE = "These savings overlap the wasted hours: do not add the two."
# The part of the job that falls in the selection, or in the group.
PART = "coalesce(hours * 3600 / nullif(elapsed_s, 0), 0)"


def with_effects(jobs: str) -> str:
    """Returns `jobs`, which has `AMOUNTS` and `ADVISED`, with what the advice would have done.

    The new columns are `cut_RESOURCE`, `killed_RESOURCE`, `advised`, `killed` and `SAVINGS`. A
    killed job saves nothing, and a job whose use is unknown counts as not advised.
    """
    cuts = ", ".join(
        f"coalesce(advised_{r} < asked_{r} AND {judged(r)}, FALSE) AS cut_{r}"
        for r in ("time", "mem", "cores")
    )
    # Its CPU time must fit on the cores left, and a smaller GPU doubles the GPU's busy time.
    slowed = """greatest(
        used_time * CASE WHEN cut_vram THEN 1 + coalesce(used_gpu, 1) ELSE 1 END,
        CASE WHEN cut_cores THEN used_time * used_cores / nullif(advised_cores, 0) ELSE 0 END)"""
    late = f"""(cut_time AND {exceeds("time", "advised_time")}) OR ({slowed} > used_time
        AND {slowed} > CASE WHEN cut_time THEN advised_time ELSE asked_time END)"""
    off_limit = f"(asked_time - advised_time) / 3600 * {PART}"
    amounts = {
        "saved_reserved_hours": off_limit,
        "saved_reserved_gpu_hours": f"gpus * {off_limit}",
        "saved_reserved_core_hours": f"cpus * {off_limit}",
        "saved_mem_gib_hours": f"(asked_mem - advised_mem) * hosts / {GIB} * hours",
        "saved_core_hours": "(asked_cores - advised_cores) * hours",
        "freed_gpu_hours": "gpu_hours",
    }
    known = {
        "saved_reserved_hours": "asked_time",
        "saved_reserved_gpu_hours": "asked_time * gpus",
        "saved_reserved_core_hours": "asked_time * cpus",
        "saved_mem_gib_hours": "CASE WHEN knows_mem THEN asked_mem END",
        "saved_core_hours": "CASE WHEN knows_cores THEN asked_cores END",
        "freed_gpu_hours": "used_vram",
    }
    savings = ", ".join(
        f"""CASE WHEN cut_{resource} AND NOT killed THEN {amounts[key]}
            WHEN {known[key]} IS NOT NULL THEN 0 END AS {key}"""
        for key, resource in SAVINGS.items()
    )
    return f"""(
        SELECT *, {savings} FROM (
            SELECT *, cut_time OR cut_mem OR cut_cores OR cut_vram AS advised,
                killed_time OR killed_mem OR killed_vram AS killed
            FROM (
                SELECT *, coalesce({late}, FALSE) AS killed_time,
                    coalesce(cut_mem AND {exceeds("mem", "advised_mem")}, FALSE) AS killed_mem,
                    coalesce(cut_vram AND {exceeds("vram", "advised_vram")}, FALSE) AS killed_vram
                FROM (SELECT *, {cuts}, advised_vram IS NOT NULL AND {judged("vram")} AS cut_vram
                      FROM {jobs} j) j) j) j)"""


SUMS = ", ".join(f"sum({key}) AS {key}" for key in SAVINGS)


def main_savings(figures: Row) -> list[str]:
    """Returns the keys of the savings that are above zero. A time limit is not hours held."""
    return [key for key in _NOUNS if figures[key]]


def savings_in_words(figures: Row) -> str:
    """Returns sentences on what the advice would have saved, and on the time limits."""
    said = []
    if parts := [f"{number(figures[key])} {_NOUNS[key]}" for key in main_savings(figures)]:
        *rest, last = parts
        said.append(f"It would have saved {', '.join(rest)}{' and ' * bool(rest)}{last}.")
    if figures["saved_reserved_share"]:
        said.append(
            f"Time limits would have been {percent(figures['saved_reserved_share'])} shorter, "
            "which helps jobs start sooner but saves no hours."
        )
    return " ".join(said) or "It would have saved nothing."


def coverage_notes(scope: Scope, figures: Row) -> list[str]:
    """Returns a note that names the data that the missing kinds of advice need."""
    needs: dict[str, tuple[str, Need]] = {
        "saved_reserved_hours": ("time", "time_limit"),
        "saved_mem_gib_hours": ("memory", "ram_use"),
        "saved_core_hours": ("cores", "cpu_use"),
        "freed_gpu_hours": ("GPU model", "vram_use"),
    }
    missing = [
        f"{what} ({how_to_get(scope, need)})"
        for key, (what, need) in needs.items()
        if figures[key] is None and (need != "vram_use" or has_any(scope, scope.jobs, "gpus > 0"))
    ]
    return [f"The data is lacking for advice on {'; '.join(missing)}."] if missing else []
