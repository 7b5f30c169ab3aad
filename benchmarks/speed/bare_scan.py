"""The floor under any analysis: a process that only decodes some columns of the jobs."""

import sys
from pathlib import Path

import duckdb


def _decode(workspace: str, *columns: str) -> None:
    files = [str(file) for file in Path(workspace).glob("tables/jobs/*/*.parquet")]
    duckdb.read_parquet(files).aggregate(", ".join(f"last({name})" for name in columns)).fetchall()


if __name__ == "__main__":
    _decode(*sys.argv[1:])
