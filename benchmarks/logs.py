"""Scores `nodewise explain log` on a folder of logs, by cause.

    python benchmarks/logs.py FOLDER

FOLDER/labels.csv has the columns file, cause and evidence_line.
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

import nodewise

COLUMNS = ("logs", "right", "unknown", "wrong", "same line")


def score(folder: Path) -> tuple[dict[str, Counter[str]], list[str]]:
    """Returns the counts for each labelled cause, and a line for each difference."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    differences = []
    with (folder / "labels.csv").open(newline="") as file:
        labels = list(csv.DictReader(file))
    for label in labels:
        found = nodewise.explain_log(folder / label["file"]).figures
        cause, line = found["cause"], str(found["evidence_line"] or "")
        outcome = (
            "right" if cause == label["cause"] else "unknown" if cause == "unknown" else "wrong"
        )
        is_same = outcome == "right" and line == label["evidence_line"]
        counts[label["cause"]].update(["logs", outcome, *["same line"] * is_same])
        if not is_same:
            expected = f"{label['cause']} {label['evidence_line']}"
            differences.append(f"{label['file']}: {cause} {line}, labelled {expected}")
    return counts, differences


if __name__ == "__main__":
    by_cause, lines = score(Path(sys.argv[1]))
    print(f"{'':14}", *(f"{column:>9}" for column in COLUMNS))
    for name, row in [*sorted(by_cause.items()), ("all", sum(by_cause.values(), Counter()))]:
        print(f"{name:14}", *(f"{row[column]:9}" for column in COLUMNS))
    print(*lines, sep="\n")
