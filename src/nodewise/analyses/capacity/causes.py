"""Names the cause of one pool's waits, and what would end them."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from nodewise.analyses.capacity.pools import IN_GPUS, Unit
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Row
from nodewise.domain.units import percent
from nodewise.query.scope import Scope

TOO_FEW, LIMITS, FRAGMENTATION, OUT_OF_SERVICE = CAUSES = (
    "too few", "limits", "fragmentation", "out of service",
)  # fmt: skip
NO_PROBLEM = "none"
# Waits are a problem if this share of the work starts late, or of the pool is waited for.
_PROBLEM = 0.1
# A pool is large enough if it meets the demand this often, and is no fuller than this on average.
_COVERED, _FULLEST = 0.9, 0.8
# A cause with this share of the waiting is dealt with before any money is spent.
_LARGE = 1 / 3
# Records that fill so little of a pool may be a sample, in which busy nodes look free.
_SAMPLE_LIKE = 0.1
NEEDS_WAITS = "the records hold no waits; load when each job was submitted, eligible and started"


@dataclass(frozen=True)
class Verdict:
    """Why a pool's jobs wait.

    Attributes:
        cause: One of `CAUSES`, `NO_PROBLEM`, or None if the data cannot tell.
        why: The evidence, or what data would tell.
        remedy: What to do about it.
        cheaper: For too few, the remedy for another large cause, which comes before buying.
        shares: The share of the waiting that each of `CAUSES` has.
    """

    cause: str | None
    why: str = ""
    remedy: str = ""
    cheaper: str = ""
    shares: dict[str, float] = field(default_factory=dict)


def without_supply(late_share: float | None, lacking: str) -> Verdict:
    """Returns what the waits alone tell."""
    if late_share is None:
        return Verdict(None, NEEDS_WAITS)
    return Verdict(NO_PROBLEM) if late_share < _PROBLEM else Verdict(None, lacking)


def enough(moments: list[Row]) -> float:
    """Returns the size of pool that the demand calls for."""
    held = np.mean([at["owned"] - at["down"] - at["free"] for at in moments])
    return float(max(peak_demand(moments), held / _FULLEST))


def peak_demand(moments: list[Row]) -> float:
    """Returns what would have been enough at nine moments in ten, if no job had waited."""
    return float(np.quantile([at["wanted"] for at in moments], _COVERED))


def judge(
    scope: Scope, name: str, unit: Unit, pool: Row, moments: list[Row], obstacles: list[Row]
) -> Verdict:
    """Returns the verdict on a pool, from its row in the table and its part of `moments`."""
    weights: Counter[str] = Counter()
    for row in obstacles:
        weights[row["obstacle"]] += row["weight"]
    total, late_share = weights.total(), pool["long_wait_share"]
    if total <= _PROBLEM * sum(at["owned"] for at in moments) and (
        not total or (late_share or 0) < _PROBLEM
    ):
        return without_supply(late_share, "too few waits were seen; select a busier time")
    for_outages = _outage_share(moments)
    parts = (
        weights["short"] * (1 - for_outages),
        weights["limit"] + weights["none"],
        weights["scattered"] + weights["stranded"],
        weights["short"] * for_outages,
    )
    shares = {cause: part / total for cause, part in zip(CAUSES, parts, strict=True)}
    cause, second, *_ = sorted(shares, key=lambda cause: -shares[cause])
    is_unexplained = weights["none"] > weights["limit"]
    lacking = _lacking(scope, unit, pool) if is_unexplained else None
    if cause == LIMITS and lacking:
        return Verdict(None, f"jobs waited while {unit.noun}s seemed free; {lacking}")
    others = "cores or RAM" if unit is IN_GPUS else "RAM"
    limits: Counter[str | None] = Counter()
    for row in obstacles:
        limits[row["name"]] += row["weight"] if row["name"] else 0
    down = percent((pool[f"down_{unit.hours}"] or 0) / pool[f"capacity_{unit.hours}"])
    words = {
        TOO_FEW: ("too few were free", f"spread out the bursts of work on {name}"),
        OUT_OF_SERVICE: (f"nodes were out of service, for {down} of their time",
                         f"get {name} back in service sooner"),
        FRAGMENTATION: ("the free ones were scattered over the nodes",
                        f"pack the small jobs on {name} onto fewer nodes"),
        LIMITS: ("a limit kept jobs off free ones", f"raise {limits.most_common(1)[0][0]}"),
    }  # fmt: skip
    if weights["stranded"] > weights["scattered"]:
        words[FRAGMENTATION] = (
            f"the nodes with free ones had too little {others} left",
            f"cut the requests for {others} that strand {name}",
        )
    if is_unexplained:
        words[LIMITS] = (
            "jobs waited though there was room, which no loaded limit explains",
            f"lift the limit, reservation or partition that keeps jobs off {name}",
        )
    has_cheaper = cause == TOO_FEW and shares[second] >= _LARGE
    return Verdict(cause, *words[cause], words[second][1] if has_cheaper else "", shares)


def _outage_share(moments: list[Row]) -> float:
    """Returns how much of the demand that found no room the nodes that were down would have met.

    It goes by what was wanted and not by the queue, which outgrows an outage and outlasts it.
    """
    unmet, unmet_anyway = (
        math.fsum(
            max(at["wanted"] - _FULLEST * (at["owned"] - at["down"] * out), 0) for at in moments
        )
        for out in (1, 0)
    )
    return 1 - unmet_anyway / unmet if unmet else 0.0


def _lacking(scope: Scope, unit: Unit, pool: Row) -> str | None:
    """Returns the data without which a job that waits beside free nodes may mean something else."""
    if pool["eligible_coverage"] < 1 / 2:
        return "load when each job became eligible, as they may have been held"
    if pool[f"down_{unit.hours}"] is None:
        return f"load {how_to_get(scope, 'node_events')}, as nodes may have been down"
    if pool["allocated_share"] < _SAMPLE_LIKE:
        return "load everyone's jobs, as these may be a sample"
    return None
