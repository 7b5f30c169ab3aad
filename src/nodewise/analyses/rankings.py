"""What the answers on efficiency, VRAM and hoarding share: totals, groups, lists and notes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodewise.analyses.caveats import assumed_gpus_notes, unnamed_group_notes
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain.result import Detail, Table
from nodewise.domain.units import count, number
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.ranked_jobs import JOB_COLUMNS, LEFT_OUT, MOST_JOBS_LISTED, JobList, RankedModel
from nodewise.query.scope import Scope, group_columns

_LEFT_OUT = ("short", "exempt", "assumed")


class Ranking:
    """A model's measures, in all and for each group, beside the ledger's amounts for the same.

    Attributes:
        figures: Those of the whole selection.
        besides: The measures that no group shows.
        groups: A relation with those of each group that has enough jobs.
    """

    def __init__(
        self, scope: Scope, by: str, model: RankedModel, held: Sequence[str] = ("jobs", "gpu_hours")
    ) -> None:
        self.scope, self.by, self._keys, self._model = scope, by, group_columns(by), model
        self.group = self._keys[0]
        self.besides = model.total(scope, model.measures)
        self.figures = JOB_HOURS.total(scope, held)
        self.figures |= {name: self.besides.pop(name) for name in model.shown}
        every = scope.engine.keep(f"""
            SELECT {", ".join([*(f"g.{key}" for key in self._keys), *held, *model.shown])}
            FROM ({model.query(scope, model.shown, by)}) g
            JOIN ({JOB_HOURS.query(scope, held, by)}) h
                ON {" AND ".join(f"g.{key} IS NOT DISTINCT FROM h.{key}" for key in self._keys)}""")
        enough = f"{model.counted} >= {least_jobs(scope) if by == 'user' else 1}"
        enough += f" OR {self.group} IS NULL"
        self.groups = f"(SELECT * FROM {every} g WHERE {enough})"
        self._few = scope.engine.value(f"SELECT count(*) FROM {every} g WHERE NOT ({enough})")

    def table(
        self, title: str, worst_first: str, *columns: str, where: str = "TRUE", **added: str
    ) -> Table:
        """Returns the groups with all or some measures: months by date, any others worst first."""
        chosen = ", ".join([*self._keys, *columns]) if columns else "*"
        chosen += "".join(f", {sql} AS {name}" for name, sql in added.items())
        order = "" if self.group == "month" else f"{worst_first},"
        query = f"""SELECT {chosen} FROM {self.groups} g WHERE {where}
            ORDER BY {order} {", ".join(f"{key} NULLS LAST" for key in self._keys)}"""
        return Table(title, self.scope.engine.table(query))

    def chart_rows(self, most: int = 15) -> int | None:
        """Returns how many groups a chart draws."""
        return None if self.by == "month" else most

    def jobs(
        self,
        title: str,
        listed: JobList,
        total: str,
        shown: Sequence[str],
        join: Callable[[Scope, str], str] = lambda _, jobs: jobs,
        **added: str,
    ) -> Table:
        """Returns the first of the jobs that the measure `total` counts, as a table of detail."""
        engine, most = self.scope.engine, self.scope.settings.lists.max_rows or MOST_JOBS_LISTED
        columns = [*JOB_COLUMNS, *listed.columns, *(f"{sql} AS {it}" for it, sql in added.items())]
        first = join(self.scope, engine.keep(listed.first(self.scope, most)))
        data = engine.table(f"SELECT {', '.join(columns)} FROM {first} j ORDER BY {listed.order}")
        table = Table(title, data, ("job_id", "user_name", *shown), detail=True)
        if len(table) < most:
            return table
        total_rows = (self.figures | self.besides)[total]
        return replace(table, title=f"{title}: the first {most:,}", total_rows=total_rows)

    def notes(self) -> list[str]:
        """Returns what was left out, and which setting says so."""
        limits, among = self.scope.settings.efficiency, self._model.among
        left = self.scope.engine.row(f"""
            SELECT {", ".join(f"CAST(sum({name}) AS BIGINT) AS {name}" for name in _LEFT_OUT)}
            FROM {LEFT_OUT.rows(self.scope, (among, *_LEFT_OUT))} c WHERE {among}""")
        skipped = [
            f"{count(amount, noun)} {why}"
            for amount, noun, why in (
                (left["short"], "job", f"under {number(limits.min_minutes)} minutes"),
                (left["exempt"], "job", "exempted"),
                (self._few, "user", f"with under {limits.min_jobs} jobs"),
            )
            if amount
        ]
        note = f"Rankings skip {', '.join(skipped)}; see [efficiency] in nodewise.toml."
        # Without those users, the rows do not sum to the total.
        notes = [note if self._few else Detail(note)]
        return [
            *(notes if skipped else []),
            *unnamed_group_notes(self.scope, self.by),
            *assumed_gpus_notes(left["assumed"]),
        ]

    def missing(self, *, needs_gpus: bool) -> str | None:
        """Returns what the data lacks, if that is why there is no job to rank."""
        known = self.scope.engine.row(
            f"SELECT count(hours) AS hours, count(gpus) AS gpus FROM {self.scope.jobs} j"
        )
        if not known["hours"]:
            return "The run times of these jobs are unknown. Load a dump with Elapsed."
        if needs_gpus and not known["gpus"]:
            source = how_to_get(self.scope, "allocation")
            return f"The GPUs of these jobs are unknown. They are in {source}."
        return None


def least_jobs(scope: Scope) -> int:
    """Returns the jobs that a user needs to be ranked: one, if they were asked for by name."""
    return 1 if scope.selection.user else scope.settings.efficiency.min_jobs
