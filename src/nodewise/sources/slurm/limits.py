"""Limits, from `scontrol show partition`, `sacctmgr -P show qos` and `scontrol show config`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import arrow_rows, provided, require_text

_COLUMNS = dict.fromkeys(("partition_name", "qos", "setting", "value"), pa.string())
_MEMORY = ("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode", "JobDefaults")
_OF_PARTITION = (
    "Default", "State", "MaxTime", "DefaultTime", "MinNodes", "MaxNodes", "MaxCPUsPerNode",
    "OverSubscribe", "AllowAccounts", "DenyAccounts", "AllowQos", "DenyQos", "QoS", *_MEMORY,
)  # fmt: skip
_OF_QOS = (
    "Flags", "MaxWall", "MaxTRES", "MaxTRESPerNode", "MaxTRESPU", "MaxTRESPA", "MinTRES", "GrpTRES",
    "MaxSubmitPU", "MaxSubmitPA", "GrpSubmit",
)  # fmt: skip
_OF_CLUSTER = (
    "EnforcePartLimits", "AccountingStorageEnforce", "JobSubmitPlugins", "MaxArraySize", *_MEMORY,
    "PriorityUsageResetPeriod", "PriorityDecayHalfLife",
)  # fmt: skip
_PARTITION = re.compile(r"^PartitionName=(\S+)(.*(?:\n[ \t]+\S+=.*)*)", re.MULTILINE)
_QOS_HEADER = re.compile(r"^ *(?=.*\bName\b)(?=.*\b(?:MaxWall|UsageFactor|MaxTRES))[\w| ]+$")
_CONFIG = re.compile(r"^(\w+) += ?(.*?) *$", re.MULTILINE)
_COMMAND = re.compile(r"\b(?:scontrol|sacctmgr) ")


def _detect(file: InputFile, options: ReadOptions) -> bool:
    """Returns whether one of the three outputs starts a file. Lower down it may be a job's name."""
    said = (line for line in file.head_lines if line.strip() and not _COMMAND.search(line))
    first, text = next(said, ""), "\n".join(file.head_lines)
    # Lines of slurm.conf lack the totals, and leave out what they inherit.
    is_partition = first.startswith("PartitionName=") and " TotalNodes=" in text
    is_config = first.startswith("Configuration data as of")
    return is_partition or _is_qos_header(first) or (is_config and "\nEnforcePartLimits " in text)


def limit_rows(text: str) -> list[dict[str, Any]]:
    """Returns rows of `limits` from any of the three outputs, or from several in a row.

    Raises:
        InputError: The QOS are printed in a form that leaves limits out.
    """
    rows = []
    for found in _PARTITION.finditer(text):
        stated = dict(re.findall(r"(\w+)=(\S*)", found[2]))
        if "TotalNodes" in stated:
            rows += _rows(_OF_PARTITION, stated, partition_name=found[1])
    config = dict(_CONFIG.findall(text))
    rows += _rows(_OF_CLUSTER, config) if "EnforcePartLimits" in config else []
    for stated in _each_qos(text.splitlines()):
        rows += _rows(_OF_QOS, stated, qos=stated["Name"])
    return rows


def _rows(settings: Sequence[str], stated: Mapping[str, str], **owner: str) -> list[dict[str, Any]]:
    """Every setting gets a row, so that one which has been lifted replaces what is stored."""
    return [{**owner, "setting": name, "value": stated.get(name, "")} for name in settings]


def _is_qos_header(line: str) -> bool:
    return len(line) < 2000 and bool(_QOS_HEADER.match(line)) and "Account" not in line.split("|")


def _each_qos(lines: Sequence[str]) -> Iterator[dict[str, str]]:
    names: list[str] = []
    for line in lines:
        if _is_qos_header(line):
            names = line.split("|")
            if not {"Name", "MaxWall", "MaxTRES", "Flags"} <= set(names):
                raise InputError(
                    "this list of QOS cuts limits short or leaves some out. Save the output of "
                    "`sacctmgr -P show qos`, without format=."
                )
        elif names and "|" in line and not _CONFIG.match(line):
            if len(cells := line.split("|")) != len(names) or not cells[names.index("Name")]:
                raise InputError(f"the QOS {cells[0][:40]!r} is cut short. Save the list again.")
            yield dict(zip(names, cells, strict=True))


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "a list of Slurm's limits")
    try:
        rows = limit_rows(file.path.read_text(encoding="utf-8", errors="replace"))
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    if not rows:
        raise InputError(
            f"{file.name} states no limit: save the output of `scontrol -a show partition`, "
            "`sacctmgr -P show qos` or `scontrol show config` instead."
        )
    with provided(intake, arrow_rows(rows, _COLUMNS)) as limits:
        intake.add("limits", file, f"FROM {limits}")


SOURCE = Source("slurm-limits", _detect, each_file(_read))
