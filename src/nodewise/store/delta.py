"""Records in a table's Delta log which data files it consists of."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

MONTH = "month"


def month_of(file: str) -> str:
    """Returns the partition that a data file belongs to."""
    return file.split("/")[0].removeprefix(f"{MONTH}=")


def commit_files(folder: Path, schema: pa.Schema, files: Mapping[str, int]) -> int:
    """Makes `files` the content of the Delta table in `folder`, and returns its new version.

    The change is worked out from the log's head, so this also undoes a commit that a killed
    writer never published.
    """
    from deltalake import DeltaTable, Schema
    from deltalake.transaction import AddAction, RemoveAction

    full = Schema.from_arrow(schema.append(pa.field(MONTH, pa.string())))
    now_ms = int(time.time() * 1000)
    # deltalake fails on paths that hold `[` or `%41`, so it reaches the log through a plain one.
    with tempfile.TemporaryDirectory(prefix="nodewise-") as alias:
        Path(alias, "_delta_log").symlink_to((folder / "_delta_log").resolve())
        if DeltaTable.is_deltatable(alias):
            table = DeltaTable(alias)
        else:
            table = DeltaTable.create(alias, full, partition_by=[MONTH])
        present = {field.name for field in table.schema().fields}
        if added := [field for field in full.fields if field.name not in present]:
            table.alter.add_columns(added)
        held = set(pa.table(table.get_add_actions()).column("path").to_pylist())
        actions: list[AddAction | RemoveAction] = [
            RemoveAction(path, True, now_ms) for path in sorted(held - files.keys())
        ]
        for path in sorted(files.keys() - held):
            # Only the row count: statistics of columns would copy names into the log.
            stats = json.dumps({"numRecords": files[path]})
            size = (folder / path).stat().st_size
            actions.append(AddAction(path, size, {MONTH: month_of(path)}, now_ms, True, stats))
        table.create_write_transaction(actions, "append", table.schema(), [MONTH])
        return DeltaTable(alias).version()
