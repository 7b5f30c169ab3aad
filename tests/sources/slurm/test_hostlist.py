import duckdb
import pytest

from nodewise.domain.errors import InputError
from nodewise.domain.hosts import expand
from nodewise.sources.slurm.hostlist import expand_distinct


@pytest.mark.parametrize(
    ("host_list", "hosts"),
    [
        ("g[08-10]", ["g08", "g09", "g10"]),
        ("g[9-10]", ["g9", "g10"]),
        ("a1,b[01,03],c2", ["a1", "b01", "b03", "c2"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        ("n[1-2]-ib", ["n1-ib", "n2-ib"]),
        ("None assigned", []),
    ],
)
def test_padding_and_order_are_kept(host_list, hosts):
    assert expand(host_list) == hosts


@pytest.mark.parametrize("host_list", ["g[1-", "g]1[", "g[3-1]", "g[a-b]", "g[]", "g[[1]]"])
def test_a_malformed_list_is_refused(host_list):
    with pytest.raises(ValueError, match="malformed"):
        expand(host_list)


@pytest.mark.parametrize("host_list", ["n[1-999999999999]", "a[1-999]b[1-999]c[1-999]"])
def test_a_huge_list_is_refused_without_expanding_it(host_list):
    with pytest.raises(ValueError, match="more than 200,000 hosts"):
        expand(host_list)


def test_a_query_gives_each_distinct_list_once():
    db = duckdb.connect()
    table = expand_distinct(db, "SELECT unnest(['a,b', 'a,b', 'g[1-2]', 'g[', 'None assigned'])")
    assert db.sql(f"FROM {table} ORDER BY 1").fetchall() == [
        ("a,b", ["a", "b"], None),
        ("g[", None, "the node list 'g[' is malformed"),
        ("g[1-2]", ["g1", "g2"], None),
    ]


def test_many_long_lists_are_refused_together():
    with pytest.raises(InputError, match="on average"):
        expand_distinct(duckdb.connect(), "SELECT 'r' || range || 'n[1-99999]' FROM range(1000)")
