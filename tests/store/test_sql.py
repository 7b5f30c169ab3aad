import json

import pytest

from nodewise import NodewiseError
from support.records import job, load


@pytest.fixture(scope="module")
def loaded(new_workspace):
    workspace = new_workspace()
    load(workspace, jobs=[job(1, nodes=["a", "b"]), job(2, gpus=None)])
    return workspace


@pytest.mark.parametrize(("cluster", "is_labelled"), [("simulated", True), ("real", False)])
def test_simulated_rows_are_labelled_apart_from_the_rows(workspace, run, cluster, is_labelled):
    load(workspace, jobs=[job(1, cluster=cluster)])
    printed = run(workspace, "sql", "SELECT job_id FROM jobs", "--output", "csv")
    assert printed.stdout == "job_id\n1\n"
    assert ("This data is simulated" in printed.stderr) == is_labelled


def test_json_is_a_list_of_rows(loaded, run):
    query = "SELECT job_id, gpus, nodes, ended_at, 'nan'::DOUBLE AS odd FROM jobs ORDER BY 1"
    both = {"ended_at": "2025-03-03T01:00:00Z", "odd": None}
    assert json.loads(run(loaded, "sql", query, "--output", "json").stdout) == [
        {"job_id": "1", "gpus": 1, "nodes": ["a", "b"], **both},
        {"job_id": "2", "gpus": None, "nodes": None, **both},
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("WITH j AS (FROM jobs) SELECT sum(cpus::INT) AS n FROM j;", 8),
        ("SELECT count(*) AS n FROM jobs, unnest(nodes)", 2),
        ("SELECT 1.5 AS n UNION SELECT 1.5", 1.5),
        ("SELECT count(*) AS n FROM (SHOW TABLES) WHERE name = 'jobs'", 1),
        ("SELECT ended_at - started_at AS n FROM jobs LIMIT 1", 3600),
        ("SELECT [1.5, 2] AS n", [1.5, 2]),
        ("SELECT '101'::BIT AS n; -- bits", "101"),
    ],
)
def test_ordinary_queries_run(loaded, run, query, expected):
    assert json.loads(run(loaded, "sql", query, "-o", "json").stdout) == [{"n": expected}]


@pytest.mark.parametrize(
    "query",
    [
        "DROP VIEW jobs",
        "COPY jobs TO '{outside}'",
        "COPY (SELECT 1) TO '{data}' (USE_TMP_FILE false)",
        "WITH x AS (COPY (SELECT 1) TO '{data}' (USE_TMP_FILE false)) SELECT * FROM x",
        "SELECT 1; COPY jobs TO '{data}'",
        "EXPLAIN ANALYZE COPY jobs TO '{data}'",
        "SELECT * FROM read_text('{outside}')",
        "SELECT * FROM '{outside}'",
        "SELECT (SELECT count(*) FROM glob('{outside}'))",
        "SELECT * FROM query('FROM read_text(''{outside}'')')",
        "ATTACH '{outside}.db'",
        "SET enable_external_access = true",
        "",
    ],
)
def test_it_neither_writes_nor_reads_other_files(loaded, tmp_path, query):
    outside = tmp_path / "secret.csv"
    outside.write_text("a\n1\n")
    data = next(loaded.path.glob("tables/jobs/month=*/*.parquet"))
    before = data.read_bytes()
    with pytest.raises(NodewiseError, match=r"one SELECT|only the workspace's tables"):
        loaded.sql(query.format(outside=outside, data=data))
    assert data.read_bytes() == before
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELEC 1", "not valid SQL"),
        ("SELECT user_nam FROM jobs", "user_name"),
        ("SELECT 'infinity'::TIMESTAMPTZ AS never", "never holds a time outside"),
        ("SELECT ['20000-01-01'::DATE] AS far", "far holds a time outside"),
        pytest.param(f"SELECT {'1 + ' * 990}1", "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_explained(loaded, run, query, cause):
    refusal = run(loaded, "sql", query)
    assert (refusal.exit_code, refusal.stdout) == (1, "")
    assert cause in refusal.stderr


def test_columns_with_one_name_are_all_kept(loaded):
    assert loaded.sql("SELECT 1 AS a, 2 AS a, 3 AS a_1").rows == [{"a": 1, "a_2": 2, "a_1": 3}]
