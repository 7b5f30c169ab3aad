"""A model sums jobs into small groups, and its measures say what follows from those sums."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodewise.domain import states
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal
from nodewise.marts.summary import Summary
from nodewise.query.scope import GROUP_COLUMNS, SLICED_BY, Scope
from nodewise.query.summaries import shared

_PART = re.compile(r"\bpart_\d+\b")
_SHARED_KEYS = ("cluster", "partition_name", "gpu_key", "own_price")
_PEOPLE = ("user_name", "account", "qos")
_GROUPS = ("grp", "subgrp")
_OF_A_SLICE = ("hours", "gpu_hours", "core_hours", "own_price")
_PERIODS = ("month", "week", "day")
_SPLITS = (*_PERIODS, "node", "gpu-model")
# Adds a column to some rows, given the model's groups, which have the same keys.
Join = Callable[[Scope, str, str], str]


@dataclass(frozen=True)
class Measure:
    """A figure's one definition: SQL over a model's groups, and its meaning for the manual."""

    name: str
    sql: str
    meaning: str


# Every measure by name. The modules of `marts` fill it as they are imported.
MEASURES: dict[str, Measure] = {}


def of_one_row(aggregate: str) -> str:
    """Returns SQL for what sums and counts come to over a single row. A count of none is null."""
    return re.sub(r"\b(sum|count|bool_or)\(", "(", aggregate.replace("count(*)", "1"))


class Model:
    """Some columns of each job, the keys that jobs are grouped by, and the measures over them.

    `count`, `sum`, `mean` and `part` take SQL over a job, note what must be added up for it, and
    return SQL over the groups. Their `among` is a condition on a group: on its keys, its cluster,
    partition and `gpu_key`, or on these:

    - `counted`: the one group in which a job counts once, though its hours may be in several;
    - `outcome` and `ended`, if `state` is a key: the job ended in the window, and in this period.

    A group also has `gpu_price` and `core_price`, and the factors `kwh_price` and `kwh_carbon_kg`,
    so that a summary depends on the prices only where a site has rates.
    """

    def __init__(
        self,
        name: str,
        rows: Callable[[Scope, str], object],
        keys: Sequence[str] = (),
        *,
        fine_keys: Sequence[str] = (),
        salts: Callable[[Scope], Mapping[int, str]] = lambda _: {},
        joins: Mapping[str, Join] | None = None,
    ) -> None:
        """`rows` adds columns to a relation like `scope.jobs`, or drops jobs from it.

        `fine_keys` are left out where users are: of groups that are split by more than months.
        `salts` are those of `Summary`. Each of `joins` adds the column of its name to the groups,
        if a measure reads that.
        """
        self._fine_keys, self._salts, self._joins = fine_keys, salts, joins or {}
        self._name, self._rows, self._keys = name, rows, tuple(keys)
        self._parts: dict[str, str] = {}
        self.measures: dict[str, Measure] = {}

    def define(self, name: str, sql: str, meaning: str = "") -> str:
        """Names a measure, and returns its SQL. One without a meaning is not in the manual."""
        assert name not in MEASURES, f"{name} is defined twice."
        MEASURES[name] = self.measures[name] = Measure(name, sql, meaning)
        return f"({sql})"

    def define_ratio(self, name: str, part: str, whole: str) -> str:
        """Names one measure over another."""
        sql = f"({self.measures[part].sql}) / nullif({self.measures[whole].sql}, 0)"
        return self.define(name, sql, f"`{part}` over `{whole}`")

    def adopt(self, other: "Model", names: Iterable[str]) -> None:
        """Takes over measures of a model whose keys this one has too, to give them by its own."""
        aggregates = {column: aggregate for aggregate, column in other._parts.items()}
        for measure in (other.measures[name] for name in names):
            sql = _PART.sub(lambda column: self.part(aggregates[column[0]]), measure.sql)
            self.measures[measure.name] = replace(measure, sql=sql)

    def part(self, aggregate: str) -> str:
        """Returns the column that holds an aggregate of each group's jobs."""
        return self._parts.setdefault(aggregate, f"part_{len(self._parts)}")

    def count(self, test: str = "", among: str = "counted") -> str:
        """Returns SQL for the number of jobs that pass a test."""
        part = self.part(f"count(CASE WHEN {test} THEN 1 END)" if test else "count(*)")
        return f"CAST(coalesce(sum(CASE WHEN {among} THEN {part} END), 0) AS BIGINT)"

    def sum(self, value: str, among: str = "") -> str:
        """Returns SQL for a sum, null if no job has the value.

        Hours, and what grows with them, are cut to each group. Any other value needs `counted`.
        """
        part = self.part(f"sum({value})")
        return f"sum(CASE WHEN {among} THEN {part} END)" if among else f"sum({part})"

    def mean(self, value: str, weight: str = "1", among: str = "") -> str:
        """Returns SQL for a weighted mean over the jobs that have the value."""
        weights = self.sum(f"CASE WHEN ({value}) IS NOT NULL THEN {weight} END", among)
        return f"{self.sum(f'({value}) * ({weight})', among)} / nullif({weights}, 0)"

    def total(self, scope: Scope, measures: Iterable[str], where: str = "TRUE") -> Row:
        """Returns measures over the whole selection."""
        return scope.engine.row(self.query(scope, measures, where=where))

    def summarise(
        self, scope: Scope, measures: Iterable[str], *by: str, where: str = "TRUE"
    ) -> list[Row]:
        """Returns the rows of `query`."""
        return scope.engine.rows(self.query(scope, measures, *by, where=where))

    def query(self, scope: Scope, measures: Iterable[str], *by: str, where: str = "TRUE") -> str:
        """Returns SQL for measures in each group, whose columns are named as `GROUP_COLUMNS` says.

        Args:
            scope: The selection.
            measures: Their names.
            by: Breakdowns, `week`, `day`, or SQL over the model's keys with `AS` and a name.
                Two breakdowns may come as one text with a comma.
            where: A condition on the groups.
        """
        by = tuple(key for it in by for key in (it.split(",") if " " not in it else [it]))
        grain = self._grain(scope, by)
        own = {"gpu-model": "gpu_key"} | dict(zip(grain.split(","), _GROUPS, strict=False))
        named = [
            f"{own[name]} AS {column}" if name in own and name in _SPLITS else column
            for name in by
            for column in [GROUP_COLUMNS.get(name, name)]
        ]
        columns = ", ".join([*named, *(f"{self.measures[n].sql} AS {n}" for n in measures)])
        counted = "TRUE" if set(by) & set(_PERIODS) else "is_last"
        derived = self._derived(scope, counted, own["gpu-model"])
        groups = self.summary(grain).rows(scope, {*self._keys_of(grain), *_PART.findall(columns)})
        for column, join in self._joins.items():
            groups = join(scope, groups, groups) if column in columns else groups
        added = ", ".join(f"{sql} AS {name}" for name, sql in derived.items())
        places = ", ".join(str(place + 1) for place in range(len(by)))
        return f"""SELECT {columns} FROM (SELECT *, {added} FROM {groups} g) g
            WHERE {where} {f"GROUP BY {places}" if by else ""}"""

    def summary(self, grain: str = "month") -> Summary:
        """Returns jobs grouped and split by `grain`. A fine one tells people apart if named."""
        keys = ", ".join(("file_id", *self._keys_of(grain)))

        def query(scope: Scope, wanted: Collection[str] | None = None) -> str:
            parts = [f"{a} AS {n}" for a, n in self._parts.items() if wanted is None or n in wanted]
            return f"""SELECT {", ".join([keys, *parts])}
                FROM {self._sliced(scope, grain)} j GROUP BY {keys}"""

        groups = dict(zip(grain.split(","), _GROUPS, strict=False))
        filters = {key: key for key in self._keys_of(grain)}
        filters |= {it: groups[it] for it in groups.keys() & {"node"}}
        name = f"{self._name}-by-{grain.replace(',', '-and-')}"
        return Summary(name, query, filters, self._salts, narrowed=query)

    def each_job(self, scope: Scope, slices: str, sql: str) -> str:
        """Returns unsplit slices with what a measure's SQL reads, as if each were a group."""
        rows = f"(SELECT *, {scope.ends_in_time} AS ends_here FROM {self._rows(scope, slices)} j)"
        for column, join in self._joins.items():
            if column in sql:
                rows = join(scope, rows, self.summary().rows(scope, ("cluster", *self._keys)))
        read = _PART.findall(sql)
        added = {part: of_one_row(it) for it, part in self._parts.items() if part in read}
        added |= self._derived(scope, "TRUE", "gpu_key")
        columns = ", ".join(f"{it} AS {name}" for name, it in added.items() if name != "outcome")
        return f"(SELECT *, {columns} FROM {rows} j)"

    def _sliced(self, scope: Scope, grain: str) -> str:
        return f"""(SELECT *, is_last AND {scope.ends_in_time} AS ends_here
            FROM {self._rows(scope, scope.slices(grain))} j)"""

    def _derived(self, scope: Scope, counted: str, model: str) -> dict[str, str]:
        energy = scope.settings.energy
        factors = {"kwh_price": energy.kwh_price, "kwh_carbon_kg": energy.carbon_g_per_kwh}
        derived = {
            "counted": counted,
            **scope.hourly_prices(model),
            **{
                name: f"CAST({literal(value)} AS DOUBLE) * {literal(energy.pue / scale)}"
                for (name, value), scale in zip(factors.items(), (1, 1000), strict=True)
            },
        }
        if "state" in self._keys:
            ended = f"ends_here AND {is_in('state', states.FINISHED)}"
            derived |= {"outcome": states.OUTCOME_SQL, "ended": ended}
        return derived

    def _grain(self, scope: Scope, by: Sequence[str]) -> str:
        """Returns the coarsest division of jobs that tells these groups apart."""
        splits = [
            it for it in by if it in _SPLITS and (it != "gpu-model" or scope.has_mixed_models)
        ]
        personal = [name for name in by if GROUP_COLUMNS.get(name) in _PEOPLE]
        return "month" if splits in ([], ["month"]) else ",".join([*splits, *personal])

    def _keys_of(self, grain: str) -> tuple[str, ...]:
        people = (*_PEOPLE, *self._fine_keys)
        if grain != "month":
            people = tuple(
                it for name in grain.split(",") if (it := GROUP_COLUMNS.get(name)) in _PEOPLE
            )
        ending = ["ends_here"] * ("state" in self._keys)
        return (*_SHARED_KEYS, *people, *self._keys, *_GROUPS, "is_last", *ending)


class CostlyModel(Model):
    """A model whose jobs take long to measure. They are measured once, whole, and then split."""

    def __init__(
        self,
        name: str,
        rows: Callable[[Scope, str], object],
        whole: Sequence[str],
        growing: Sequence[str],
        keys: Sequence[str] = (),
        **more: Any,
    ) -> None:
        """Keeps the keys, and the columns that `Scope.slices_of` takes as `whole` and `growing`."""
        super().__init__(name, rows, keys, **more)
        self._whole, self._growing = (*_PEOPLE, *keys, *self._fine_keys, *whole), growing

    @property
    def summaries(self) -> tuple[Summary, ...]:
        """Those that serve any breakdown by one key."""
        return self.summary(), self.summary("node")

    def jobs(self, scope: Scope) -> str:
        """Returns a relation with the selected jobs that count, each with its hours and price."""
        kept = (*SLICED_BY, *self._whole, *self._growing, *_OF_A_SLICE)
        columns = ", ".join(dict.fromkeys(kept))
        return shared(scope.engine, f"SELECT {columns} FROM {self._rows(scope, scope.jobs)} j")

    def _sliced(self, scope: Scope, grain: str) -> str:
        return scope.slices_of(grain, self.jobs(scope), self._whole, self._growing)
