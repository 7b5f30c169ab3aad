"""Runs a file through detection and its reader, without the cost of storing it."""

import random
import re
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

from nodewise.domain.errors import NodewiseError
from nodewise.domain.progress import silent
from nodewise.loading.load import staging_for
from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.files.opening import open_inputs
from nodewise.sources.registry import source_for
from nodewise.store.storage import Store

_DEBRIS = [
    *(b"", b"\n", b"|", b",", b";", b'"', b"'", b"=", b":", b"[", b"]", b"{", b"}", b"(", b" "),
    *(b"-1", b"0", b"9" * 30, b"1e308", b"nan", b"inf", b"null", b"\\", b"\\ud800", b"\r", b"\t"),
    *("é²٣".encode(), b"9999-99-99T99:99:99", b"0001-01-01T00:00:00", b"[1-999999999]"),
]


@dataclass
class Staged:
    format: str
    rows: list
    rejects: dict
    notes: list

    def by(self, key):
        return {row[key]: row for row in self.rows}

    def column(self, name):
        return [row[name] for row in self.rows]

    def values(self, *columns):
        rows = [tuple(row[column] for column in columns) for row in self.rows]
        return sorted(rows, key=repr)


def stage(workspace, path, *, format=None, zone="UTC", **options):
    """What the reader gives for one file: its rows, each bad line's reason, and its notes."""
    options = ReadOptions(ZoneInfo(zone), **options)
    file = InputFile(path.name, path, is_text=path.suffix not in (".db", ".parquet"))
    with staging_for(Store(workspace.path), options, silent) as staging:
        return _staged(staging, file, format)


def read(folder, content, name="table.csv", timezone="UTC", **options):
    """The same for this text or these bytes, unpacked as by an ingest. Rows are by id or node."""
    path = Path(folder, name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    options = ReadOptions(ZoneInfo(timezone), **options)
    with staging_for(Store(Path(folder, "unused")), options, silent) as staging:
        (file,) = open_inputs([path], staging).files
        return _staged(staging, file, None, order="ORDER BY 2, 3")


def _staged(staging, file, format, order=""):
    source, engine = source_for(file, staging.options, format), staging.engine
    staging.begin(file, source.name)
    source.read([file], staging)
    tables = staging.incoming.values()
    rows = [row for table in tables for row in engine.rows(f"FROM {table} {order}")]
    rejects = {row["_line"]: row["_problem"] for row in engine.rows(f"FROM {staging.rejects}")}
    return Staged(source.name, rows, rejects, staging.files[file].notes)


def damaged(content, seed):
    """`content` with debris in a few random places, and sometimes cut short."""
    chance, data = random.Random(seed), bytearray(content)
    for _ in range(chance.choice([1, 3, 10, 30])):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 4, 12])] = chance.choice(_DEBRIS)
    if chance.random() < 0.2:
        del data[chance.randrange(len(data) + 1) :]
    return bytes(data).decode(errors="replace").encode()


def fuzz(workspace, path, content, seeds, damage=damaged, **options):
    """How many damaged copies still gave rows. Anything but a refusal is raised."""
    loaded = 0
    for seed in seeds:
        path.write_bytes(damage(content, seed))
        try:
            loaded += bool(stage(workspace, path, **options).rows)
        except NodewiseError:
            continue
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return loaded


def with_odd_values(content, seed):
    """JSON that is still valid, with a few values of another size or type."""
    chance, odd = random.Random(seed), ['""', '"-1"', "9" * 30, '"é²"', "[1]", "{}", "null", "true"]
    value = r'(?m)(?<=":) ?("[^"]*"|[0-9]+)(?=,?$)'
    return re.sub(value, lambda it: chance.choice([*odd, *70 * [it[0]]]), content.decode()).encode()
