"""What a selection comes to in the data at hand: its window, clusters, nodes and prices."""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Self
from zoneinfo import ZoneInfo

from nodewise.domain.errors import ArgumentError
from nodewise.domain.gpus import is_model
from nodewise.domain.jobs import parse_gpu_mix
from nodewise.domain.result import Result
from nodewise.domain.schemas import SIMULATED_CLUSTER
from nodewise.domain.selection import Selection
from nodewise.domain.settings import Settings
from nodewise.domain.settings.prices import Tariff
from nodewise.domain.sql import is_in, literal, lookup
from nodewise.domain.times import is_relative, parse_time, time_zone
from nodewise.query import facts
from nodewise.query.engine import Engine
from nodewise.query.pricing import with_own_price


@dataclass(frozen=True, eq=False)
class Selected:
    """An engine, a selection and the settings.

    Attributes:
        sees_site: Whether it selects from everyone's jobs, on the terms of `Engine.every_job`.
        is_brief: Whether only a terminal's brief view will be shown, so that an answer may leave
            out the figures and tables which that view does not print.
    """

    engine: Engine
    selection: Selection
    settings: Settings
    sees_site: bool = field(default=False, kw_only=True)
    is_brief: bool = field(default=False, kw_only=True)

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

    def select(self, selection: Selection) -> Self:
        """Returns another selection of the same snapshot."""
        return type(self)(self.engine, selection, self.settings)

    def site_wide(self, selection: Selection) -> Self:
        """Returns a selection of everyone's jobs, under the terms of `Engine.every_job`."""
        return type(self)(self.engine, selection, self.settings, sees_site=True)

    def refine(self, **changes: Any) -> Self:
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

    @property
    def has_mixed_models(self) -> bool:
        """Whether any job holds GPUs of several models."""
        return any(mix != {key: 1} for key, mix in self.gpu_keys.items())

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
            conditions.append(holds_any("partitions", chosen.partition))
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


def holds_any(column: str, names: tuple[str, ...]) -> str:
    """Returns a condition that a list holds one of some names."""
    return f"({' OR '.join(f'array_contains({column}, {literal(name)})' for name in names)})"
