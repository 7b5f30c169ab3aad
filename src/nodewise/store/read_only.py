"""Runs a user's query so that it can read the tables and nothing else.

DuckDB's own limits still let a query overwrite the files that it may read, and a SELECT may hold
a COPY in a WITH clause. So the parsed statement is checked as well.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from nodewise.domain.errors import NodewiseError
from nodewise.domain.sql import file_literal, literal
from nodewise.store.duck import DuckEngine

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")
_ONLY_SELECT = "sql runs one SELECT statement, and changes nothing. Load data with ingest."


def run_read_only(engine: DuckEngine, query: str, data_files: Iterable[Path]) -> pa.Table:
    """Returns the rows of `query`. The engine stays locked down afterwards.

    Raises:
        NodewiseError: It is not one SELECT over the tables, or the engine refused it.
    """
    _check(json.loads(engine.value(f"SELECT json_serialize_sql({literal(query)})")))
    allowed = ", ".join(f"{literal(str(file))}, {file_literal(file)}" for file in data_files)
    engine.db.execute(f"""
        SET allowed_paths = [{allowed}];
        SET enable_external_access = false;
        SET lock_configuration = true""")
    try:
        return engine.table(query)
    except duckdb.PermissionException:
        raise NodewiseError(
            "sql reads only the workspace's tables. Load files with ingest."
        ) from None
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except (duckdb.Error, pa.ArrowException, UnicodeError) as error:
        raise NodewiseError(f"The query failed. {error}") from None


def _check(parsed: dict[str, Any]) -> None:
    if parsed["error"] and parsed["error_type"] == "parser":
        raise NodewiseError(f"The query is not valid SQL: {parsed['error_message']}.")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise NodewiseError(_ONLY_SELECT)
    for node in _nodes(parsed["statements"]):
        kind = node.get("type")
        if isinstance(kind, str) and kind.endswith("_NODE") and kind not in _READING_NODES:
            raise NodewiseError(_ONLY_SELECT)
        if kind == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "").lower()
            if name not in _TABLE_FUNCTIONS:
                raise NodewiseError(
                    f"sql reads only the workspace's tables, so it cannot call {name}(). "
                    "SHOW TABLES lists them; load files with ingest."
                )


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting.extend(item.values())
        elif isinstance(item, list):
            waiting.extend(item)
