"""Stands in for Slurm's commands, as a prefix: `fake_slurm.py FOLDER env A=B sacct ...`.

It answers from FOLDER/state.json and adds each call to FOLDER/calls.jsonl. `faults` there maps a
pattern in a command line to what happens instead, and `answers` a command line to its output.
"""

import json
import os
import re
import sys
import time
from datetime import datetime
from pathlib import Path

FIELDS = "JobID JobIDRaw User State Submit Eligible Start End Elapsed AllocTRES NodeList JobName"


def option(words, name):
    return words[words.index(name) + 1] if name in words else None


def bound(words, name, default):
    text = option(words, name)
    return datetime.fromisoformat(f"{text}Z").timestamp() if text else default


def sacct(words, state):
    fields = [*FIELDS.split(), *state.get("more_fields", ())]
    if "--helpformat" in words:
        return " ".join(fields)
    if "-s" in words:
        return ""
    names = option(words, "-o").split(",")
    if unknown := set(names) - set(fields):
        sys.exit(f"sacct: error: Invalid field requested: {unknown}")
    start, end, ids = bound(words, "-S", 0), bound(words, "-E", 2**40), option(words, "-j")
    if not ids and end - start > state.get("longest_query_s", 2**41):
        sys.exit("sacct: error: Too wide of a date range in query")
    wanted = set((ids or "").split(","))
    found = [
        job
        for job in state["jobs"]
        if job.get("End", 2**40) >= start
        and (
            wanted & {job["JobID"].partition(".")[0], job.get("JobIDRaw")}
            if ids
            else job["Eligible"] < end
        )
    ]
    given = [word.partition("=")[2] for word in words if word.startswith("--delimiter=")]
    rows = [[str(job.get(name, "Unknown")) for name in names] for job in found]
    header = [] if {"-n", "-aDXnP"} & set(words) else [names]
    closing = [""] * ("-p" in words)
    return "\n".join((given[0] if given else "|").join(row + closing) for row in [*header, *rows])


def main(folder, words):
    state = json.loads((folder / "state.json").read_text())
    while words[0] == "env" or "=" in words[0]:
        words.pop(0)
    with (folder / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps(words) + "\n")
    for pattern, fault in state["faults"].items():
        if not re.search(pattern, " ".join(words)):
            continue
        if fault == "hang":
            (folder / "hanging").write_text(str(os.getpid()))
            time.sleep(60)
        elif fault == "once" and (folder / "failed").exists():
            continue
        (folder / "failed").touch()
        sys.exit(f"{words[0]}: error: Connection refused")
    answers = {
        "scontrol show config": "ClusterName = north",
        "scontrol -a -d show node": "NodeName=gpu01 CPUTot=8\n   Gres=gpu:a100:4",
        **state.get("answers", {}),
    }
    text = sacct(words, state) if words[0] == "sacct" else answers.get(" ".join(words), "")
    sys.stdout.buffer.write(os.fsencode(text + "\n"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
