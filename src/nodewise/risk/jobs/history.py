"""What was known of earlier jobs at each submission. Training and predictions both count it here.

An outcome counts from the second after its end. `jobs` are the `TIMES` of jobs in the order of
their submission, a key numbers their groups from 0, with -1 for none, and `wanted` lists the places
of the jobs to answer for. Sums are of integers, so other rows never change a job's history.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.units import DAY_S
from nodewise.risk.evidence import Array
from nodewise.risk.grouping import grouped, order_by
from nodewise.risk.jobs.submissions import ORDER

# Columns of numbers, as floats with NaN for null.
Facts = Mapping[str, Array]
Keys = Mapping[str, Array]

_BURST_S = 600
_RECENT = 8
_UNFINISHED = 3
# Run times are those of the latest few among this many outcomes.
RUN_REACH = 300
# A kind is judged by its latest completed runs, once it has a few. The most is a power of two.
KIND_RUNS, FEWEST_KIND_RUNS = 32, 5

TIMES = ("submit_s", "end_s", "label", "run_s")
# With what `shortfalls` reads besides.
NUMBERS = (*TIMES, "gpus", "cpus", "node_count", "mem_bytes", "time_limit_s", "mem_peak_bytes")
SHAPE = ("cluster", "partition_name", "task_role", "gpu_model", "gpus", "cpus", "node_count")


@dataclass(frozen=True)
class Group:
    """Submissions with equal `columns`. A job that lacks the column `needs` is in no group.

    Failures are counted among as many latest outcomes as each of `horizons` says.
    """

    columns: tuple[str, ...]
    horizons: tuple[int, ...]
    needs: str | None = None


GROUPS = {
    "cluster": Group(("cluster",), (10, 300)),
    "partition": Group(("cluster", "partition_name"), (50,), needs="partition_name"),
    "shape": Group(SHAPE, (50,)),
    "user": Group(("user_name",), (1, 3, 10, 50, 300)),
    "same": Group(("user_name", *SHAPE, "time_limit_s"), (1, 3, 10, 50)),
    "name": Group(("user_name", "name_stem"), (1, 10, 50), needs="name_stem"),
    "family": Group(("user_name", "cluster", "shared_id"), (10,), needs="shared_id"),
    "kind": Group(("user_name", "cluster", "job_name"), (), needs="job_name"),
}
SHARED_GROUPS = tuple(name for name, group in GROUPS.items() if "user_name" not in group.columns)
OWN_GROUPS = tuple(name for name in GROUPS if name not in SHARED_GROUPS)
# Of these groups the times and the latest submissions count too.
_TIMED = ("user", "same")
# From the widest to the narrowest, with how many of their runs tell how long a job will take.
RUN_GROUPS = {"cluster": RUN_REACH, "user": 10, "shape": 10, "same": 10}


def key_columns(*names: str) -> tuple[str, ...]:
    """Returns the columns that those groups are made by."""
    return tuple(dict.fromkeys(column for name in names for column in GROUPS[name].columns))


def submission_order(rows: pa.Table) -> Array:
    """Returns the order that `numbered` would give. Undated rows come last."""
    # One chunk of nearly ordered rows sorts several times as fast as many.
    keys = rows.select(ORDER).combine_chunks()
    return np.asarray(pc.sort_indices(keys, [(name, "ascending") for name in ORDER]), np.int64)


def group_key(name: str, codes: Keys) -> Array:
    """Returns the key of one of `GROUPS`, from its columns as `grouping.coded` numbers them."""
    group = GROUPS[name]
    key = grouped(*(codes[column] for column in group.columns))
    return np.where(codes[group.needs] < 0, -1, key) if group.needs else key


def as_facts(rows: pa.Table) -> dict[str, Array]:
    """Returns columns of numbers as `Facts`."""
    return {
        name: column.cast(pa.float64(), safe=False).to_numpy()
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    }


def as_matrix(rows: pa.Table, names: Iterable[str]) -> Array:
    """Returns those columns side by side, with NaN for null."""
    return np.stack(list(as_facts(rows.select(list(names))).values()), 1, dtype=np.float32)


def outcome_counts(jobs: Facts, keys: Keys, wanted: Array) -> dict[str, Array]:
    """Returns what each group's failure rates were made of at the wanted submissions."""
    ends = _Ends(jobs, wanted)
    return {
        f"{name}_{fact}": values
        for name, key in keys.items()
        for fact, values in _Outcomes(ends, key).counts(GROUPS[name].horizons).items()
    }


