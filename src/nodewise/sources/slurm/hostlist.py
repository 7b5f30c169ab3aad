"""Expands the host lists in a query's rows."""

import itertools

import pyarrow as pa
from duckdb import DuckDBPyConnection

from nodewise.domain.errors import InputError
from nodewise.domain.hosts import MAX_HOSTS, NO_HOSTS, Pattern, hosts_of, parse
from nodewise.domain.sql import is_in

# A file of long lists could still fill the memory, so the lists of one query are limited too.
MAX_HOSTS_IN_ALL = 5_000_000
MAX_MEAN_HOSTS = 1_000
_numbers = itertools.count()


def expand_distinct(db: DuckDBPyConnection, query: str) -> str:
    """Expands each distinct host list among the rows of a query with one column.

    Returns the name of a temporary table to left-join: `host_list`; `hosts`, null for none; and
    `hosts_problem`, the reason to reject a row with that list.
    """
    name = f"host_lists_{next(_numbers)}"
    db.execute(f"""
        CREATE TEMP TABLE {name}_seen AS SELECT host_list, count(*) AS uses,
            regexp_matches(host_list, '[\\[\\]\\s]|^,|,,|,$') OR strlen(host_list) > {MAX_HOSTS}
                AS is_pattern
        FROM ({query}) given(host_list) WHERE NOT {is_in("host_list", NO_HOSTS)} GROUP BY 1""")
    patterns = db.execute(f"SELECT host_list, uses FROM {name}_seen WHERE is_pattern").fetchall()
    db.register(f"{name}_expanded", _expand_all(patterns))
    db.execute(f"""
        CREATE TEMP TABLE {name} AS
        SELECT host_list, string_split(host_list, ',') AS hosts, NULL::VARCHAR AS hosts_problem
        FROM {name}_seen WHERE NOT is_pattern UNION ALL FROM {name}_expanded""")
    db.unregister(f"{name}_expanded")
    db.execute(f"DROP TABLE {name}_seen")
    return name


def _expand_all(host_lists: list[tuple[str, int]]) -> pa.Table:
    parsed: list[list[Pattern]] = []
    problems: list[str | None] = []
    total = 0
    for host_list, uses in host_lists:
        try:
            (patterns, size), problem = parse(host_list), None
        except ValueError as error:
            patterns, size, problem = [], 0, str(error)
        parsed.append(patterns)
        problems.append(problem)
        total += size * uses
    if total > max(MAX_HOSTS_IN_ALL, MAX_MEAN_HOSTS * sum(uses for _, uses in host_lists)):
        raise InputError(
            f"The node lists expand to {total:,} names, over the limit of {MAX_MEAN_HOSTS:,} "
            "a row on average. Check that the column holds node lists."
        )
    return pa.table(
        {
            "host_list": pa.array([text for text, _ in host_lists], pa.string()),
            "hosts": pa.array([hosts_of(one) or None for one in parsed], pa.list_(pa.string())),
            "hosts_problem": pa.array(problems, pa.string()),
        }
    )
