"""A prediction's SHAP values in plain words, with the facts behind each."""

from collections.abc import Mapping
from typing import Any

from nodewise.domain.units import count, duration, size
from nodewise.risk.evidence import Array
from nodewise.risk.jobs.features import FEATURES, TOPICS
from nodewise.risk.jobs.history import SHARED_GROUPS

Facts = Mapping[str, Any]

# How to name a group's jobs, and the horizons to quote.
_RECORDS = {
    "user": ("by this user", (10, 300)),
    "same": ("by this user with the same request", (3, 50)),
    "name": ("by this user with a name like this", (10,)),
    "family": ("in the same array or family", (10,)),
    "shape": ("of this size and partition, by anyone,", (50,)),
    "partition": ("in this partition", (50,)),
    "cluster": ("on this cluster", (300,)),
}
# Log-odds smaller than this move a probability by about a point at most.
_SLIGHT = 0.05


def reasons(facts: Facts, contributions: Array) -> list[dict[str, Any]]:
    """Returns a row for each topic that moved the score, strongest first."""
    totals = dict.fromkeys(TOPICS, 0.0)
    for feature, value in zip(FEATURES.values(), contributions.tolist(), strict=True):
        topic = feature.topic
        if topic in _RECORDS and not facts[f"{topic}_seen"]:
            # A group without outcomes takes the rate of a wider one, which is then the reason.
            topic = "cluster" if topic in SHARED_GROUPS else "user"
        totals[topic] += value
    return [
        reason(_sentence(topic, facts), value, TOPICS[topic])
        for topic, value in sorted(totals.items(), key=lambda item: -abs(item[1]))
        if value
    ]


def reason(sentence: str, log_odds: float, topic: str) -> dict[str, Any]:
    """Returns a row of the reasons."""
    effect = "slight" if abs(log_odds) < _SLIGHT else "raises" if log_odds > 0 else "lowers"
    return {"reason": sentence, "effect": effect, "shap_score": float(log_odds), "topic": topic}


def stand_in_reason(baseline: str, facts: Facts, log_odds: float) -> dict[str, Any]:
    """Returns the one reason of a simple rule that answers in the model's place."""
    last = int(baseline.removeprefix("baseline_"))
    record = _record("user", facts, (last,)) if facts["user_seen"] else _record("cluster", facts)
    sentence = f"{record} That rate answers here, as the model has lately done no better."
    return reason(sentence, log_odds, TOPICS["user"])


def _sentence(topic: str, facts: Facts) -> str:
    if topic in _RECORDS:
        return _record(topic, facts)
    gap, limit, memory = facts["user_gap_s"], facts["time_limit_s"], facts["mem_bytes"]
    amounts = zip(("gpus", "cpus", "node_count"), ("GPU", "core", "node"), strict=True)
    asked = ", ".join(count(facts[key], noun) for key, noun in amounts if facts[key] is not None)
    endings = [
        f"last {what} ended {duration(facts[key])} before"
        for what, key in (("failure", "user_since_failure_s"), ("success", "user_since_success_s"))
        if facts[key] is not None
    ]
    return {
        "timing": f"The user's {', and their '.join(endings) or 'jobs have no outcomes yet'}.",
        "pace": "It is the user's first submission."
        if gap is None
        else f"The user's previous submission was {duration(gap)} before.",
        "open": f"The user has {count(facts['open_jobs'], 'unfinished job')} from the last day.",
        "size": f"It asks for {asked}.",
        "memory": f"It asks for {size(memory)} of RAM." if memory else "Its RAM is not recorded.",
        "limit": f"Its time limit is {duration(limit)}."
        if limit
        else "It has no known time limit.",
        "hour": f"It is submitted in the hour from {facts['hour']:02.0f}:00 UTC.",
    }[topic]


def _record(group: str, facts: Facts, horizons: tuple[int, ...] = ()) -> str:
    whose, usual = _RECORDS[group]
    if not (seen := facts[f"{group}_seen"]):
        return f"No job {whose} has completed or failed yet."
    shares = {min(seen, last): facts[f"{group}_failed_{last}"] for last in horizons or usual}
    (among, failed), *longer = shares.items()
    more = "".join(f", and {some} of the last {jobs}" for jobs, some in longer)
    if among == 1:
        return f"The only earlier job {whose} {'failed' if failed else 'completed'}."
    return f"{failed} of the last {among} jobs {whose} failed{more}."
