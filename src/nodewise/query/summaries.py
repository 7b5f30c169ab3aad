"""Queries whose rows are stored for each data file of jobs, so that the file is read only once.

A data file never changes. Stored rows are known by that file and by the query's text, which must
hold all else that they depend on, so they cannot be stale.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from nodewise.query.engine import Engine

# Up to this many jobs are read from the rows, in about the time that a summary takes to open.
MOST_UNSUMMARISED = 200_000
# What is `shared` of this many jobs fits in a few hundred MiB.
_JOBS_AT_ONCE = 1_000_000
_UNKEYED = re.compile(r"\b(?:FROM|JOIN) +(jobs|nodes|node_\w+|job_usage|_relation_\d+)\b")
_PLACEHOLDER = "summarised_jobs"
Query = Callable[[str], str]


def is_worth_summarising(engine: Engine) -> bool:
    """Returns whether the engine can use summaries, and has enough jobs to gain from them."""
    return bool(engine.summaries and are_many(engine, engine.summaries.files))


def are_many(engine: Engine, files: Iterable[int]) -> bool:
    """Returns whether some data files hold enough jobs to gain from a summary."""
    store = engine.summaries
    return bool(store and sum(store.files[file] for file in files) > MOST_UNSUMMARISED)


def stored_rows(
    engine: Engine,
    name: str,
    query: Query,
    files: Mapping[int, str],
    *,
    may_make: bool = True,
    columns: Collection[str] | None = None,
) -> tuple[pa.Table | None, set[int]]:
    """Returns the stored rows of some files, if there are any, and the files that those cover.

    Args:
        engine: Has the store.
        name: The summary's name.
        query: Gives SQL over a relation of jobs with `file_id`. It passes that column on, and no
            row may draw on two files. Besides, it may read only `Engine.constant` tables.
        files: Each wanted file, with a text that stands for anything else that its rows draw on.
        may_make: Whether to store the missing rows first, if they are of many jobs.
        columns: The columns to read, if not all.
    """
    store = engine.summaries
    if not (store and is_worth_summarising(engine)):
        return None, set()
    if may_make:
        store_missing(engine, {name: query}, files)
    return store.read(name, summary_key(name, query), files, columns)


def summary_key(name: str, query: Query) -> str:
    """Returns a digest of the query's text."""
    text = query(_PLACEHOLDER)
    if found := _UNKEYED.search(text):
        raise AssertionError(f"The summary {name} reads {found[1]}, which its key lacks.")
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def code_digest(*patterns: str) -> str:
    """Returns a key for some of nodewise's own files, which may change under one version number."""
    package = Path(__file__).parents[1]
    paths = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def store_missing(engine: Engine, queries: Mapping[str, Query], files: Mapping[int, str]) -> None:
    """Stores the rows that some summaries lack, if they are of many jobs."""
    store = engine.summaries
    if not (store and store.is_writable):
        return
    with ExitStack() as locks:
        keys, missing = {}, dict[int, str]()
        for name in sorted(queries):
            locks.enter_context(store.making(name))
            held = store.covered(name, key := summary_key(name, queries[name]))
            lacking = {file: salt for file, salt in files.items() if held.get(file) != salt}
            if are_many(engine, lacking):
                keys[name], missing = key, missing | lacking
        made: dict[str, list[pa.Table]] = {name: [] for name in keys}
        kept: dict[str, str] = engine.kept.get("shared", dict)
        for batch in _batches({file: store.files[file] for file in missing}):
            earlier = set(kept)
            for name, tables in made.items():
                tables.append(engine.table(queries[name](store.jobs_in(batch))).sort_by("file_id"))
            for query in kept.keys() - earlier:
                engine.drop(kept.pop(query))
        for name, tables in made.items():
            store.add(name, keys[name], missing, pa.concat_tables(tables))


def shared(engine: Engine, query: str) -> str:
    """Returns a relation that is computed once for all the summaries that are made together."""
    if _PLACEHOLDER in query:
        return f"{_PLACEHOLDER}_{summary_key('shared', lambda _: query)}"
    kept: dict[str, str] = engine.kept.get("shared", dict)
    if query not in kept:
        kept[query] = engine.keep(query)
    return kept[query]


def _batches(jobs_by_file: Mapping[int, int]) -> list[list[int]]:
    batches: dict[int, list[int]] = {}
    for file, so_far in zip(jobs_by_file, accumulate(jobs_by_file.values()), strict=True):
        batches.setdefault(so_far // _JOBS_AT_ONCE, []).append(file)
    return list(batches.values())


def of_every_file(engine: Engine, name: str, query: Query) -> str:
    """Returns a relation with a summary of everyone's jobs, on the terms of `Engine.every_job`."""
    store = engine.summaries
    if not (store and is_worth_summarising(engine)):
        return f"({query(f'(SELECT *, CAST(0 AS BIGINT) AS file_id FROM {engine.every_job})')})"
    stored, covered = stored_rows(engine, name, query, dict.fromkeys(store.files, ""))
    parts = [] if stored is None else [f"SELECT * FROM {engine.provide(stored)} s"]
    if (rest := store.files.keys() - covered) or not parts:
        parts.append(f"SELECT * FROM ({query(store.jobs_in(rest))}) s")
    return f"({' UNION ALL '.join(parts)})"


def stored_whole(engine: Engine, name: str, key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """Is `Engine.table_across_runs` for a table that reads `jobs`, if those are many."""
    if engine.sees_all_jobs and is_worth_summarising(engine):
        return engine.table_across_runs(name, key, compute)
    return compute()
