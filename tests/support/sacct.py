"""Writes records as sacct prints them."""

import base64
import gzip
import json
from pathlib import Path

CAPTURED = Path(__file__).parents[1] / "data" / "sacct"
GIB = 2**30


def parsable(records, columns=None, delimiter="|", *, header=True, closing=False):
    """`sacct -P` of dictionaries, or `-p` with `closing`. Nothing is escaped."""
    columns = columns or list(dict.fromkeys(name for record in records for name in record))
    rows = [[str(record.get(name, "")) for name in columns] for record in records]
    end = delimiter * closing + "\n"
    return "".join(delimiter.join(row) + end for row in [columns] * header + rows)


def fixed_width(records, widths, *, header=True):
    """Plain `sacct`, which counts bytes, aligns ids to the left and marks a cut with +."""

    def line(cells):
        text = b""
        for (name, width), cell in zip(widths.items(), cells, strict=True):
            data = str(cell).encode()
            data = data[: width - 1] + b"+" if len(data) > width else data
            text += (data.ljust(width) if name.startswith("JobID") else data.rjust(width)) + b" "
        return text + b"\n"

    top = line(name[:width] for name, width in widths.items())
    top += line("-" * width for width in widths.values())
    rows = (line(record.get(name, "") for name in widths) for record in records)
    return top * header + b"".join(rows)


def jobstats(summary):
    """The AdminComment that Jobstats writes."""
    content = summary if isinstance(summary, bytes) else json.dumps(summary).encode()
    return "JS1:" + base64.b64encode(gzip.compress(content, mtime=0)).decode()
