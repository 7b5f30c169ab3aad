"""Today's advice for each recurring kind of job."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nodewise.analyses.advice.changes import RAISE_BY, Change, changed, raised, request_in
from nodewise.analyses.advice.history import KIND, job_kinds, latest, record_key
from nodewise.analyses.advice.margins import todays_levels
from nodewise.analyses.advice.rules import CALIBRATED, STARTING_LEVEL, Rules
from nodewise.analyses.caveats import has_any
from nodewise.analyses.recurring import SCRIPT
from nodewise.analyses.requests.offer import Offer, offer_of
from nodewise.analyses.requests.stored import stored_rows
from nodewise.domain.result import Row
from nodewise.domain.selection import Selection
from nodewise.domain.sql import literal
from nodewise.query.memo import Memo
from nodewise.query.scope import Scope
from nodewise.query.summaries import code_digest, stored_whole

# One timeout may be a hang. This many among the latest runs mean that the request is too small.
_STOPS_TO_RAISE = 2
_FEW = 5
_KINDS_WORTH_STORING = 500


@dataclass(frozen=True)
class Current:
    """The advice as it stands at the end of the selection.

    Attributes:
        kinds: A relation with each kind's latest request, its record and its `advised_` amounts.
        known_kinds: The same, also for any other kinds whose advice was worked out.
        levels: The level of caution for each calibrated resource; None where advice is withheld.
        rules: The rules that were applied.
        site: The clusters' jobs.
    """

    kinds: str
    known_kinds: str
    levels: dict[str, int | None]
    rules: Rules
    site: Scope

    def change(self, kind: Row, only: Collection[str] | None = None) -> Change:
        """Returns the advice for a row of `kinds` as far as it fits, on the resources `only`."""
        offer, before = offer_of(self.site, kind["cluster"]), request_in(kind)
        limits = {
            key: kind[f"asked_{key}"]
            for key, stops in (("mem", "recent_memory_kills"), ("time", "recent_timeouts"))
            if kind["runs"] >= self.rules.settings.min_runs
            and kind[stops] >= _STOPS_TO_RAISE
            and (kind[f"most_{key}"] or 0) * RAISE_BY > (kind[f"asked_{key}"] or math.inf)
        }
        if limits and only is None:
            return raised(offer, before, limits, kind)
        return changed(offer, before, self._cuts(offer, kind), kind, only)

    def changes(self, kinds: list[Row]) -> list[Change]:
        """Returns the `change` of each. Those of a large site are stored."""
        engine = self.site.engine
        if len(kinds) < _KINDS_WORTH_STORING:
            return list(map(self.change, kinds))
        offers = [stored_rows(engine, cluster) for cluster in self.site.clusters]
        code = code_digest("analyses/advice/*.py", "analyses/requests/*.py")
        key = repr((kinds, offers, self.rules.targets, self.rules.settings, code))

        def compute() -> pa.Table:
            return pa.table({"json": [json.dumps(vars(self.change(kind))) for kind in kinds]})

        stored = stored_whole(engine, "advice-changes", key, compute)
        return [Change(**json.loads(text)) for text in stored["json"].to_pylist()]

    def _cuts(self, offer: Offer, kind: Row) -> dict[str, dict[str, Any]]:
        cuts: dict[str, dict[str, Any]] = {}
        if kind["advised_mem"]:
            cuts["mem"] = {"mem_per_node_bytes": kind["advised_mem"]}
        if kind["advised_time"]:
            cuts["time"] = {"time_limit_s": kind["advised_time"]}
        if kind["advised_cores"]:
            tasks = int(kind["most_tasks"])
            cuts["cores"] = {"tasks": tasks, "cpus_per_task": int(kind["advised_cores"] / tasks)}
        # Only the nodes' features tell whether a job's constraint would bar it from other GPUs.
        is_tied = kind["features"] and any(
            make.features is None for make in offer.nodes if make.gpu_model == kind["advised_model"]
        )
        for target in () if is_tied else self.rules.targets:
            if (target.cluster, target.model) == (kind["cluster"], kind["advised_model"]):
                own = kind["partition_name"]
                partitions = (own,) if own in target.partitions else target.partitions
                cuts["vram"] = {"gpu_model": target.model, "partitions": partitions}
        return cuts

    def reason(self, kind: Row, change: Change) -> str:
        """Returns, in a few words, why a row of `kinds` has the lines that it has."""
        settings = self.rules.settings
        if kind["recent_memory_kills"]:
            return "recent memory kill"
        if kind["recent_timeouts"]:
            return "recent timeout"
        if change.lines:
            return "asks for more than it uses"
        if change.obstacle:
            return "its request no longer fits the cluster"
        if not any(kind[key] for key in ("asked_time", "most_mem", "most_cores", "most_vram")):
            return "no time limit or use is recorded"
        if kind["measured_time"] < settings.min_runs:
            return "too few completed runs"
        if kind["unfinished"] > settings.max_unfinished_share * kind["runs"]:
            return "too many jobs unfinished"
        if kind["hosts"] > 1 and kind["measured_mem"] < settings.min_runs:
            return "its use of each node is unknown"
        return "nothing can safely be cut"


def current(scope: Scope, jobs: str | None = None) -> Current:
    """Returns the advice for the kinds that the selection, or the relation `jobs`, has jobs of.

    A kind's record is all its runs up to the end of the window, and the margins are the whole
    cluster's, so that narrowing the selection never changes the advice.
    """
    site = site_of(scope)
    rules = Rules(site)
    named = f"(SELECT cluster, user_name, {SCRIPT} AS script FROM {jobs} j)"
    seen = named if jobs else job_kinds(scope)
    own = scope.engine.keep(f"SELECT DISTINCT {KIND} FROM {seen} j WHERE user_name IS NOT NULL")
    records = _records(site, own)

    def selected(kinds: str) -> str:
        return f"""(SELECT k.* FROM {kinds} k JOIN {own} o ON k.cluster = o.cluster
            AND k.user_name = o.user_name AND k.script = o.script)"""

    levels: dict[str, int | None] = dict.fromkeys(CALIBRATED, STARTING_LEVEL)
    may_be_cut = f"{rules.settled} AND measured_time >= {rules.settings.min_runs}"
    if has_any(scope, selected(records), may_be_cut):
        levels = todays_levels(site, rules)
    chosen = {resource: f"CAST({literal(level)} AS INTEGER)" for resource, level in levels.items()}
    kinds = scope.engine.keep(f"SELECT * FROM {rules.applied(records, chosen)} k")
    return Current(selected(kinds), kinds, levels, rules, site)


def site_of(scope: Scope) -> Scope:
    """Returns the selected clusters' jobs up to the end of the window."""
    return scope.select(Selection(cluster=scope.selection.cluster, until=scope.window[1]))


def _records(site: Scope, own: str) -> str:
    """Returns the `latest` record of at least the `own` kinds, from all of the site's runs."""
    engine, key = site.engine, repr((site.selection, record_key(site)))
    # Each holds a row for every kind of job.
    latest_few = engine.once("records of kinds", lambda: Memo(most=2))
    users = engine.value(f"SELECT count(DISTINCT user_name) FROM {own} o")
    if users <= _FEW and key not in latest_few:
        return latest(site, own)

    def of_every_kind() -> pa.Table:
        return engine.table(f"SELECT * FROM {latest(site)} k")

    held = latest_few.get(key, lambda: stored_whole(engine, "kind-records", key, of_every_kind))
    return engine.provide(held)
