"""Adds up each attempt's use from its steps."""

import numpy as np
import pyarrow as pa

from nodewise.domain.jobs import OUT_OF_MEMORY_SIGNAL
from nodewise.domain.units import MIB
from nodewise.sources.slurm.accounting.arrays import (
    Flags,
    Numbers,
    Rows,
    only,
    to_arrow,
    to_flags,
    to_numbers,
)
from nodewise.sources.slurm.accounting.texts import Texts

_SUMS = ("cpu_s", "task_cpu_s", "read_bytes", "write_bytes")
# Each with the steps to a unit in which it is added up exactly.
_PEAKS = {"mem": 1, "gpu_mem": 1, "gpu_percent": 10**6}
_SPREAD = ("tasks", "nodes", "node_mem")
# A step does work on its nodes if it has this much RAM on each, or this share of the fullest's.
_WORKING_BYTES, _WORKING_SHARE = 256 * MIB, 0.1
_EXITS = ("exit_code", "exit_signal")
_HIGHEST = (*_PEAKS, "task_gpu_percent", "task_mem")
_FIGURES = (*_SUMS, *_HIGHEST, *_SPREAD, "energy_j", *_EXITS, "started_at", "ended_at")
STEP_COLUMNS = ["step", "mem_is_bound", "lacks_cpu_sample", *_FIGURES]


def usage(steps: pa.RecordBatch, owners: Rows, jobs: int) -> pa.RecordBatch:
    """Returns the use of each job.

    Numbered steps that overlap in time add up. The batch and extern steps span the whole job and
    see the same devices, so they count alone.

    `steps` has the `STEP_COLUMNS`, and `owners` the position of each one's job among the `jobs`.
    """
    names = Texts.of(steps["step"])

    def any_step(flags: Flags) -> pa.Array:
        return to_arrow(np.bincount(owners[flags], minlength=jobs) > 0)

    found = {
        "has_steps": any_step(names.lengths > 0),
        "has_batch": any_step(names.flags("batch".__eq__)),
        "has_terminal": any_step(names.flags("interactive".__eq__)),
        "mem_is_bound": any_step(to_flags(steps["mem_is_bound"])),
        "lacks_cpu_sample": any_step(
            to_flags(steps["lacks_cpu_sample"]) & ~names.flags("extern".__eq__)
        ),
    }
    figures = {name: to_numbers(steps[name]) for name in _FIGURES}
    is_numbered = names.flags(lambda name: name < "A")
    is_script = names.flags(("batch", "interactive").__contains__)
    is_extern = names.flags("extern".__eq__)
    ran_out = owners[(figures["exit_signal"] == OUT_OF_MEMORY_SIGNAL) & (names.lengths > 0)]
    firsts, same = _repeats(owners, names.distinct[1], figures["started_at"])
    if len(firsts) < len(owners):
        figures = {name: _highest(column, same, len(firsts)) for name, column in figures.items()}
        owners, is_numbered = owners[firsts], is_numbered[firsts]
        is_script, is_extern = is_script[firsts], is_extern[firsts]
    has_figures = (figures["mem"] > 0) | (figures["gpu_percent"] >= 0)
    found["reports_live"] = any_step(np.isnan(figures["ended_at"]) & has_figures)
    totals = {name: _sum(figures[name], owners, jobs) for name in _SUMS}
    totals |= {name: _highest(figures[name], owners, jobs) for name in _HIGHEST}
    totals["steps_energy_j"] = _highest(figures["energy_j"], owners, jobs)
    for name in _EXITS:
        totals[f"step_{name}"] = _highest(only(is_numbered, figures[name]), owners, jobs)
    totals["step_exit_signal"][ran_out] = OUT_OF_MEMORY_SIGNAL
    overlaps = _Overlaps(figures, owners, is_numbered, jobs)
    for name, steps_to_a_unit in _PEAKS.items():
        together = overlaps.peak(figures[name], steps_to_a_unit)
        totals[name] = np.where(together > totals[name], together, totals[name])
    totals |= _spread(figures, overlaps, is_script, is_extern)
    return pa.record_batch(found | {name: to_arrow(column) for name, column in totals.items()})


