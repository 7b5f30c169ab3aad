"""The model's inputs at submission. Training, backtests and serving all get them here."""

from collections.abc import Collection
from dataclasses import dataclass

from nodewise.domain.engine import Engine
from nodewise.domain.progress import Progress, silent
from nodewise.risk.jobs import history
from nodewise.risk.jobs.history import DAY_S, GROUPS

# Before any outcome is known, one job in five is taken to fail.
_FIRST_GUESS = 0.2


@dataclass(frozen=True)
class Feature:
    """One input.

    Attributes:
        sql: Its value, from a job's request and history.
        topic: What it tells about. Explanations add up the features of a topic.
        is_rate: It is the log-odds of a failure rate, so more of it never lowers the risk.
    """

    sql: str
    topic: str
    is_rate: bool = False


def _shrunk(failed: str, jobs: str, prior: str, strength: float = 1) -> str:
    return f"((coalesce({failed}, 0) + {strength} * {prior}) / (coalesce({jobs}, 0) + {strength}))"


def _among(group: str, last: int) -> str:
    return f"least(coalesce({group}_seen, 0), {last})"


def _rate(group: str, last: int, prior: str, strength: float = 1) -> str:
    return _shrunk(f"{group}_failed_{last}", _among(group, last), prior, strength)


def _odds(rate: str, topic: str) -> Feature:
    return Feature(f"ln(({rate} + 0.002) / (1.002 - {rate}))", topic, is_rate=True)


_CLUSTER = _rate("cluster", 300, f"CAST({_FIRST_GUESS} AS DOUBLE)", 10)
# One user's burst can take the cluster's rate to either end, which says little about the others.
_ANYONE = f"(({_CLUSTER} + {_FIRST_GUESS}) / 2)"
# Columns that many features build on.
_PRIORS = {
    "cluster_prior": _CLUSTER,
    "anyone": _ANYONE,
    "user_prior": _rate("user", 50, _ANYONE),
}


def _of_group(group: str, topic: str, prior: str) -> dict[str, Feature]:
    rates = {
        f"{group}_rate_{last}": _odds(_rate(group, last, prior), topic)
        for last in GROUPS[group].horizons
    }
    if GROUPS[group].shared_by:
        return rates
    return rates | {f"{group}_jobs": Feature(_among(group, 300), topic)}


def _timing(group: str, topic: str, prior: str) -> dict[str, Feature]:
    recent, completed, failed, other = (
        f"{group}_recent{part}" for part in ("", "_completed", "_failed", "_other")
    )
    spread = _shrunk(f"{group}_failed_weight / 1000", f"{group}_weight / 1000", prior)
    return {
        f"{group}_rate_spread": _odds(spread, topic),
        f"{group}_rate_recent": _odds(_shrunk(failed, f"{failed} + {completed}", prior), topic),
        f"{group}_since_failure_s": Feature(f"submit_s - {group}_failure_s", "timing"),
        f"{group}_since_success_s": Feature(f"submit_s - {group}_success_s", "timing"),
        f"{group}_last_run_s": Feature(f"{group}_run_s", "timing"),
        f"{group}_gap_s": Feature(f"{group}_gap_s", "pace"),
        f"{group}_span_s": Feature(f"{group}_span_s", "pace"),
        f"{group}_previous": Feature(
            f"CASE {group}_previous WHEN 0 THEN 0 WHEN 3 THEN 1 WHEN 2 THEN 2 WHEN 1 THEN 3 END",
            topic,
        ),
        f"{group}_recent_open": Feature(f"{recent} - {completed} - {failed} - {other}", "open"),
        f"{group}_recent_cancelled": Feature(other, topic),
    }


FEATURES: dict[str, Feature] = {
    **_of_group("user", "user", "anyone"),
    **_timing("user", "user", "anyone"),
    **_of_group("same", "same", "user_prior"),
    **_timing("same", "same", "user_prior"),
    **_of_group("name", "name", "user_prior"),
    **_of_group("family", "family", "user_prior"),
    **_of_group("shape", "shape", "anyone"),
    **_of_group("partition", "partition", "anyone"),
    **_of_group("cluster", "cluster", "anyone"),
    "burst": Feature("burst", "pace"),
    "open_jobs": Feature("open_jobs", "open"),
    "open_age_s": Feature("open_age_s", "open"),
    "gpus": Feature("gpus", "size"),
    "cpus": Feature("cpus", "size"),
    "node_count": Feature("node_count", "size"),
    "in_family": Feature("CASE WHEN family_id <> job_id THEN 1 ELSE 0 END", "family"),
    "mem_bytes": Feature("mem_bytes", "memory"),
    "time_limit_s": Feature("time_limit_s", "limit"),
    "limit_over_last_run": Feature("time_limit_s / (same_run_s + 1)", "limit"),
    "hour": Feature(f"floor((submit_s % {DAY_S}) / 3600)", "hour"),
}

# The rules that the model must beat. A user without history gets the cluster's rate.
BASELINES = {
    f"baseline_{last}": f"coalesce(user_failed_{last} / nullif({_among('user', last)}, 0), "
    "cluster_prior)"
    for last in GROUPS["user"].horizons
}


def baseline_name(column: str) -> str:
    """Returns a baseline in words."""
    last = column.removeprefix("baseline_")
    return "user's last job failed" if last == "1" else f"user's rate, last {last}"


def with_history(
    engine: Engine,
    jobs: str,
    wanted: str = "TRUE",
    progress: Progress = silent,
    groups: Collection[str] | None = None,
) -> str:
    """Returns a relation with the wanted jobs and all that `FEATURES` and `BASELINES` read.

    Args:
        engine: Computes it.
        jobs: A relation from `history.numbered`. All of it is history.
        wanted: A condition on the jobs to answer for.
        progress: Told of each step.
        groups: Only the outcomes of these groups, for a caller that needs just their rates.
    """
    queries = [history.outcomes_before(jobs, name, wanted) for name in groups or GROUPS]
    if groups is None:
        queries += [history.submissions_before(jobs, name, wanted) for name in ("user", "same")]
        queries.append(history.unfinished_before(jobs, wanted))
    joins = ""
    for done, query in enumerate(queries):
        progress("Working out what was known at each submission", done / len(queries))
        joins += f" LEFT JOIN {engine.keep(query)} USING (n)"
    priors = ", ".join(f"{sql} AS {name}" for name, sql in _PRIORS.items())
    return f"(SELECT *, {priors} FROM (SELECT * FROM {jobs} j WHERE {wanted}) j {joins})"


def input_columns(names: Collection[str] = (*FEATURES, *BASELINES)) -> str:
    """Returns a select list with these features and baselines, over `with_history`."""
    sql = {name: feature.sql for name, feature in FEATURES.items()} | BASELINES
    return ", ".join(f"CAST({sql[name]} AS FLOAT) AS {name}" for name in names)


TOPICS = {
    "user": "the user's record",
    "same": "the user's jobs with this request",
    "name": "jobs with this name",
    "family": "sibling jobs",
    "shape": "anyone's jobs of this shape",
    "partition": "the partition's record",
    "cluster": "the cluster's record",
    "timing": "how recently jobs ended",
    "pace": "the pace of submissions",
    "open": "unfinished jobs",
    "size": "GPUs, cores and nodes",
    "memory": "RAM asked for",
    "limit": "the time limit",
    "hour": "the time of day",
}