def history_of(jobs: Facts, keys: Keys, wanted: Array) -> dict[str, Array]:
    """Returns all that those groups tell: their `outcome_counts`, run times, pace and needs."""
    ends, facts = _Ends(jobs, wanted), {}
    if submitted := {name: _Submitted(jobs, keys[name], wanted) for name in _TIMED if name in keys}:
        burst = submitted["user"].bursts()
        facts = {"burst": burst[wanted], **submitted["user"].unfinished()}
    for name, key in keys.items():
        if name == "kind":
            facts |= shortfalls(jobs, key, wanted)
            continue
        outcomes = _Outcomes(ends, key)
        found = outcomes.record(name)
        if name in submitted:
            found |= outcomes.timing(burst) | submitted[name].recent()
        facts |= {f"{name}_{fact}": values for fact, values in found.items()}
    return facts


def shortfalls(jobs: Facts, kind: Array, wanted: Array) -> dict[str, Array]:
    """Returns whether each job asks for less time, or RAM, than its kind's completed runs all took.

    A run that overstepped its request counts with that request, which was evidently enough. More
    GPUs, cores or nodes may shorten a run or spread its RAM, so a request must be short both ways.
    """
    completed = {**jobs, "label": np.where(jobs["label"] == 0, 0, np.nan)}
    runs, found = _Outcomes(_Ends(completed, wanted), kind), {}
    width = np.where(jobs["gpus"] > 0, jobs["gpus"], np.fmax(jobs["cpus"], 1))
    for name, asked, used, scale in (
        ("time", jobs["time_limit_s"], jobs["run_s"], width),
        ("memory", jobs["mem_bytes"], jobs["mem_peak_bytes"], 1 / jobs["node_count"]),
    ):
        took = np.where(used > asked, asked, used)
        least, (measured, total) = runs.least(took), runs.sums(took, KIND_RUNS)
        short = (asked[wanted] < least) & ((asked * scale)[wanted] < runs.least(took * scale))
        is_judged = measured >= FEWEST_KIND_RUNS
        found[f"short_of_{name}"] = (short & is_judged).astype(float)
        # For the backtest alone: whether a request just short would have killed a completed run.
        is_judged &= (jobs["label"][wanted] == 0) & ~np.isnan(took[wanted])
        found[f"short_{name}_kills"] = np.where(is_judged, took[wanted] >= least, np.nan)
        found |= {f"kind_least_{name}": least, f"kind_measured_{name}": measured}
        found[f"kind_mean_{name}"] = total / np.where(measured > 0, measured, np.nan)
    return found


def _running(values: Array) -> Array:
    """Returns the sum of the whole numbers before each place, and of them all."""
    return np.concatenate([[0], np.cumsum(values, dtype=np.int64)])


def _at(values: Array, places: Array, exists: Array) -> Array:
    return np.where(exists, values[np.where(exists, places, 0)] if len(values) else 0, np.nan)


class _Ends:
    """The jobs with an outcome in the order of their ends, and how many each submission knew."""

    def __init__(self, jobs: Facts, wanted: Array) -> None:
        self.jobs, self.wanted = jobs, wanted
        ended = np.flatnonzero(~np.isnan(jobs["label"] + jobs["end_s"]))
        self.rows = ended[order_by(jobs["end_s"][ended])]
        self.known = jobs["end_s"][self.rows].searchsorted(jobs["submit_s"][wanted])


