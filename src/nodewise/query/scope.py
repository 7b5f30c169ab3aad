"""The selected part of the data, as relations for an analysis to query."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, cast
from zoneinfo import ZoneInfo

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import ArgumentError, require_choice
from nodewise.domain.gpus import is_model
from nodewise.domain.jobs import JOBS, parse_gpu_mix
from nodewise.domain.result import Result
from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.domain.selection import BREAKDOWNS, Selection
from nodewise.domain.settings import Settings
from nodewise.domain.settings.prices import Tariff
from nodewise.domain.sql import is_in, literal, lookup, seconds
from nodewise.domain.times import Period, is_relative, parse_time, time_zone
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.facts import BEGIN, END
from nodewise.query.gpu_counters import with_gpu_counters
from nodewise.query.in_periods import in_periods
from nodewise.query.pricing import with_own_price
from nodewise.query.relation import Relation

# The column that holds each breakdown's groups in a result.
GROUP_COLUMNS = {
    "user": "user_name",
    "account": "account",
    "partition": "partition_name",
    "qos": "qos",
    "node": "node",
    "gpu-model": "gpu_model",
    "month": "month",
    "cluster": "cluster",
}
# A row for each of a job's nodes, or one with a null if it names none.
EACH_NODE = "unnest(CASE WHEN len(nodes) > 0 THEN nodes ELSE [CAST(NULL AS VARCHAR)] END)"
# A job that never ran has no hours, where another without an elapsed time has unknown ones.
_ELAPSED = f"""coalesce(elapsed_s, CASE WHEN started_at IS NULL
    AND ({is_in("state", states.WAITING)}
         OR (state = 'CANCELLED' AND submitted_at IS NOT NULL AND coalesce(len(nodes), 0) = 0))
    THEN 0 END)"""
_PASSED_ON = (*JOBS.types, "outcome", "label", "gpu_key", "begin_s", "end_s", "file_id")
# What splitting and pricing read of a job.
SLICED_BY = (
    "file_id", "cluster", "partition_name", "qos", "gpu_key", "nodes", "gpus", "cpus", "billing",
    "state", "submitted_at", "started_at", "elapsed_s", "begin_s", "end_s",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Scope:
    """An engine, a selection and the settings: all that an analysis is given.

    Attributes:
        source: A relation to select from in place of the table, with `file_id`.
        sees_site: Whether it selects from everyone's jobs, on the terms of `Engine.every_job`.
        conditions: What else a selected job meets, on the table's columns.
    """

    engine: Engine
    selection: Selection
    settings: Settings
    source: str | None = None
    sees_site: bool = False
    conditions: tuple[str, ...] = ()

    @property
    def zone(self) -> ZoneInfo:
        """The site's time zone."""
        return time_zone(self.settings.site.timezone)

    @cached_property
    def settings_key(self) -> str:
        """A text that differs whenever the settings do."""
        return self.settings.model_dump_json()

    @property
    def visible_jobs(self) -> str | None:
        """The condition on `user_name` and `account` that a viewer's rights add, if any."""
        return None if self.sees_site else self.engine.visible_jobs

    @property
    def is_about_people(self) -> bool:
        """Whether the selection is of users or accounts, which own no nodes."""
        return bool(self.selection.user or self.selection.account)

    def select(self, selection: Selection) -> "Scope":
        """Returns another selection of the same snapshot."""
        return Scope(self.engine, selection, self.settings)

    def site_wide(self, selection: Selection) -> "Scope":
        """Returns a selection of everyone's jobs, under the terms of `Engine.every_job`."""
        return Scope(self.engine, selection, self.settings, sees_site=True)

    def where(self, condition: str) -> "Scope":
        """Returns this scope with fewer jobs. No stored summary serves it."""
        return replace(self, conditions=(*self.conditions, condition))

    def with_jobs_at_hand(self) -> "Scope":
        """Returns this scope over a copy of its users' or accounts' jobs, for many queries."""
        own = " AND ".join(is_in(*each) for each in self.filters.items() if each[0] != "gpu_key")
        query = f"SELECT *, CAST(0 AS BIGINT) AS file_id FROM jobs WHERE {own}"
        return replace(self, source=self.engine.keep(query))

    def refine(self, **changes: Any) -> "Scope":
        """Returns this scope with some fields of its selection replaced."""
        return self.select(Selection(**(vars(self.selection) | changes)))

    def time(self, value: date | str) -> datetime:
        """Returns the instant that a user's time names, in UTC."""
        return parse_time(value, self.zone, self.data_end if is_relative(value) else None)

    @cached_property
    def window(self) -> tuple[datetime | None, datetime | None]:
        """The selection's start and end, or None for an open side."""
        bounds = (self.selection.since, self.selection.until)
        since, until = (None if bound is None else self.time(bound) for bound in bounds)
        if since and until and since >= until:
            raise ArgumentError(
                "The window is empty: --since must be earlier than --until, which is not included. "
                "For one month, use --month."
            )
        return since, until

    @cached_property
    def data_end(self) -> datetime | None:
        """The latest moment in the selected clusters' jobs and events."""
        wanted = self.selection.cluster
        ends = [row for row in facts.ends(self.engine) if not wanted or row["cluster"] in wanted]
        return max((end["moment"] for end in ends if end["moment"]), default=None)

    @property
    def now(self) -> datetime | None:
        """The end of the data, or of the window if that is earlier. Never the wall clock."""
        until = self.window[1]
        return min(self.data_end, until) if self.data_end and until else self.data_end

    @property
    def in_cluster(self) -> str:
        """A condition on a `cluster` column."""
        return is_in("cluster", self.selection.cluster) if self.selection.cluster else "TRUE"

    @cached_property
    def clusters(self) -> list[str]:
        """The selected clusters that have any data."""
        return sorted({row["cluster"] for row in self._holdings})

    @cached_property
    def gpu_keys(self) -> dict[str, dict[str, float]]:
        """For each `gpu_key`, the share of its GPUs that each model has."""
        keys = {row["gpu_key"] for row in self._holdings}
        mixes = {key: parse_gpu_mix(key) for key in sorted(filter(None, keys))}
        return {
            key: {model: gpus / sum(mix.values()) for model, gpus in mix.items()}
            for key, mix in mixes.items()
        }

    @cached_property
    def jobs(self) -> str:
        """A relation with one row for each selected attempt.

        An attempt is selected if it ran in the window or, having never started, waited in it.
        Beside the table's columns it has `outcome`; `label`, what the job model predicts;
        `gpu_key`, its GPU model or mix, from the inventory if need be; `begin_s` and `end_s`; and
        `hours`, `gpu_hours`, `core_hours` and `cost`, each cut to the selection and null if
        unknown. `cost` prices the GPUs, or the cores of a job without GPUs. `own_price` and
        `price_assumed` are those of `with_own_price`.
        """
        return self._costed(
            self._timed, _PASSED_ON, "gpu_key", [*self._node_share, *self._model_share]
        )

    @property
    def has_mixed_models(self) -> bool:
        """Whether any job holds GPUs of several models."""
        return any(mix != {key: 1} for key, mix in self.gpu_keys.items())

    @property
    def filters(self) -> dict[str, Collection[str]]:
        """The values that the selection allows in each column of `jobs` that it names."""
        chosen: dict[str, Collection[str]] = {
            GROUP_COLUMNS[field]: names
            for field in ("cluster", "user", "account", "partition")
            if (names := getattr(self.selection, field))
        }
        return chosen | ({"gpu_key": self._selected_parts} if self.selection.gpu_model else {})

    @property
    def has_jobs(self) -> bool:
        """Whether any attempt is selected."""
        return bool(
            facts.remembered(self.engine, f"SELECT 1 AS found FROM {self._timed} j LIMIT 1")
        )

    @property
    def ends_in_time(self) -> str:
        """A condition that a job did not end after the window. If it did, it ends in the next."""
        until = self.window[1]
        return f"coalesce(ended_at <= {literal(until)}, TRUE)" if until else "TRUE"

    def holds(self, moment: str) -> str:
        """Returns a condition that a timestamp is known and inside the window."""
        bounds = zip((">=", "<"), self.window, strict=True)
        tests = [f"{moment} {sign} {literal(bound)}" for sign, bound in bounds if bound]
        return " AND ".join([f"{moment} IS NOT NULL", *tests])

    def slices(self, by: str | Period) -> str:
        """Returns `jobs` with a column `grp`, and a job's hours split among its groups.

        `by` is one of `BREAKDOWNS`, or `day` or `week`. After a comma may come a second, whose
        groups are in `subgrp`. An unknown group is null. `is_last` is false in a period that the
        job's selected part outlasts. By node, `parts` says among how many the job is split.
        """
        return self._sliced(by, self._timed, _PASSED_ON)

    def slices_of(self, by: str, jobs: str, whole: Sequence[str], growing: Sequence[str]) -> str:
        """Is `slices` for some of `jobs`, with only `SLICED_BY`, `hours` and other named columns.

        The `growing` ones are split as the hours are, and each slice has the `whole` ones.
        """
        unsplit = {name: f"unsplit_{name}" for name in ("hours", *growing)}
        kept = list(dict.fromkeys([*SLICED_BY, *whole]))
        cut = {**unsplit, **dict(zip(self._in_window, ("from_s", "to_s"), strict=True))}
        named = ", ".join([*kept, *(f"{sql} AS {name}" for sql, name in cut.items())])
        sliced = self._sliced(by, f"(SELECT {named} FROM {jobs} j)", [*kept, *unsplit.values()])
        share = "coalesce(hours / nullif(unsplit_hours, 0), 1)"
        parts = {name: f"{unsplit[name]} * {share}" for name in growing}
        return str(Relation.of("sliced", sliced).adding("scaled", **parts))

    def _sliced(self, by: str, rows: str, kept: Sequence[str]) -> str:
        names = [
            require_choice("breakdown", it, (*BREAKDOWNS, "week", "day")) for it in by.split(",")
        ]
        nodes, models = self._node_share, self._model_share
        priced_by, added, columns = "gpu_key", [], dict(GROUP_COLUMNS)
        if "node" in names:
            chosen = is_in("on_node", self.selection.node) if self.selection.node else "TRUE"
            each = Relation.of("selected", rows).adding(
                "on_each_node", parts="greatest(len(nodes), 1)", on_node=EACH_NODE
            )
            rows, nodes = str(each.where("on_selected_nodes", chosen)), ["1 / parts"]
            added, columns["node"] = ["on_node", "parts"], "on_node"
        if "gpu-model" in names:
            parts = self.engine.constant(self._model_parts())
            rows = f"(SELECT * FROM {rows} j LEFT JOIN {parts} p ON j.gpu_key = p.part_of)"
            priced_by, models = "of_model", ["coalesce(part, 1)"]
            added, columns["gpu-model"] = [*added, "of_model", "part"], "of_model"
        period = next((name for name in names if name in ("month", "week", "day")), None)
        if period:
            passed = ", ".join([*kept, *added])
            rows = in_periods(self.engine, rows, passed, cast("Period", period), self.zone)
            columns[period] = "period"
        groups = [*(columns[name] for name in names), "CAST(NULL AS VARCHAR)"]
        extra = [f"{groups[0]} AS grp", f"{groups[1]} AS subgrp", *["parts"] * ("node" in names)]
        extra.append("is_last" if period else "TRUE AS is_last")
        return self._costed(rows, [*kept, *extra], priced_by, [*nodes, *models], bool(period))

    def gpu_price(self, key: str) -> str:
        """Returns SQL for the listed price of a GPU-hour on a selected model or `gpu_key`."""
        prices = self.settings.prices
        price = {name: prices.for_gpus(mix) for name, mix in self._priced_mixes.items()}
        usual = prices.for_gpu(None)
        unusual = {name: value for name, value in price.items() if abs(value - usual) > 1e-12}
        return lookup(key, unusual, literal(usual))

    def hourly_prices(self, key: str = "gpu_key") -> dict[str, str]:
        """Returns SQL for the `gpu_price` and `core_price` of rows that have `own_price`."""
        listed = {"gpu": self.gpu_price(key), "core": literal(self.settings.prices.for_core())}
        return {f"{unit}_price": f"coalesce(own_price, {sql})" for unit, sql in listed.items()}

    def prices_now(self, model: str | None, **where: str | None) -> tuple[float, float]:
        """Returns the price of an hour on a GPU and on a core, for work to come in some places."""
        tariff, factor = self.tariff_now(**where)
        return factor * tariff.for_gpu(model), factor * tariff.for_core()

    def tariff_now(self, **where: str | None) -> tuple[Tariff, float]:
        """Returns the prices in some places at the end of the data, and the factor on them."""
        today = (self.now or datetime.now(UTC)).astimezone(self.zone).date()
        return self.settings.prices.in_force(today, **where)

    def priced(self, rows: str, key: str) -> str:
        """Returns rows as `with_own_price` does, at the site's prices."""
        prices = self.settings.prices
        return with_own_price(self.engine, prices, self.zone, self._priced_mixes, rows, key)

    @cached_property
    def nodes(self) -> str:
        """A relation with the inventory's nodes in the selected clusters, partitions and models."""
        chosen, conditions = self.selection, [self.in_cluster]
        if since := self.window[0]:
            conditions.append(f"(retired_at IS NULL OR retired_at > {literal(since)})")
        if chosen.node:
            conditions.append(is_in("node", chosen.node))
        if chosen.partition:
            conditions.append(_holds_any("partitions", chosen.partition))
        if chosen.gpu_model:
            conditions.append(is_in("gpu_model", self._selected_parts))
        return f"(SELECT * FROM nodes WHERE {' AND '.join(conditions)})"

    def stamp(self, result: Result) -> Result:
        """Returns `result` with its currency, zone and window, and labelled if simulated."""
        return replace(
            result,
            currency=self.settings.prices.currency,
            timezone=self.zone.key,
            since=self.window[0],
            until=self.window[1],
            simulated=any(name.startswith(SIMULATED_CLUSTER) for name in self.clusters),
        )

    @property
    def _holdings(self) -> list[dict[str, Any]]:
        wanted = self.selection.cluster
        return [
            row for row in facts.holdings(self.engine) if not wanted or row["cluster"] in wanted
        ]

    @cached_property
    def _selected_parts(self) -> dict[str, dict[str, float]]:
        wanted = self.selection.gpu_model
        kept = {
            key: {
                model: part
                for model, part in mix.items()
                if not wanted or any(is_model(model, name) for name in wanted)
            }
            for key, mix in self.gpu_keys.items()
        }
        return {key: mix for key, mix in kept.items() if mix}

    @property
    def _priced_mixes(self) -> dict[str, dict[str, float]]:
        mixes = self._selected_parts
        return mixes | {model: {model: 1} for mix in mixes.values() for model in mix}

    @property
    def _model_share(self) -> list[str]:
        if not self.selection.gpu_model:
            return []
        shares = {key: sum(mix.values()) for key, mix in self._selected_parts.items()}
        return [lookup("gpu_key", shares)]

    @property
    def _node_share(self) -> list[str]:
        if not self.selection.node:
            return []
        chosen = ", ".join(literal(node) for node in self.selection.node)
        return [f"len(array_intersect(nodes, [{chosen}])) / nullif(len(nodes), 0)"]

    def _model_parts(self) -> pa.Table:
        rows = [
            {"part_of": key, "of_model": model, "part": part}
            for key, mix in self._selected_parts.items()
            for model, part in mix.items()
        ]
        columns = [("part_of", pa.string()), ("of_model", pa.string()), ("part", pa.float64())]
        return pa.Table.from_pylist(rows, pa.schema(columns))

    @cached_property
    def _timed(self) -> str:
        """The selected attempts, with `from_s` and `to_s` for the part in the window."""
        since, until = self.window
        conditions = [is_in(column, names) for column, names in self.filters.items()]
        conditions += self.conditions
        if since or until:
            conditions.append(facts.submitted_between(self.engine, since, until))
        if self.selection.node:
            conditions.append(_holds_any("nodes", self.selection.node))
        if since:
            conditions.append(f"({END} > {literal(since)} OR {BEGIN} >= {literal(since)})")
        if until:
            conditions.append(f"{BEGIN} < {literal(until)}")
        from_s, to_s = self._in_window
        return str(
            self._with_gpu_key()
            .where("selected", " AND ".join(conditions) or "TRUE")
            .adding(
                "timed",
                outcome=states.OUTCOME_SQL,
                label=states.LABEL_SQL,
                begin_s=seconds(BEGIN),
                end_s=seconds(END),
            )
            .adding("in_window", from_s=from_s, to_s=to_s)
        )

    @property
    def _in_window(self) -> tuple[str, str]:
        """SQL for where a job's selected part begins and ends."""
        since, until = self.window
        return (
            f"greatest(begin_s, {literal(since.timestamp())})" if since else "begin_s",
            f"least(end_s, {literal(until.timestamp())})" if until else "end_s",
        )

    def _with_gpu_key(self) -> Relation:
        table = self.engine.every_job if self.sees_site else "jobs"
        stored = self.source or f"(SELECT *, CAST(0 AS BIGINT) AS file_id FROM {table})"
        jobs = Relation.of("believed", with_gpu_counters(self.engine, stored, "file_id"))
        if not facts.can_infer_models(self.engine):
            return jobs.adding("keyed", gpu_key="coalesce(gpus_by_model, gpu_model)")
        # Its first and last nodes stand for all of them, which avoids a row for each. Any other
        # job has a null key, which costs a join next to nothing.
        first, last = (
            f"CASE WHEN j.gpu_model IS NULL AND coalesce(j.gpus, 1) > 0 THEN j.nodes[{place}] END"
            for place in ("1", "len(j.nodes)")
        )
        nodes = facts.inventory(self.engine)
        return jobs.then(
            "keyed",
            f"""SELECT j.*, coalesce(j.gpus_by_model, j.gpu_model,
                CASE WHEN a.gpu_model = z.gpu_model THEN a.gpu_model END) AS gpu_key
            FROM believed j
            LEFT JOIN {nodes} a ON a.cluster = j.cluster AND a.node = {first}
            LEFT JOIN {nodes} z ON z.cluster = j.cluster AND z.node = {last}""",
        )

    def _costed(
        self,
        timed: str,
        kept: Sequence[str],
        priced_by: str,
        shares: list[str],
        is_cut: bool = False,
    ) -> str:
        """Adds hours and cost. A factor that is always 1 is left out, with the columns it reads."""
        if is_cut or any(self.window):
            shares = ["coalesce((to_s - from_s) / nullif(end_s - begin_s, 0), 1)", *shares]
        elapsed = _ELAPSED if facts.any_job(self.engine, "untimed") else "elapsed_s"
        hours = " * ".join([f"{elapsed} / 3600", *shares])
        columns = ", ".join([*kept, "own_price", "price_assumed"])
        on_gpus, on_cores = self.hourly_prices(priced_by).values()
        return str(
            Relation.of("split", self.priced(timed, priced_by))
            .adding("cut", hours=hours)
            .then(
                "costed",
                f"""SELECT {columns}, hours, gpus * hours AS gpu_hours, cpus * hours AS core_hours,
                    hours * CASE WHEN gpus > 0 THEN gpus * {on_gpus} ELSE cpus * {on_cores} END
                        AS cost
                FROM cut""",
            )
        )


def group_columns(by: str) -> list[str]:
    """Returns the columns of a result that hold a breakdown by one key, or by two."""
    return [GROUP_COLUMNS[name] for name in by.split(",")]


def is_by_people(by: str) -> bool:
    """Returns whether either key of a breakdown is users or accounts."""
    return not {"user", "account"}.isdisjoint(by.split(","))


def _holds_any(column: str, names: tuple[str, ...]) -> str:
    return f"({' OR '.join(f'array_contains({column}, {literal(name)})' for name in names)})"
