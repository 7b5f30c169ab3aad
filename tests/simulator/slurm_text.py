"""A plain reader of the simulator's files that shares no code with it or with the product."""

import base64
import gzip
import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

FAILED = {"FAILED", "OUT_OF_MEMORY", "NODE_FAIL"}


def instant(text):
    return None if text in ("None", "Unknown") else datetime.fromisoformat(text)


def seconds(text):
    days, _, clock = text.rpartition("-")
    parts = reversed(clock.split(":"))
    return int(days or 0) * 86_400 + sum(float(part) * 60**i for i, part in enumerate(parts))


def tres(text):
    return dict(item.split("=") for item in text.split(",") if item)


def hosts(text):
    if text == "None assigned":
        return []
    prefix, _, ranges = text.rstrip("]").partition("[")
    if not ranges:
        return [text]
    bounds = [part.split("-") for part in ranges.split(",")]
    return [f"{prefix}{n:02d}" for b in bounds for n in range(int(b[0]), int(b[-1]) + 1)]


def rows(path):
    header, *lines = path.read_text().splitlines()
    columns = header.split("|")
    return [dict(zip(columns, line.split("|"), strict=True)) for line in lines]


@dataclass
class Job:
    row: dict
    steps: list = field(default_factory=list)

    def __post_init__(self):
        row = self.row
        self.id, self.user, self.name = row["JobID"], row["User"], row["JobName"]
        self.state = row["State"].split()[0]
        self.failed = self.state in FAILED
        self.submit, self.start, self.end = (instant(row[c]) for c in ("Submit", "Start", "End"))
        self.hours = seconds(row["Elapsed"]) / 3600
        self.nodes = hosts(row["NodeList"])
        allocation = tres(row["AllocTRES"])
        self.gpus = int(allocation.get("gres/gpu", 0))
        self.cores = int(allocation.get("cpu", 0))
        self.mem_gib = int(allocation.get("mem", "0G").removesuffix("G"))

    @cached_property
    def jobstats(self):
        payload = self.row["AdminComment"].removeprefix("JS1:")
        if payload in ("", "Short", "None"):
            return None
        return json.loads(gzip.decompress(base64.b64decode(payload)))


def read_jobs(path):
    jobs = []
    for row in rows(path):
        if "." in row["JobID"]:
            assert row["JobID"].split(".")[0] == jobs[-1].id
            jobs[-1].steps.append(row)
        else:
            jobs.append(Job(row))
    return jobs


def read_nodes(path):
    nodes = {}
    for record in path.read_text().strip().split("\n\n"):
        node = dict(re.findall(r"(\w+)=(\S*)", record))
        node["gpus"] = int(tres(node["CfgTRES"]).get("gres/gpu", 0))
        node["cores"] = int(node["CPUTot"])
        node["mem_gib"] = int(node["RealMemory"]) // 1024
        nodes[node["NodeName"]] = node
    return nodes