class _Outcomes:
    """Outcomes by group and then by end. A submission knew those from `first` to before `last`."""

    def __init__(self, ends: _Ends, key: Array) -> None:
        self._jobs, width = ends.jobs, len(ends.rows) + 1
        theirs, asked = key[ends.rows], key[ends.wanted]
        members = np.flatnonzero(theirs >= 0)
        members = members[order_by(theirs[members])]
        self._rows = ends.rows[members]
        self._labels = self._jobs["label"][self._rows].astype(np.int64)
        self._failed = _running(self._labels)
        self._keys = theirs = theirs[members]
        sizes = np.bincount(theirs + 1, minlength=asked.max(initial=0) + 1)
        self._first, self._last = np.cumsum(sizes)[np.maximum(asked, 0)], np.empty_like(asked)
        # Searching in order spares the processor's cache.
        order, packed = order_by(asked), theirs * width + members
        self._last[order] = packed.searchsorted((asked * width + ends.known)[order])
        self._or_unknown = np.where(self._last > self._first, 0, np.nan)

    def counts(self, horizons: tuple[int, ...]) -> dict[str, Array]:
        first, last = self._first, self._last
        failed = self._failed[last] + self._or_unknown
        return {"seen": last - first + self._or_unknown} | {
            f"failed_{among}": failed - self._failed[np.maximum(last - among, first)]
            for among in horizons
        }

    def record(self, group: str) -> dict[str, Array]:
        found = self.counts(GROUPS[group].horizons)
        if latest := RUN_GROUPS.get(group):
            run_s = np.maximum(self._jobs["run_s"], 0)
            failed_s = np.where(self._jobs["label"] == 1, run_s, np.nan)
            for name, values in (("runs", run_s), ("failed_runs", failed_s)):
                found[name], found[f"{name}_s"] = self.sums(values, RUN_REACH, latest)
        return found

    def sums(self, values: Array, reach: int, most: int = RUN_REACH) -> tuple[Array, Array]:
        """Returns the count and sum of the latest `most` values known among `reach` outcomes."""
        known = ~np.isnan(values := values[self._rows])
        places, sums = _running(known), _running(values[known])
        last = places[self._last]
        first = np.maximum(places[np.maximum(self._last - reach, self._first)], last - most)
        return (last - first).astype(float), (sums[last] - sums[first]).astype(float)

    def least(self, values: Array) -> Array:
        """Returns the least value among the latest `KIND_RUNS` outcomes."""
        least, keys, step = values[self._rows], self._keys, 1
        while step < KIND_RUNS:
            earlier = np.where(keys[step:] == keys[:-step], least[:-step], np.nan)
            least[step:], step = np.fmin(least[step:], earlier), 2 * step
        return _at(least, self._last - 1, self._last > self._first)

    def timing(self, burst: Array) -> dict[str, Array]:
        first, last = self._first, self._last
        weight = np.floor(1000 / burst[self._rows] + 0.5)

        def total(values: Array) -> Array:
            sums = _running(values)
            return np.asarray(sums[last] - sums[first] + self._or_unknown)

        def latest_end(label: int) -> Array:
            such = np.flatnonzero(self._labels == label)
            before = such.searchsorted(last)
            ends = self._jobs["end_s"][self._rows[such]]
            return _at(ends, before - 1, before > such.searchsorted(first))

        return {
            "weight": total(weight),
            "failed_weight": total(weight * self._labels),
            "failure_s": latest_end(1),
            "success_s": latest_end(0),
            "run_s": _at(self._jobs["run_s"][self._rows], last - 1, last > first),
        }


class _Submitted:
    """Submissions by group and then in order. Each wanted job must be in a group."""

    def __init__(self, jobs: Facts, key: Array, wanted: Array) -> None:
        members = np.flatnonzero(key >= 0)
        self._jobs, self._rows = jobs, members[order_by(key[members])]
        self._key = key[self._rows]
        self._submit_s = jobs["submit_s"][self._rows].astype(np.int64)
        places = np.empty(len(key), np.int64)
        places[self._rows] = np.arange(len(members))
        self._place = places[wanted]
        self._first = self._key.searchsorted(self._key[self._place])

    def bursts(self) -> Array:
        """Returns how many the group had submitted in the last minutes, for every job."""
        moments = self._by_group(self._submit_s)
        burst = np.ones(len(self._jobs["submit_s"]))
        burst[self._rows] = np.arange(1, len(moments) + 1) - moments.searchsorted(
            moments - _BURST_S
        )
        return burst

    def unfinished(self) -> dict[str, Array]:
        submit_s, place = self._submit_s, self._place
        closed_s = np.fmin(self._jobs["end_s"][self._rows], submit_s + DAY_S).astype(np.int64)
        closings = self._by_group(closed_s)
        order = order_by(closings)
        # Earlier groups have closed as many as they opened, and so cancel out.
        closed = closings[order].searchsorted(self._by_group(submit_s)[place])
        others = place - closed
        total_s = _running(submit_s)[place] - _running(submit_s[order])[closed]
        age_s = (others * submit_s[place] - total_s) / np.where(others > 0, others, np.nan)
        return {"open_jobs": others.astype(float), "open_age_s": age_s}

    def recent(self) -> dict[str, Array]:
        place, now_s = self._place, self._submit_s[self._place]
        earlier, back = place - self._first, np.arange(1, _RECENT + 1)[:, None]
        rows = self._rows[np.maximum(place - back, 0)]
        ended = (earlier >= back) & (self._jobs["end_s"][rows] < now_s)
        # 0 completed, 1 failed, 2 neither.
        how = np.where(ended, np.fmin(self._jobs["label"][rows], 2), _UNFINISHED)

        def since(jobs_ago: int) -> Array:
            return np.asarray(now_s - _at(self._submit_s, place - jobs_ago, earlier >= jobs_ago))

        return {
            "recent": np.minimum(earlier, _RECENT).astype(float),
            "gap_s": since(1),
            "span_s": since(_RECENT),
            "previous": np.where(earlier > 0, how[0], np.nan),
        } | {
            f"recent_{way}": (how == code).sum(axis=0, dtype=float)
            for code, way in enumerate(("completed", "failed", "other"))
        }

    def _by_group(self, moments_s: Array) -> Array:
        """Gives each group a stretch of one time line, longer than any history."""
        return np.asarray(self._key * 2**34 + moments_s)
