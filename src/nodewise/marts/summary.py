"""Answers a selection from stored rows where it holds a file's jobs whole, and else from jobs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from nodewise.domain.selection import Selection
from nodewise.domain.settings.prices import Prices
from nodewise.domain.sql import is_in
from nodewise.query import facts
from nodewise.query.scope import Scope
from nodewise.query.summaries import (
    are_many,
    is_worth_summarising,
    store_missing,
    stored_rows,
    summary_key,
)


@dataclass(frozen=True)
class Summary:
    """A query over a scope's jobs whose rows are stored, as `query.summaries` describes.

    Attributes:
        name: Lower-case words joined by hyphens.
        query: Its SQL, which passes `file_id` on. It must not ask what the selection holds, and
            no price in it but `own_price` is the site's.
        filters: Of `cluster`, `user_name`, `account`, `partition_name`, `gpu_key` and `node`, those
            that its rows can be filtered by, each with its column.
        salts: Gives a text for each file, which changes with what else the file's rows draw on.
        narrowed: Is `query` for only some columns, if that is quicker to plan.
    """

    name: str
    query: Callable[[Scope], str]
    filters: Mapping[str, str] = field(default_factory=dict)
    salts: Callable[[Scope], Mapping[int, str]] = lambda _: {}
    narrowed: Callable[[Scope, Collection[str]], str] | None = None

    def rows(self, scope: Scope, columns: Collection[str]) -> str:
        """Returns a relation with these columns of the selection's rows.

        Only they are read or worked out, so in one answer ask for the most first.
        """
        selected = (scope.selection, scope.conditions, scope.source, scope.sees_site)
        key = (self.name, selected, scope.settings_key)
        made: dict[frozenset[str], str] = scope.engine.kept.get(key, dict)
        wanted = frozenset(columns)
        if not any(own >= wanted for own in made):
            made[wanted] = self._rows(scope, wanted)
        held = next(made[own] for own in made if own >= wanted)
        return f"(SELECT {', '.join(sorted(wanted))} FROM {held} s)"

    def _rows(self, scope: Scope, columns: Collection[str]) -> str:
        engine, listed = scope.engine, ", ".join(sorted(columns))
        parts, rest = [], scope
        if engine.summaries and self.can_serve(scope):
            tests = self._tests(scope)
            files, whole = _files(scope)
            stored, covered = stored_rows(
                engine,
                self.name,
                self._of_everyone(scope),
                self._salted(scope, whole),
                may_make=_may_make(scope),
                columns={*columns, *self.filters.values()},
            )
            if stored is not None:
                parts.append(f"SELECT {listed} FROM {engine.provide(stored)} s WHERE {tests}")
                if not files - covered:
                    return f"({parts[0]})"
                seen = f"{engine.summaries.jobs_in(files - covered)} j"
                rest = replace(
                    scope, source=f"(SELECT * FROM {seen} WHERE {scope.visible_jobs or 'TRUE'})"
                )
        query = self.narrowed(rest, columns) if self.narrowed else self.query(rest)
        fresh = engine.keep(f"SELECT {listed} FROM ({query}) f")
        return f"({' UNION ALL '.join([*parts, f'SELECT {listed} FROM {fresh} f'])})"

    def can_serve(self, scope: Scope) -> bool:
        """Returns whether stored rows, once made, answer for a selection."""
        return is_worth_summarising(scope.engine) and self._tests(scope) is not None

    def key(self, scope: Scope) -> str:
        """Returns a text that stands for all but the jobs that the stored rows draw on."""
        return summary_key(self.name, self._of_everyone(scope))

    def lacking(self, scope: Scope) -> int:
        """Returns how many jobs have no stored rows."""
        if not (store := scope.engine.summaries):
            return 0
        held = store.covered(self.name, self.key(scope))
        return sum(jobs for file, jobs in store.files.items() if file not in held)

    def _of_everyone(self, scope: Scope) -> Callable[[str], str]:
        prices = scope.settings.prices
        settings = scope.settings.model_copy(update={"prices": prices if prices.vary else Prices()})
        return lambda jobs: self.query(Scope(scope.engine, Selection(), settings, jobs))

    def _salted(self, scope: Scope, files: Collection[int]) -> dict[int, str]:
        salts = self.salts(scope)
        return {file: salts.get(file, "") for file in files}

    def _tests(self, scope: Scope) -> str | None:
        """Returns the selection as a condition on stored rows, or None if they cannot tell it."""
        wanted = scope.filters | ({"node": scope.selection.node} if scope.selection.node else {})
        needed = {*wanted, *(("user_name", "account") if scope.visible_jobs else ())}
        is_split = "gpu_key" in wanted and scope.has_mixed_models
        if needed - self.filters.keys() or is_split or scope.conditions:
            return None
        tests = [is_in(self.filters[column], names) for column, names in wanted.items()]
        return " AND ".join([*tests, f"({scope.visible_jobs or 'TRUE'})"])


def update_together(scope: Scope, summaries: Sequence[Summary]) -> None:
    """Stores some summaries with one pass for what is `shared`, if the first serves a selection.

    They must have the same salts.
    """
    if summaries[0].can_serve(scope) and _may_make(scope):
        queries = {it.name: it._of_everyone(scope) for it in summaries}
        store_missing(scope.engine, queries, summaries[0]._salted(scope, _files(scope)[1]))


def stored_table(scope: Scope, name: str, key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """Returns a table that draws on all the selected jobs at once.

    That of a large selection is stored until one of its files changes. Beside the selection's jobs
    and their prices, `key` must stand for all that it depends on.
    """
    if not _is_large(scope):
        return compute()
    return scope.engine.table_across_runs(name, f"{scope.jobs} {key}", compute, _files(scope)[0])


def by_spell_of_submission(scope: Scope, name: str, query: Callable[[Scope], str]) -> list[str]:
    """Returns relations with a query's rows for the selected jobs of each spell, oldest first.

    Spells share no moment of submission and no data file, so a sync renews only the last. A small
    selection is one spell. The query reads only its scope's jobs.
    """
    engine, store = scope.engine, scope.engine.summaries
    if not (store and _is_large(scope)):
        return [f"({query(scope)})"]
    near, whole = _files(scope)
    spells = [set[int]()]
    for files in facts.spells(engine, near):
        spells += [set()] * are_many(engine, spells[-1])
        spells[-1] |= files
    endless = replace(scope, selection=replace(scope.selection, since=None, until=None))
    key = query(endless)

    def rows(files: set[int]) -> str:
        if not (files and files <= whole):
            return engine.keep(query(replace(scope, source=store.jobs_in(files))))
        stored = engine.table_across_runs(
            f"{name}-{min(files)}",
            key,
            lambda: engine.table(query(replace(endless, source=store.jobs_in(files)))),
            files,
        )
        return engine.provide(stored)

    return list(map(rows, spells))


def _is_large(scope: Scope) -> bool:
    is_open = is_worth_summarising(scope.engine) and _may_make(scope) and not scope.source
    return is_open and are_many(scope.engine, _files(scope)[0])


def _files(scope: Scope) -> tuple[set[int], set[int]]:
    """Returns the data files that the window touches, and those whose jobs it holds whole."""
    batches = facts.batches(scope.engine)
    near = {it["file_id"] for it in batches if facts.touches(it, *scope.window)}
    cut = {it["file_id"] for it in batches if not facts.lies_within(it, *scope.window)}
    return near, near - cut


def _may_make(scope: Scope) -> bool:
    """One person's jobs are read sooner than everyone's are summed."""
    return not (scope.is_about_people or scope.visible_jobs)
