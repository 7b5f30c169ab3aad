"""Whom a report is about, and the analyses' answers about them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from nodewise.analyses.advice.advice import advice
from nodewise.analyses.efficiency import efficiency
from nodewise.analyses.failures.study import failures
from nodewise.analyses.hoarding import hoarding
from nodewise.analyses.vram.vram import vram
from nodewise.analyses.waste.totals import leading_resource, waste_ledger
from nodewise.analyses.waste.trend import change
from nodewise.analyses.waste.waste import waste
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result, Table
from nodewise.domain.units import money
from nodewise.marts.ledger import JOB_HOURS, Resource
from nodewise.query.scope import Scope
from nodewise.reports.outsiders import Outsiders

_MOST_JOBS_COPIED = 100_000


def _answered(question: Callable[[Scope], Result]) -> "cached_property[Result]":
    return cached_property(lambda subject: subject.answer(question))


class Subject:
    """A cluster, an account or a user.

    Every result here is of the subject's own jobs. That is what keeps other people's names out of
    a report: only `peers` looks further, and it returns no names. `Outsiders` sees to job names.

    Attributes:
        scope: The selection.
        kind: `user`, `account` or `cluster`: the narrowest that the selection names.
        names: The users, accounts or clusters.
    """

    waste = _answered(waste)
    ledger = _answered(waste_ledger)
    waste_by_account = _answered(partial(waste_ledger, by="account"))
    # Peers have a section of their own.
    vram = _answered(partial(vram, with_peers=False))
    hoarding = _answered(hoarding)
    efficiency = _answered(efficiency)
    failures = _answered(failures)
    advice = _answered(advice)

    def __init__(self, scope: Scope, progress: Progress) -> None:
        chosen = scope.selection
        self.scope, self._progress = scope, progress
        self.kind = "user" if chosen.user else "account" if chosen.account else "cluster"
        names = chosen.user or chosen.account or chosen.cluster or scope.clusters
        self.names = tuple(dict.fromkeys(names))
        self._outsiders = Outsiders(scope)
        if not self.is_cluster and JOB_HOURS.total(scope, ["jobs"])["jobs"] <= _MOST_JOBS_COPIED:
            # A hundred queries follow. Picking the jobs out once halves their time.
            self.scope = scope.with_jobs_at_hand()

    @property
    def is_cluster(self) -> bool:
        """Whether the report is for those who run the machine."""
        return self.kind == "cluster"

    @property
    def is_one_user(self) -> bool:
        """Whether a breakdown by user would have only one row."""
        return self.kind == "user" and len(self.names) == 1

    @property
    def noun(self) -> str:
        """What a sentence calls the subject: "this user", "these accounts"."""
        return f"these {self.kind}s" if len(self.names) > 1 else f"this {self.kind}"

    @property
    def lead(self) -> Resource:
        """The resource that costs more."""
        return leading_resource(self.ledger.figures)

    @property
    def use_is_measured(self) -> bool:
        """Whether the use of any hour of the leading resource is known."""
        return any(self.ledger.figures[f"{use}_{self.lead.hours}"] for use in ("busy", "idle"))

    def money(self, amount: float) -> str:
        """Returns an amount in the site's currency."""
        return money(amount, self.scope.settings.prices.currency)

    def answer(self, question: Callable[[Scope], Result]) -> Result:
        """Returns an analysis of the subject, as its command would."""
        result = self.scope.stamp(question(self.scope))
        tables = {key: _in_words(table) for key, table in result.tables.items()}
        if not self.is_cluster:
            tables = {key: self._outsiders.masked(table) for key, table in tables.items()}
        return replace(result, tables=tables)

    @cached_property
    def change(self) -> Result:
        """The part of `waste` that compares with the period before."""
        return change(self.scope, self.lead)

    @cached_property
    def nodes(self) -> Result:
        """The result of `nodewise nodes`. Nodes run everyone's jobs, so only a cluster has it.

        It ignores the period: advice to drain a node is of use only if it holds today.
        """
        if not self.is_cluster:
            return Result("")
        from nodewise.risk.nodes.ranking import nodes

        today = self.scope.refine(since=None, until=None)
        return today.stamp(nodes(today, self._progress))


def _in_words(table: Table) -> Table:
    """Returns a table in which the outcome `timed_out` reads "timed out"."""
    if "outcome" not in table.columns or not len(table):
        return table
    words = [name and name.replace("_", " ") for name in table.data["outcome"].to_pylist()]
    place = table.columns.index("outcome")
    return replace(table, data=table.data.set_column(place, "outcome", [words]))
