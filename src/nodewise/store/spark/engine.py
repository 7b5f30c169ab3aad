"""Runs the analyses' queries on Spark: the program's own session, or one that this starts."""

import itertools
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import DataFrame, SparkSession
from sqlglot.errors import SqlglotError

from nodewise.domain import tables
from nodewise.domain.errors import EngineError
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.settings.general import EngineSettings
from nodewise.query.engine import Engine
from nodewise.query.memo import Memo
from nodewise.store.duck import without_decimals
from nodewise.store.limits import memory_limit, thread_limit
from nodewise.store.readers import TableFiles
from nodewise.store.spark.dialect import to_spark

_TYPES = {
    tables.TEXT: "STRING",
    tables.TEXTS: "ARRAY<STRING>",
    tables.INTEGER: "BIGINT",
    tables.NUMBER: "DOUBLE",
    tables.TIME: "TIMESTAMP",
    tables.FLAG: "BOOLEAN",
}

# What the translated queries rely on. A site's own options cannot change these.
_SQL_OPTIONS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.legacy.ctePrecedencePolicy": "CORRECTED",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.parser.escapedStringLiterals": "false",
    # Otherwise `${env:HOME}` in a user's name would be replaced.
    "spark.sql.variable.substitute": "false",
}
_QUIET = {
    # Its web page shows each query, and so users' names, to anyone on the host.
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}
_LOOPBACK = "127.0.0.1"
_starting = threading.Lock()


class SparkEngine(Engine):
    """A Spark session of its own. Rows stay on the executors until a query returns them."""

    def __init__(self, session: SparkSession) -> None:
        self.memo = Memo()
        self._session = session
        self._names = (f"_relation_{number}" for number in itertools.count())

    def table(self, sql: str) -> pa.Table:
        """Returns all the rows of a query."""
        return without_decimals(self._query(sql).toArrow())

    def provide(self, data: pa.Table, name: str = "") -> str:
        """Makes `data` available to queries, and returns its name."""
        return self._named(self._session.createDataFrame(data), name)

    def keep(self, sql: str) -> str:
        """Computes a query once for later ones to read, and returns its name."""
        # Unlike a cache, this also spares each later query the planning of this one.
        return self._named(self._query(sql).localCheckpoint())

    def define(self, files: TableFiles, visible_jobs: str | None) -> None:
        """Makes a view of each table from its files, with only the jobs that a viewer may see."""
        for name, schema in SCHEMAS.items():
            columns = ", ".join(f"{column} {_TYPES[kind]}" for column, kind in schema.types.items())
            paths = [_as_pattern(file) for file in files.paths[name]]
            # With a stated schema, a column that a file predates is null.
            rows = self._session.read.schema(columns).parquet(*paths)
            if visible_jobs and name == "queue":
                self.every_pending = self._named(rows)
            if visible_jobs and name == "jobs":
                self.every_job = self._named(rows)
                rows = self._query(f"SELECT * FROM {self.every_job} WHERE {visible_jobs}")
            elif visible_jobs and "job_id" in schema.types:
                attempt = ["cluster", "job_id", "submitted_at"]
                rows = rows.join(self._session.table("jobs"), attempt, "left_semi")
            rows.createTempView(name)

    def _query(self, sql: str) -> DataFrame:
        return self._session.sql(to_spark(sql))

    def _named(self, rows: DataFrame, name: str = "") -> str:
        name = name or next(self._names)
        rows.createOrReplaceTempView(name)
        return name


@contextmanager
def spark_engine(
    files: TableFiles, settings: EngineSettings, visible_jobs: str | None
) -> Iterator[SparkEngine]:
    """Yields an engine with a view for each table."""
    if files.are_outdated:
        raise EngineError(
            "This workspace is in an older format, which only DuckDB can correct as it reads. "
            "Migrate it with `nodewise compact`, and run the command again."
        )
    engine = SparkEngine(_new_session(settings))
    try:
        engine.define(files, visible_jobs)
        yield engine
    except (PySparkException, Py4JError, ConnectionError, SqlglotError) as error:
        raise EngineError(
            f"Spark could not run a query: {_first_line(error)}. Every executor must be able to "
            "read the workspace at the same path. Without --engine spark it runs on this machine."
        ) from error


def _as_pattern(file: Path) -> str:
    """Hadoop takes a path for a pattern, and one without a scheme for its own file system."""
    return "file://" + re.sub(r"([][{}*?])", r"\\\1", str(file))


def _new_session(settings: EngineSettings) -> SparkSession:
    """Returns a session with views and options of its own. Spark starts once in a process."""
    with _starting:
        session = _running(settings).newSession()
    for name, value in _SQL_OPTIONS.items():
        session.conf.set(name, value)
    return session


def _first_line(error: Exception) -> str:
    """Returns the gist of an error from Java, without its stack."""
    inner = getattr(error, "java_exception", None)
    return next(iter(str(inner or error).strip().splitlines()), type(error).__name__).rstrip(".")


def _running(settings: EngineSettings) -> SparkSession:
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise EngineError(
            "Spark needs Java 17 or later, and none was found. Install it, as with "
            "`apt install default-jre-headless` or `module load java`, or set JAVA_HOME."
        )
    master = settings.spark_master or f"local[{thread_limit(settings)}]"
    options = {"spark.master": master, "spark.app.name": "nodewise", **_QUIET}
    options["spark.driver.memory"] = f"{max(memory_limit(settings) // 2**20, 1024)}m"
    if master.startswith("local"):
        options |= {"spark.driver.bindAddress": _LOOPBACK, "spark.driver.host": _LOOPBACK}
        options["spark.sql.shuffle.partitions"] = str(4 * thread_limit(settings))
        # The executors of a local cluster take their address from this alone.
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
    try:
        return SparkSession.builder.config(map={**options, **settings.spark_options}).getOrCreate()
    except Exception as error:
        raise EngineError(
            f"Spark did not start on {master}: {_first_line(error)}. Check engine.spark_master and "
            "engine.spark_options in the settings, and that Java is version 17 or later."
        ) from error