def _repeats(owners: Rows, names: Rows, starts: Numbers) -> tuple[Rows, Rows]:
    """Returns one row for each step that may be listed twice, and each row's place among those."""
    keys = (starts.view(np.int64), owners * (names.max(initial=0) + 2) + names)
    order = np.argsort(keys[1], kind="stable")
    if np.diff(keys[1][order]).all():
        return order, order
    order = np.lexsort(keys)
    is_first = np.concatenate([[True], np.any([np.diff(key[order]) for key in keys], axis=0)])
    places = np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    return order[is_first], places


class _Overlaps:
    """Adds up the numbered steps of each job that ran at the same time."""

    def __init__(
        self, figures: dict[str, Numbers], owners: Rows, is_numbered: Flags, jobs: int
    ) -> None:
        self.owners, self.jobs = owners, jobs
        lasts = is_numbered & (figures["ended_at"] > figures["started_at"])
        rows = np.flatnonzero(lasts & (np.bincount(owners[lasts], minlength=jobs)[owners] > 1))
        # Ends come first, so that a step does not overlap the one that it follows.
        moments = np.concatenate([figures["ended_at"][rows], figures["started_at"][rows]])
        jobs_of = np.tile(owners[rows], 2)
        self._rows, self._order = rows, np.lexsort((moments, jobs_of))
        self._jobs_of = jobs_of[self._order]

    def peak(self, amounts: Numbers, steps: int = 1) -> Numbers:
        """Returns the highest sum, for the jobs that have several such steps."""
        whole = np.rint(np.nan_to_num(amounts[self._rows] * steps).clip(0, 1e17)).astype(np.int64)
        # Each job's changes come to zero, so one running sum serves them all.
        running = np.cumsum(np.concatenate([-whole, whole])[self._order])
        return _highest(running / steps, self._jobs_of, self.jobs)


def _spread(
    figures: dict[str, Numbers], overlaps: _Overlaps, is_script: Flags, is_extern: Flags
) -> dict[str, Numbers]:
    """Returns each job's tasks, its nodes at work, and the most RAM that one of them can have had.

    An amount is infinite where a step does not tell its part.
    """
    owners, jobs, mem = overlaps.owners, overlaps.jobs, figures["mem"]
    is_launched = ~is_script & ~is_extern

    def most(amounts: Numbers | Flags, among: Flags) -> Numbers:
        return _highest(only(among, amounts.astype(np.float64)), owners, jobs)

    def at_once(amounts: Numbers, among: Flags) -> Numbers:
        alone = most(np.nan_to_num(amounts, nan=np.inf), among & is_launched)
        together = overlaps.peak(only(among, amounts))
        return np.where(together > alone, together, alone)

    nodes = np.where(is_script, 1, figures["nodes"])
    per_node = mem / np.fmax(nodes, 1)
    enough = np.fmin(_WORKING_BYTES, _WORKING_SHARE * _highest(per_node, owners, jobs)[owners])
    works = np.where(np.isnan(mem), ~is_extern, per_node >= enough)
    seen = np.nansum([at_once(nodes, works), most(works, is_script)], axis=0)
    seen = np.fmax(seen, most(np.nan_to_num(nodes, nan=np.inf), works & is_extern))
    # The script and the steps that it launches share the memory of its node.
    own = np.where(np.isnan(figures["node_mem"]), mem, figures["node_mem"])
    parts = [at_once(figures["node_mem"], mem > 0), most(own, is_script), most(own, is_extern)]
    node_mem = np.nansum(parts, axis=0)
    return {
        "step_tasks": np.fmax(at_once(figures["tasks"], is_launched), most(is_script, is_script)),
        "reporting_nodes": only(seen > 0, seen),
        "node_mem": only(node_mem > 0, node_mem),
    }


def _highest(values: Numbers, groups: Rows, count: int) -> Numbers:
    # Twice as quick as `np.fmax.at`.
    highest = np.full(count, -np.inf)
    np.maximum.at(highest, groups, np.fmax(values, -np.inf))
    return only(highest > -np.inf, highest)


def _sum(values: Numbers, groups: Rows, count: int) -> Numbers:
    known = ~np.isnan(values)
    sums = np.bincount(groups[known], values[known], count).astype(np.float64)
    return only(np.bincount(groups[known], minlength=count) > 0, sums)
