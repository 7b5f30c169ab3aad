"""Gives readers an engine with a view for each table, as one viewer may see it."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nodewise.domain.extras import require_extra
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings.general import EngineSettings
from nodewise.query.engine import Engine
from nodewise.query.memo import Memo
from nodewise.store.duck import Database, DuckEngine, connect, table_view


@dataclass(frozen=True)
class TableFiles:
    """The data files of each table, and whether they still await their corrections."""

    paths: dict[str, list[Path]]
    are_outdated: bool


@dataclass
class _Opened:
    state: tuple[Any, ...]
    memos: Memo = field(default_factory=Memo)
    site_memo: Memo = field(default_factory=Memo)
    _database: Memo = field(default_factory=Memo)

    @contextmanager
    def on_duckdb(
        self, files: TableFiles, settings: EngineSettings, visible_jobs: str | None
    ) -> Iterator[Engine]:
        def with_tables() -> Database:
            database = Database(settings)
            with database.engine() as first:
                _define_tables(first, files)
            return database

        with self._database.get(None, with_tables).engine() as engine:
            _restrict(engine, visible_jobs)
            yield engine


class Readers:
    """Keeps the latest data open, so that a second question costs no set-up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._opened = _Opened(())

    def __reduce__(self) -> tuple[type["Readers"], tuple[()]]:
        return Readers, ()

    @contextmanager
    def engine(
        self, files: TableFiles, settings: EngineSettings, visible_jobs: str | None
    ) -> Iterator[Engine]:
        """Yields an engine for queries alone. Those that run at once share the limits."""
        # A forked child lacks its parent's threads.
        state = (files, settings, os.getpid())
        with self._lock:
            if self._opened.state != state:
                self._opened = _Opened(state)
            opened = self._opened
        opening = _on_spark if settings.name == "spark" else opened.on_duckdb
        with opening(files, settings, visible_jobs) as engine:
            engine.memo, engine.site_memo = opened.memos.get(visible_jobs, Memo), opened.site_memo
            engine.visible_jobs = visible_jobs
            yield engine


@contextmanager
def private_engine(
    files: TableFiles, settings: EngineSettings, visible_jobs: str | None
) -> Iterator[DuckEngine]:
    """Yields a DuckDB engine that the caller may fill or reconfigure."""
    with connect(settings) as engine:
        _define_tables(engine, files)
        _restrict(engine, visible_jobs)
        yield engine


def _on_spark(
    files: TableFiles, settings: EngineSettings, visible_jobs: str | None
) -> AbstractContextManager[Engine]:
    require_extra("spark", "pyspark", "sqlglot")
    from nodewise.store.spark.engine import spark_engine

    return spark_engine(files, settings, visible_jobs)


def _define_tables(engine: DuckEngine, files: TableFiles) -> None:
    for name, schema in SCHEMAS.items():
        view = table_view(engine, files.paths[name], schema.types)
        if files.are_outdated:
            view = f"FROM {schema.corrected(f'({view})')}"
        engine.db.execute(f"CREATE VIEW {name} AS {view}")


def _restrict(engine: DuckEngine, visible_jobs: str | None) -> None:
    """Hides the tables that name jobs behind temporary views, which a query finds first."""
    if not visible_jobs:
        return
    engine.every_job, engine.every_pending = "memory.main.jobs", "memory.main.queue"
    engine.db.execute(f"CREATE TEMP VIEW jobs AS FROM {engine.every_job} WHERE {visible_jobs}")
    for name, schema in SCHEMAS.items():
        if name != "jobs" and "job_id" in schema.types:
            engine.db.execute(f"""CREATE TEMP VIEW {name} AS FROM memory.main.{name}
                SEMI JOIN temp.main.jobs USING (cluster, job_id, submitted_at)""")
