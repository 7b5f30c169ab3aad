"""A page of a result's table, or all its rows, for any question."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

from nodewise.domain.arrange import arrange
from nodewise.domain.errors import WorkspaceError
from nodewise.domain.result import Result, Table
from nodewise.web.gate import Question
from nodewise.web.parameters import Arranged, JobList, Parameters
from nodewise.web.visit import Visit

JOBS_AT_ONCE = 100_000


def arranged(result: Result, key: str | None, view: Arranged) -> Table:
    """Returns the rows of a table that `view` asks for. `total_rows` counts all that match.

    Raises:
        ArgumentError: There is no such table or column.
    """
    table = arrange(result.table(key), ZoneInfo(result.timezone), where=view.where, sort=view.sort)
    page = table.data.slice(min(view.offset, len(table)), view.limit or None)
    return replace(table, data=page, total_rows=table.total_rows or len(table))


def all_rows(
    visit: Visit, question: Question[Any], given: Parameters, key: str | None, view: Arranged
) -> tuple[Result, Iterator[Table]]:
    """Returns the answer, and its table in parts. A result without tables gives its figures."""
    if isinstance(given, JobList):
        return _job_list(visit, question, given, key)
    result = visit.gate.ask(visit.viewer, question, given)
    if not result.tables:
        return result, iter([Table.of(result.title, [result.figures])])
    if (table := result.table(key)).total_rows and table.total_rows > len(table):
        result = visit.gate.ask(visit.viewer, question, given, export=True)
    return result, iter([arranged(result, key, view)])


def _job_list(
    visit: Visit, question: Question[JobList], given: JobList, key: str | None
) -> tuple[Result, Iterator[Table]]:
    """Fetches jobs a batch at a time, as all of them would not fit in memory."""
    revision = visit.gate.data_revision()

    def batch(done: int) -> Result:
        size = min(JOBS_AT_ONCE, given.limit - done) if given.limit else JOBS_AT_ONCE
        part = given.model_copy(update={"offset": given.offset + done, "limit": size})
        return visit.gate.ask(visit.viewer, question, part, export=True)

    def parts(table: Table) -> Iterator[Table]:
        left = max(0, (table.total_rows or 0) - given.offset)
        yield table
        for done in range(JOBS_AT_ONCE, min(given.limit or left, left), JOBS_AT_ONCE):
            table = batch(done).table()
            if visit.gate.data_revision() != revision:
                # Breaking off the download is better than a file with rows missing or doubled.
                raise WorkspaceError("The data changed during an export, so it was broken off.")
            yield table

    first = batch(0)
    return first, parts(first.table(key))
