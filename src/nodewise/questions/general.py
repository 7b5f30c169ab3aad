"""Questions about the workspace as a whole."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Unpack

from nodewise.domain.selection import Selection
from nodewise.questions import rights
from nodewise.questions.base import WorkspaceBase
from nodewise.questions.declaration import Option, question
from nodewise.questions.job_risk import JobRiskMethods
from nodewise.questions.options import Filters, Judged, Price
from nodewise.questions.workload import WorkloadMethods

if TYPE_CHECKING:
    from nodewise.domain.result import Result, Table


class GeneralMethods(JobRiskMethods, WorkloadMethods):
    """Overview, status and SQL."""

    @question("Start here", rights.OWN_TOTALS_AND_SERVER)
    def overview(
        self,
        selection: Selection | None = None,
        *,
        gpu_price: Price = None,
        **filters: Unpack[Judged],
    ) -> "Result":
        """Waste, failures and nodes on one screen.

        It backtests the job model to say how well failures can be predicted here, and keeps that
        answer until the data changes.

        nodewise overview --since 30d
        """
        from nodewise.analyses.coverage import live_troubles
        from nodewise.overview import overview
        from nodewise.store.manifest import LIVE_MARK

        with self._reading(selection, filters) as (scope, snapshot):
            found = overview(scope, self._progress, gpu_price)
            if self._store.visible_jobs and "ledger" not in found.tables:
                # Someone without jobs is told so, and nothing about nodes.
                return replace(self.jobs(scope.selection, limit=1), title=found.title, tables={})
            troubles = live_troubles(snapshot.manifest.marks.get(LIVE_MARK, {}))
            return scope.stamp(replace(found, notes=[*troubles, *found.notes]))

    @question("Start here", rights.OWN_JOBS_AND_SERVER, volatile=True)
    def status(self, selection: Selection | None = None, **filters: Unpack[Filters]) -> "Result":
        """What is loaded, what is missing, and how to add it.

        nodewise status
        """
        from nodewise.analyses.coverage import status
        from nodewise.domain.result import Table
        from nodewise.store.loads import recent_loads
        from nodewise.store.manifest import LIVE_MARK, LOADED_MARK

        with self._reading(selection, filters) as (scope, snapshot):
            marks = snapshot.manifest.marks
            loaded, live = marks.get(LOADED_MARK, {}), marks.get(LIVE_MARK, {})
            found = scope.stamp(status(scope, loaded, live, datetime.now(UTC)))
        # A file's name or a removed selection may name anyone.
        is_told = self._is_for_operator
        loads = recent_loads(marks)[::-1] if is_told else []
        where = f"The workspace, with its nodewise.toml, is {self.path}."
        rows = [
            {
                "load": it.number,
                "done_at": it.time,
                "command": f"{it.command} {it.subject}",
                "change": it.change,
            }
            for it in loads
        ]
        columns = ("load", "done_at", "command", "change")
        return replace(
            found,
            tables={
                **found.tables,
                "loads": Table.of(
                    "Recent loads, which undo takes back in this order", rows, columns
                ),
            },
            figures={**found.figures, "format_version": snapshot.manifest.format_version},
            notes=[*found.notes, where] if is_told else found.notes,
        )

    @question("Start here")
    def sql(
        self, query: Annotated[str, Option("One SELECT, in DuckDB's dialect.", max_length=10**5)]
    ) -> "Table":
        """Run one read-only SELECT over the tables.

        nodewise sql "SELECT state, count(*) FROM jobs GROUP BY state"
        nodewise sql "DESCRIBE jobs"
        """
        return self._query(query).table()

    def _query(self, query: str) -> "Result":
        """Is `sql`, with whether the data is simulated."""
        from nodewise.domain.result import Result, Table
        from nodewise.domain.schemas import SIMULATED_CLUSTER
        from nodewise.marts.job_metrics import job_metrics_view
        from nodewise.query.gpu_counters import with_gpu_counters
        from nodewise.query.scope import Scope
        from nodewise.store.read_only import run_read_only

        with self._store.snapshot() as snapshot:
            scope = Scope(snapshot.engine, Selection(), self._store.settings)
            simulated = snapshot.engine.value(f"""
                SELECT true FROM (SELECT cluster FROM nodes UNION ALL SELECT cluster FROM jobs
                    UNION ALL SELECT cluster FROM node_events)
                WHERE cluster LIKE '{SIMULATED_CLUSTER}%' LIMIT 1""")
            if "jobs" in query.lower():
                believed = with_gpu_counters(snapshot.engine, "memory.main.stored_jobs")
                snapshot.engine.db.execute(f"""ALTER VIEW memory.main.jobs RENAME TO stored_jobs;
                    CREATE VIEW memory.main.jobs AS FROM {believed}""")
            # Building the view reads data, so only a query that may need it waits for that.
            if re.search("job_metrics|show|describe|information_schema", query, re.IGNORECASE):
                snapshot.engine.db.execute(f"CREATE VIEW job_metrics AS {job_metrics_view(scope)}")
            rows = Table("Query", run_read_only(snapshot.engine, query, snapshot.files))
        return Result("Query", tables={"rows": rows}, simulated=bool(simulated))


class LookUps(WorkspaceBase):
    """What only a server asks. `Workspace` does not have these."""

    @question(None, rights.OWN_JOBS)
    def search(
        self,
        *,
        q: Annotated[str, Option("Part of a name.", min_length=0, max_length=200)] = "",
        top: Annotated[int, Option("The most matches of each kind.", ge=1, le=50)] = 5,
    ) -> "Result":
        """Nodes, users, accounts and jobs by part of a name, or by the start of a job's id."""
        from nodewise.analyses.search import search

        return self._answer(None, {}, search, q, top)

    @question(None, rights.OWN_JOBS)
    def choices(self) -> "Result":
        """The span of the data, and the values that each filter can take."""
        from nodewise.analyses.search import choices

        return self._answer(None, {}, choices)

    @question(None, rights.NO_USERS, tabular=False)
    def recent_usage(self) -> "Result":
        """The last week by account and by partition, for `/metrics`."""
        from nodewise.analyses.recent_usage import recent_usage

        return self._answer(None, {}, recent_usage)

    @question(None, rights.OWN_TOTALS, tabular=False)
    def failure_rate(self, **filters: Unpack[Filters]) -> "Result":
        """The failure study's headline figures, for a fraction of its work."""
        from nodewise.analyses.failures.rates import failure_rate
        from nodewise.domain.result import Result

        return self._answer(None, filters, lambda scope: Result("", figures=failure_rate(scope)))
