"""Reads a batch script, and options that override it, as sbatch does."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from nodewise.domain import hosts
from nodewise.domain.errors import ArgumentError
from nodewise.domain.request import Request
from nodewise.sources.slurm.options import RefusedValueError, UnknownOptionError, each_option

Given = dict[str, Any]

_DIRECTIVE = re.compile("#SBATCH|#SLURM")
# sbatch refuses two options of one group, wherever each is given.
_RIVALS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("gpus-per-task", "ntasks-per-gpu"),
)
_GPU_OPTIONS = ("gpus", "gres", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_FROM_PBS = {
    r"(?<!\S)-q\s*(\S+)": "partition", r"(?<!\S)-N\s*(\S+)": "job-name",
    r"(?<!\S)-A\s*(\S+)": "account", r"\bwalltime=([0-9]+:[0-9]+:[0-9]+)": "time",
    r"\bnodes=([0-9]+)": "nodes", r"\bppn=([0-9]+)": "ntasks-per-node", r"\bmem=(\w+)": "mem",
}  # fmt: skip


def read_request(script: str | None, options: str | Sequence[str] = ()) -> Request:
    """Returns the request of a script's `#SBATCH` lines, and of options that override them.

    Raises:
        ArgumentError: One of the options cannot be read. A script's faults are `refusals`.
    """
    typed: Given = {}
    errors: list[ArgumentError] = []
    for option in each_option(_words(options) if isinstance(options, str) else options):
        if isinstance(option, RefusedValueError):
            errors.append(option)
        elif isinstance(option, ArgumentError):
            raise option
        else:
            typed[option[0]] = option[1]
    given: Given = {}
    lines = (script or "").removeprefix("\ufeff").split("\n")
    head = list(takewhile(_is_no_command, lines))
    _add(given, errors, list(_directives(head)))
    if "ignore-pbs" not in given | typed:
        _add(given, errors, list(_translated(head)))
    given |= typed
    request = _request(given)
    refusals = [
        *(() if script is None else _script_faults(script)),
        *(str(error) for error in errors if not isinstance(error, UnknownOptionError)),
        *_contradictions(given, request),
    ]
    notes = [str(error) for error in errors if isinstance(error, UnknownOptionError)]
    return replace(request, refusals=tuple(refusals), notes=(*notes, *_ignored(lines, len(head))))


def _is_no_command(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def _starts_another_part(line: str) -> bool:
    return bool(_DIRECTIVE.match(line)) and line.split()[1:2] in (["hetjob"], ["packjob"])


def _directives(head: Sequence[str]) -> Iterator[str]:
    """Of a heterogeneous job this reads the first part."""
    for line in head:
        if found := _DIRECTIVE.match(line):
            if _starts_another_part(line):
                return
            yield line[found.end() :]


def _translated(head: Sequence[str]) -> Iterator[str]:
    """Lines for PBS count too, and outrank the others."""
    for line in head:
        for pattern, name in _FROM_PBS.items() if line.startswith("#PBS") else ():
            if found := re.search(pattern, line):
                yield f"--{name}={found[1]}"


def _words(line: str, *, comments: bool = False) -> list[str]:
    try:
        return shlex.split(line, comments=comments)
    except ValueError:
        raise ArgumentError(f"A quote is not closed in {line.strip()!r}. Close it.") from None


def _add(given: Given, errors: list[ArgumentError], lines: Sequence[str]) -> None:
    words = []
    for line in lines:
        try:
            words += _words(line, comments=True)
        except ArgumentError as error:
            errors.append(error)
    for option in each_option(words):
        if isinstance(option, ArgumentError):
            errors.append(option)
        else:
            given[option[0]] = option[1]


def _script_faults(script: str) -> Iterator[str]:
    if script.startswith("\ufeff") or "\r\n" in script:
        yield "The script was saved for Windows, which sbatch refuses. Run dos2unix on it."
    if not script.removeprefix("\ufeff").startswith("#!"):
        yield "This is not a batch script: its first line must be like #!/bin/bash."


def _ignored(lines: Sequence[str], read: int) -> Iterator[str]:
    if late := [line.strip() for line in lines[read:] if line.startswith("#SBATCH")]:
        yield f"sbatch stops reading at the first command, so it ignores: {'; '.join(late)}."
    if indented := [line.strip() for line in lines[:read] if re.match(r"\s+#SBATCH", line)]:
        yield f"sbatch ignores lines that are indented: {'; '.join(indented)}."
    if any(map(_starts_another_part, lines[:read])):
        yield "Only the first part of this heterogeneous job is judged and priced."


def _request(given: Given) -> Request:
    per_task = given.get("tres-per-task", {})
    gpus = {
        name: {key: n for key, n in counts.items() if key.partition(":")[0] == "gpu" and n}
        for name, counts in ({"gpus-per-task": per_task} | given).items()
        if name in _GPU_OPTIONS
    }
    total = {name: sum(gpus.get(name, {}).values()) or None for name in _GPU_OPTIONS}
    types = {key.partition(":")[2] for counts in gpus.values() for key in counts}
    gres_type = "+".join(sorted(types - {""})) or None
    on_sockets = (total["gpus-per-socket"] or 0) * given.get("sockets-per-node", 1)
    tasks, (nodes, most) = given.get("ntasks"), given.get("nodes", (None, None))
    if tasks and nodes:
        nodes, most = min(nodes, tasks), min(most, tasks)
    memory = {name: given.get(name) for name in _RIVALS[0]}
    array_tasks, array_last = given.get("array", (None, None))
    request = Request(
        cluster=given.get("clusters", [None])[0],
        partitions=given.get("partition", ()),
        account=given.get("account", "").lower() or None,
        qos=given.get("qos", "").lower() or None,
        job_name=given.get("job-name"),
        nodes=nodes,
        most_nodes=None if most == nodes else most,
        tasks=tasks,
        tasks_per_node=given.get("ntasks-per-node"),
        cpus_per_task=given.get("cpus-per-task", per_task.get("cpu")),
        cpus_per_gpu=given.get("cpus-per-gpu"),
        min_cpus_per_node=given.get("mincpus"),
        gpus_per_job=total["gpus"],
        gpus_per_node=total["gres"] or total["gpus-per-node"] or on_sockets or None,
        gpus_per_task=total["gpus-per-task"],
        gres_type=gres_type,
        gpu_model=gres_type and gres_type.lower(),
        other_gres=tuple(
            (key, n) for key, n in given.get("gres", {}).items() if n and key not in gpus["gres"]
        ),
        mem_per_node_bytes=0 if memory["mem-per-cpu"] == 0 else memory["mem"],
        mem_per_cpu_bytes=memory["mem-per-cpu"] or None,
        mem_per_gpu_bytes=memory["mem-per-gpu"] or None,
        time_limit_s=None if given.get("time") == math.inf else given.get("time"),
        time_min_s=given.get("time-min"),
        unlimited=given.get("time") == math.inf,
        exclusive=given.get("exclusive") in ("", "exclusive"),
        overcommit="overcommit" in given,
        constraint=given.get("constraint") or None,
        nodelist=tuple(dict.fromkeys(hosts.hosts_of(given.get("nodelist", [])))),
        exclude=tuple(dict.fromkeys(hosts.hosts_of(given.get("exclude", [])))),
        array_tasks=array_tasks,
        array_last=array_last,
    )
    if not (per_gpu := given.get("ntasks-per-gpu")):
        return request
    if request.gpus:
        return replace(request, tasks=tasks or per_gpu * request.gpus)
    return replace(request, gpus_per_job=tasks and math.ceil(tasks / per_gpu))


def _contradictions(given: Given, request: Request) -> Iterator[str]:
    """Yields what the options that a `Request` does not keep get wrong."""
    for rivals in _RIVALS:
        if len(both := [f"--{name}" for name in rivals if name in given]) > 1:
            yield f"sbatch takes only one of {' and '.join(both)}. Remove the other."
    if request.gres_type and any(given.get(name, {}).get("gpu") for name in _GPU_OPTIONS):
        yield "It asks for GPUs both with and without a type. Name the type each time."
    if "gpus-per-socket" in given and "sockets-per-node" not in given:
        yield "--gpus-per-socket needs --sockets-per-node."
    if "ntasks-per-gpu" in given and not request.gpus:
        yield "--ntasks-per-gpu needs --gpus or --ntasks."
