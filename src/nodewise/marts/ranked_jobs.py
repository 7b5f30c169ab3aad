"""Models of the jobs that rankings count, which are long enough, not exempt or refunded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nodewise.domain.causes import SITE_FAULT
from nodewise.domain.settings.efficiency import Exemptions
from nodewise.domain.sql import is_in, literal
from nodewise.marts.model import MEASURES, CostlyModel, Join, Measure
from nodewise.marts.summary import Summary
from nodewise.query.facts import inventory
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

MOST_JOBS_LISTED = 1000
JOB_COLUMNS = ("job_id", "user_name", "account", "partition_name", "cluster", "submitted_at")
_FILTERS = ("cluster", "user_name", "account", "partition_name", "gpu_key")
# A narrower selection cannot be told from such a summary, and is read from its jobs.
BY_CLUSTER = {"cluster": "cluster"}
BY_PEOPLE = {name: name for name in ("cluster", "user_name", "account")}


class RankedModel(CostlyModel):
    """The measures of one ranking.

    Attributes:
        counted: The name of the measure that counts its jobs.
        among: The column of `LEFT_OUT` that says which jobs it is about.
    """

    def __init__(
        self,
        name: str,
        counted: tuple[str, str],
        among: str,
        measure: Callable[[Scope, str], Relation],
        whole: Sequence[str],
        growing: Sequence[str],
        keys: Sequence[str] = (),
        joins: Mapping[str, Join] | None = None,
    ) -> None:
        """`measure` adds the columns to those of the jobs that count."""

        def rows(scope: Scope, jobs: str) -> Relation:
            chosen = f"""(SELECT * FROM {jobs} j WHERE ({_classes(scope)[among]}) AND hours > 0
                AND {_is_ranked(scope)} AND NOT {SITE_FAULT})"""
            return measure(scope, chosen)

        super().__init__(name, rows, ("job_id", *whole), growing, keys, joins=joins)
        self.among = among
        self.counted = counted[0]
        self.define(self.counted, self.count(), counted[1])
        hours = Measure("ranked_gpu_hours", self.sum("gpu_hours"), "The GPU-hours of `ranked_jobs`")
        self.measures[hours.name] = MEASURES.setdefault(hours.name, hours)

    @property
    def shown(self) -> list[str]:
        """The measures that an answer gives for each group."""
        return [name for name, measure in self.measures.items() if measure.meaning]

    def where(self, test: str, amount: str) -> str:
        """Returns SQL for a sum: 0 if no job passes a test, and null if none can be tested."""
        among = "counted" if amount == "1" else ""
        return self.sum(if_known(test, amount), among)


def _classes(scope: Scope) -> dict[str, str]:
    on_gpu_nodes = f"""gpus > 0 OR CASE WHEN gpus = 0 THEN concat(cluster, ' ', nodes[1]) END IN (
        SELECT concat(cluster, ' ', node) FROM {inventory(scope.engine)} n WHERE gpus > 0)"""
    return {"is_job": "TRUE", "has_gpus": "gpus > 0", "on_gpu_nodes": on_gpu_nodes}


def _left_out(scope: Scope) -> str:
    exempt, ranked = is_exempt(scope.settings.efficiency), _is_ranked(scope)
    keys = ", ".join(["file_id", *_FILTERS, *_classes(scope)])
    classed = Relation.of("selected", scope.jobs).adding("classed", **_classes(scope))
    return f"""
        SELECT {keys}, count(CASE WHEN {exempt} THEN 1 END) AS exempt,
            count(CASE WHEN NOT ({exempt} OR {ranked}) THEN 1 END) AS short,
            count(CASE WHEN {ranked} AND gpus > 0 AND array_contains(assumed, 'gpus')
                THEN 1 END) AS assumed
        FROM {classed} j WHERE hours > 0 GROUP BY {keys}"""


# Counts the jobs that are `short` or `exempt`, and those with `assumed` GPUs.
LEFT_OUT = Summary("left-out", _left_out, {name: name for name in _FILTERS})


@dataclass(frozen=True)
class JobList:
    """The jobs of a ranking that meet a condition, worst first. Each file's worst are stored.

    Attributes:
        name: Its summary's name.
        jobs: Gives the relation that they are chosen from.
        where: The condition.
        badness: SQL over `columns`, never null.
        columns: What is shown beside `JOB_COLUMNS`.
        key: One more column, by which to look up a name or a price.
    """

    name: str
    jobs: Callable[[Scope], object]
    where: str
    badness: str
    columns: tuple[str, ...]
    key: str

    @property
    def order(self) -> str:
        """An order without ties."""
        return f"{self.badness} DESC, cluster, job_id, submitted_at"

    @property
    def summary(self) -> Summary:
        """The worst `MOST_JOBS_LISTED` of each file and cluster."""
        groups, columns = ("file_id", "cluster"), ("file_id", *self._all_columns)
        return Summary(
            self.name,
            lambda of: worst_rows(self._every(of), columns, groups, self.badness, MOST_JOBS_LISTED),
            BY_CLUSTER,
        )

    def first(self, scope: Scope, most: int) -> str:
        """Returns a query for the selection's first jobs."""
        is_stored = most <= MOST_JOBS_LISTED and self.summary.can_serve(scope)
        rows = self.summary.rows(scope, self._all_columns) if is_stored else self._every(scope)
        columns = ", ".join(self._all_columns)
        return f"SELECT {columns} FROM {rows} j ORDER BY {self.order} LIMIT {most}"

    @property
    def _all_columns(self) -> tuple[str, ...]:
        return (*JOB_COLUMNS, *self.columns, self.key, "own_price")

    def _every(self, scope: Scope) -> str:
        return f"(SELECT * FROM {self.jobs(scope)} j WHERE {self.where})"


def worst_rows(
    rows: str, columns: Sequence[str], groups: Sequence[str], badness: str, most: int
) -> str:
    """Returns a query for the `most` worst rows of each group, and those that tie with the last.

    Finding the least badness that counts is several times as quick as sorting whole rows.
    """
    keys = ", ".join(groups)
    same = " AND ".join(f"j.{key} IS NOT DISTINCT FROM t.{key}" for key in groups)
    return f"""
        SELECT {", ".join(f"j.{name}" for name in columns)} FROM {rows} j JOIN (
            SELECT {keys}, min(badness) AS least_badness FROM (
                SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY badness DESC) AS position
                FROM (SELECT {keys}, {badness} AS badness FROM {rows} j) j) j
            WHERE position <= {most} GROUP BY {keys}) t ON {same}
        WHERE {badness} >= least_badness"""


def if_known(test: str, amount: str) -> str:
    """Returns SQL for an amount if a test holds, 0 if it does not, and null if that is unknown."""
    return f"CASE WHEN {test} THEN {amount} WHEN NOT ({test}) THEN 0 END"


def is_exempt(exemptions: Exemptions) -> str:
    """Returns a condition, never null, that a job is one of those left out."""
    tests = (
        is_in("user_name", exemptions.exempt_users),
        is_in("account", exemptions.exempt_accounts),
        is_in("partition_name", exemptions.exempt_partitions),
        is_in("qos", exemptions.exempt_qos),
    )
    return f"coalesce({' OR '.join(tests)}, FALSE)"


def _is_ranked(scope: Scope) -> str:
    limits = scope.settings.efficiency
    return f"(elapsed_s >= {literal(limits.min_minutes * 60.0)} AND NOT {is_exempt(limits)})"
