"""Chooses a unit for the bare numbers of a column whose name gives none, and says so."""

from nodewise.sources.tables.typed import TypedTable

# No job or node has 64 TiB, and hardly any has as little as 4 GiB throughout.
_MOST_MIB = 2**26
_MOST_GIB = 4095


def assume_memory_units(typed: TypedTable) -> None:
    """Takes each such column of memory as bytes, MiB or GiB, by the size of its largest value."""
    for column, meaning in list(typed.meanings.items()):
        if column.endswith("_bytes") and meaning.unit is None:
            largest = typed.survey(f"max({typed.plain_number(column)})")
            if largest:
                unit = "bytes" if largest > _MOST_MIB else "MiB" if largest > _MOST_GIB else "GiB"
                typed.assume_unit(column, unit)


def assume_percentages(typed: TypedTable) -> None:
    """Takes each such column of GPU use as percent if any value is above 1."""
    for column in ("gpu_util", "gpu_util_peak"):
        if column in typed.meanings and typed.meanings[column].unit is None:
            largest = typed.survey(f"max({typed.plain_number(column)})")
            if largest:
                typed.assume_unit(column, "percent" if largest > 1 else "share")


def assume_time_limit_unit(typed: TypedTable, run_s: str) -> None:
    """Takes such a time limit as minutes if, as seconds, jobs would run far past it."""
    meaning = typed.meanings.get("time_limit_s")
    if meaning and meaning.unit is None:
        limit = f"nullif({typed.plain_number('time_limit_s')}, 0)"
        if typed.survey(f"count({limit})"):
            overran = typed.survey(f"avg(CAST({run_s} > 2 * {limit} + 120 AS INTEGER))")
            typed.assume_unit("time_limit_s", "minutes" if (overran or 0) > 0.02 else "seconds")
            typed.read("time_limit_s")
