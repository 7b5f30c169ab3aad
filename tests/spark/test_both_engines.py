"""Each query gives the same rows on DuckDB and on a Spark cluster of two executors."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

import nodewise
from nodewise.domain.sql import literal
from nodewise.store import readers
from nodewise.store.storage import Store
from support.needs import program
from support.questions import ODD, QUESTIONS, load_every_kind
from support.records import job, load
from support.two_engines import Comparison, alike, difference

pytestmark = pytest.mark.integration

# On so few rows, compiling a query takes longer than running it.
_QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
SETTINGS = f"""
[engine]
spark_master = "local-cluster[2,1,1024]"
[engine.spark_options]
"spark.sql.shuffle.partitions" = "2"
"spark.sql.codegen.wholeStage" = "false"
"spark.sql.codegen.factoryMode" = "NO_CODEGEN"
"spark.driver.extraJavaOptions" = "{_QUICK_JAVA}"
"spark.executor.extraJavaOptions" = "{_QUICK_JAVA}"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    program("java")
    folder = tmp_path_factory.mktemp("spark")
    (path := folder / "it's [a] {site} 100%41").mkdir()
    (path / "nodewise.toml").write_text(SETTINGS)
    load_every_kind(nodewise.open(path), folder / "records")
    # A local cluster's workers write below Spark's home, so it gets one of its own.
    (home := folder / "home").mkdir()
    for part in ("bin", "jars"):
        (home / part).symlink_to(os.path.join(_find_spark_home(), part))  # noqa: PTH118
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        yield nodewise.open(path, engine="spark")
        SparkSession.active().stop()


@pytest.fixture(scope="module")
def comparison():
    return Comparison()


@pytest.fixture
def compared(comparison, monkeypatch):
    monkeypatch.setattr(readers, "_on_spark", comparison.engine)
    comparison.begin()
    return comparison


@pytest.mark.parametrize("name", QUESTIONS)
def test_each_query_gives_the_same_rows(site, compared, name):
    QUESTIONS[name](nodewise.open(site.path, engine="spark"))
    assert compared.asked
    assert compared.differences == []


@pytest.mark.parametrize(
    "expression",
    [
        "1 / 3, 1.0 / 3, 7 / 3.0, -7 % 3, 1e-9, floor(-n / 2), ceil(n / 2), round(2.5 * n)",
        "CAST(floor(0.29 * 100 * n) AS BIGINT), avg(0.5 * (n % 2)) OVER ()",
        "items[1], items[0], items[9], items[len(items)], len(items), length(name)",
        "array_to_string(items, ','), array_contains(items, 'a'), concat(name, 'x'), name || 1",
        "greatest(n, NULL, 1), least(n, NULL, 1), n IS NOT DISTINCT FROM NULL",
        "arg_max(name, n), arg_min(name, n), percentile_cont(0.3) WITHIN GROUP (ORDER BY n)",
        f"{literal(ODD)} AS odd, {literal(chr(10) + '{x} :y ?')} AS marks",
        "epoch_us(CAST('2025-10-26 02:30:00+01:00' AS TIMESTAMPTZ))",
    ],
)
def test_translation_keeps_the_meaning(site, compared, expression):
    rows = {"n": [1, 2, 7, None], "name": ["a", "ü", None, ""], "items": [["a", "b"], [], None, []]}
    with Store(site.path, "spark").reading() as snapshot:
        snapshot.engine.table(f"SELECT {expression} FROM {snapshot.engine.provide(pa.table(rows))}")
    assert compared.differences == []


@pytest.mark.parametrize("name", ["waste", "predict", "one viewer's jobs"])
def test_spark_alone_gives_the_same_answer(site, name):
    ours, theirs = (QUESTIONS[name](w).to_dict() for w in (nodewise.open(site.path), site))
    assert alike(ours, theirs)


def test_the_work_ran_on_two_executors(site):
    site.jobs(limit=1)
    context = SparkSession.active().sparkContext
    assert context.master == "local-cluster[2,1,1024]"
    hosts = [found.host() for found in context._jsc.sc().statusTracker().getExecutorInfos()]
    assert hosts == ["127.0.0.1"] * 3


def test_a_damaged_file_is_named(site, tmp_path):
    copy = shutil.copytree(site.path, tmp_path / "copy")
    for file in copy.glob("tables/jobs/*/*.parquet"):
        before = file.stat()
        file.write_bytes(bytes(before.st_size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(nodewise.NodewiseError, match="is damaged"):
        nodewise.open(copy, engine="spark").jobs()


def _command(workspace, *arguments, **environment):
    words = [sys.executable, "-m", "nodewise", "--workspace", workspace.path, *arguments]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)


def test_the_command_line_uses_spark_and_explains_why_it_cannot(new_workspace):
    program("java")
    workspace = new_workspace()
    load(workspace, jobs=[job(1), job(2, state="FAILED")])
    asked = ("jobs", "--output", "json", "--engine", "spark")
    on_spark = _command(workspace, *asked)
    assert json.loads(on_spark.stdout) == json.loads(_command(workspace, *asked[:3]).stdout)
    without_java = _command(workspace, *asked, PATH="", JAVA_HOME="")
    assert (without_java.returncode, "Java 17" in without_java.stderr) == (1, True)
    (workspace.path / "nodewise.toml").write_text('[engine]\nspark_master = "local[x]"')
    refused = _command(workspace, *asked)
    assert (refused.returncode, "engine.spark_master" in refused.stderr) == (1, True)


def test_the_comparison_notices_a_difference():
    times = pa.table({"at_s": [1790759924.0, 1790759936.0]})
    assert difference(times, times.take([1, 0]), "SELECT at_s FROM t") is None
    rows = pa.table({"n": [1.0, 2.0]})
    assert difference(rows, rows.take([1, 0]), "SELECT n FROM t") is None
    assert difference(rows, rows.take([1, 0]), "SELECT n FROM t ORDER BY n")
    assert difference(rows, pa.table({"n": [1.0, 2.000001]}), "SELECT n FROM t")
    assert difference(rows, pa.table({"n": [1, 2]}), "SELECT n FROM t")


def test_every_method_that_reads_is_asked():
    public = {name for name in dir(nodewise.Workspace) if not name.startswith("_")}
    on_duckdb = {"ingest", "fetch", "sync", "compact", "erase", "undo", "remove", "sql"}
    without_new_queries = {"path", "acknowledge", "snooze", "advised", "report"}
    assert public - on_duckdb - without_new_queries <= {name.split()[0] for name in QUESTIONS}
