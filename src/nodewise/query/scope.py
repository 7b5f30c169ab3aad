"""The selected jobs, as relations for an analysis to query."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import require_choice
from nodewise.domain.jobs import JOBS
from nodewise.domain.selection import BREAKDOWNS
from nodewise.domain.sql import is_in, literal, lookup, seconds
from nodewise.domain.times import Period
from nodewise.query import facts
from nodewise.query.facts import BEGIN, END
from nodewise.query.gpu_counters import with_gpu_counters
from nodewise.query.in_periods import in_periods
from nodewise.query.relation import Relation
from nodewise.query.selected import Selected, holds_any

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
_EACH_NODE = "unnest(CASE WHEN len(nodes) > 0 THEN nodes ELSE [CAST(NULL AS VARCHAR)] END)"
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
class Scope(Selected):
    """All that an analysis is given.

    Attributes:
        source: A relation to select from in place of the table, with `file_id`.
        conditions: What else a selected job meets, on the table's columns.
    """

    source: str | None = None
    conditions: tuple[str, ...] = ()

    def where(self, condition: str) -> "Scope":
        """Returns this scope with fewer jobs. No stored summary serves it."""
        return replace(self, conditions=(*self.conditions, condition))

    def with_jobs_at_hand(self) -> "Scope":
        """Returns this scope over a copy of its users' or accounts' jobs, for many queries."""
        own = " AND ".join(is_in(*each) for each in self.filters.items() if each[0] != "gpu_key")
        query = f"SELECT *, CAST(0 AS BIGINT) AS file_id FROM jobs WHERE {own}"
        return replace(self, source=self.engine.keep(query))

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
    def filters(self) -> dict[str, Collection[str]]:
        """The values that the selection allows in each column of `jobs` that it names."""
        chosen: dict[str, Collection[str]] = {
            GROUP_COLUMNS[part]: names
            for part in ("cluster", "user", "account", "partition")
            if (names := getattr(self.selection, part))
        }
        return chosen | ({"gpu_key": self._selected_parts} if self.selection.gpu_model else {})

    @property
    def has_jobs(self) -> bool:
        """Whether any attempt is selected."""
        return bool(
            facts.remembered(self.engine, f"SELECT 1 AS found FROM {self._timed} j LIMIT 1")
        )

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
                "on_each_node", parts="greatest(len(nodes), 1)", on_node=_EACH_NODE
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
            conditions.append(holds_any("nodes", self.selection.node))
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
