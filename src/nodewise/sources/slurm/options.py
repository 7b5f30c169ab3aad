"""sbatch's options: their names, their abbreviations, and how they are read and written."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nodewise.domain.errors import ArgumentError, suggest
from nodewise.domain.hosts import Pattern, parse
from nodewise.domain.request import Request
from nodewise.domain.units import MIB, size_bytes, time_s

_SHORT = {
    "p": "partition", "J": "job-name", "t": "time", "N": "nodes", "n": "ntasks", "a": "array",
    "c": "cpus-per-task", "G": "gpus", "M": "clusters", "A": "account", "b": "begin",
    "B": "extra-node-info", "C": "constraint", "d": "dependency", "D": "chdir", "e": "error",
    "F": "nodefile", "i": "input", "L": "licenses", "m": "distribution", "o": "output",
    "q": "qos", "S": "core-spec", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SHORT_SWITCHES = {
    "H": "hold", "k": "no-kill", "O": "overcommit", "Q": "quiet", "s": "oversubscribe",
    "v": "verbose", "W": "wait",
}  # fmt: skip
_WITH_VALUE = {
    *_SHORT.values(), "gres", "gpus-per-node", "gpus-per-task", "ntasks-per-node", "cpus-per-gpu",
    "ntasks-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu", "tasks-per-node", "cluster",
    "acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment", "container",
    "container-id", "cores-per-socket", "cpu-freq", "deadline", "delay-boot", "export",
    "export-file", "extra", "gid", "gpu-bind", "gpu-freq", "gpus-per-socket", "gres-flags", "hint",
    "kill-on-invalid-dep", "mail-type", "mail-user", "mcs-label", "mem-bind", "mincpus", "network",
    "ntasks-per-core", "ntasks-per-socket", "open-mode", "power", "prefer", "priority", "profile",
    "reservation", "segment", "signal", "sockets-per-node", "switches", "thread-spec",
    "threads-per-core", "time-min", "tmp", "tres-bind", "tres-per-task", "uid", "wait-all-nodes",
    "wckey", "wrap",
}  # fmt: skip
# These take a value only after an equals sign.
_MAY_HAVE_VALUE = {
    "exclusive", "get-user-env", "nice", "no-kill", "oom-kill-step", "propagate", "requeue",
    "resv-ports",
}  # fmt: skip
_NAMES = sorted({
    *_WITH_VALUE, *_MAY_HAVE_VALUE, *_SHORT_SWITCHES.values(), "consolidate-segments", "contiguous",
    "ignore-pbs", "no-requeue", "parsable", "reboot", "spread-job", "spread-segments", "stepmgr",
    "test-only", "use-min-nodes",
})  # fmt: skip
_ALIASES = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
_NUMBER = "[0-9]{1,9}"
# A server reads anyone's script.
_MOST_OPTIONS = 1000
_MAIL_TYPES = re.compile(
    r"(?:^|,)(?:NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS"
    r"|TIME_LIMIT(?:_[589]0)?)(?:,|$)",
    re.IGNORECASE,
)


class UnknownOptionError(ArgumentError):
    """An option that is unlike any of sbatch's own, so a site's plug-in may add it."""


class RefusedValueError(ArgumentError):
    """A value whose meaning is plain, but that sbatch does not take."""


def each_option(words: Sequence[str]) -> Iterator[tuple[str, Any] | ArgumentError]:
    """Yields each option's full name with its value as read, or else what is wrong with it."""
    rest = list(reversed(words))
    for _ in range(_MOST_OPTIONS):
        if not rest:
            return
        try:
            name, text = _next_option(rest)
            yield name, _read(name, text)
        except ArgumentError as error:
            if isinstance(error, UnknownOptionError) and rest and not rest[-1].startswith("-"):
                rest.pop()
            yield error
    if rest:
        raise ArgumentError(f"It has more than {_MOST_OPTIONS:,} options. Give each one once.")


def _next_option(rest: list[str]) -> tuple[str, str]:
    word = rest.pop()
    if word.startswith("--"):
        written, equals, text = word[2:].partition("=")
        name = _full_name(written)
        if equals and name not in _WITH_VALUE | _MAY_HAVE_VALUE:
            raise ArgumentError(f"--{name} takes no value.")
    elif word.startswith("-") and word[1:2] in _SHORT:
        name, equals, text = _SHORT[word[1]], word[2:], word[2:]
    elif word.startswith("-") and word[1:2] in _SHORT_SWITCHES:
        rest += [f"-{word[2:]}"] if word[2:] and word[1] != "k" else []
        return _SHORT_SWITCHES[word[1]], ""
    else:
        hint = "Write options such as --gres=gpu:2 --time=60."
        raise ArgumentError(f"{word!r} is not an option of sbatch. {hint}")
    if name in _WITH_VALUE and not equals:
        if not rest:
            raise ArgumentError(f"{word} needs a value.")
        text = rest.pop()
    return name, text


def _full_name(written: str) -> str:
    """Any beginning that only one option has stands for that option."""
    begun = [written] if written in _NAMES else [n for n in _NAMES if n.startswith(written)]
    names = {_ALIASES.get(name, name) for name in begun}
    if len(names) == 1:
        return names.pop()
    hint = suggest(f"--{written}", [f"--{name}" for name in begun or _NAMES])
    wrong = f"'--{written}' is not an option of sbatch."
    # NVIDIA's Pyxis adds a family of options that look like --container.
    if begun or (hint.startswith("Did") and not written.startswith("container-")):
        raise ArgumentError(f"{wrong} {hint}")
    raise UnknownOptionError(f"{wrong} sbatch refuses it, unless a plug-in of this site adds it.")


def _read(name: str, text: str) -> Any:
    if name not in _READERS:
        return text
    reader, example = _READERS[name]
    try:
        return reader(text)
    except RefusedValueError as error:
        raise RefusedValueError(
            f"sbatch refuses --{name}={text}. Write --{name}={error}."
        ) from None
    except ValueError:
        wrong = f"--{name}={text} cannot be read. Write it like --{name}={example}."
        raise ArgumentError(wrong) from None


def _match(pattern: str, text: str) -> re.Match[str]:
    if not (found := re.fullmatch(pattern, text, re.IGNORECASE)):
        raise ValueError(text)
    return found


def _amount(text: str) -> int:
    digits, unit = _match(f"({_NUMBER})([KMGTP]?)B?", text).groups()
    return int(digits) << 10 * ("", "K", "M", "G", "T", "P").index(unit.upper())


def _count(text: str) -> int:
    if not 0 < (amount := _amount(text)) < 1e9:
        raise ValueError(text)
    return amount


def _nodes(text: str) -> tuple[int, int]:
    """Reads `2`, `2-8`, `2-8:2` or `2,4,8` as the fewest and the most."""
    counts = [_count(part) for part in re.split("[,-]", re.sub(f":{_NUMBER}$", "", text))]
    if "," not in text and counts != sorted(counts):
        raise ValueError(text)
    return min(counts), max(counts)


def _size(text: str) -> float:
    if (size := size_bytes(text)) is None:
        raise ValueError(text)
    if not re.fullmatch("[0-9]+(?:[KMGT]B?)?", text, re.IGNORECASE):
        raise RefusedValueError(size_text(size))
    return math.ceil(size / MIB) * MIB


def size_text(amount: float) -> str:
    """Returns bytes as sbatch takes them, rounded up to a MiB."""
    mib = math.ceil(amount / MIB)
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G" if mib else "0"


def _time(text: str) -> float:
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return math.inf
    if (seconds := time_s(text + "0" * text.endswith("-"))) is None:
        raise ValueError(text)
    # Slurm keeps limits in whole minutes, and takes 0 for none.
    return math.ceil(seconds / 60) * 60 or math.inf


def _array(text: str) -> tuple[int, int]:
    """Returns the number of tasks and the highest index."""
    spans = []
    for item in text.split("%")[0].split(","):
        first, last, step = _match(f"({_NUMBER})(?:-({_NUMBER})(?::({_NUMBER}))?)?", item).groups()
        spans.append(range(int(first), int(last or first) + 1, int(step or 1)))
    if not all(spans):
        raise ValueError(text)
    return sum(map(len, spans)), max(span[-1] for span in spans)


def gres_counts(text: str) -> dict[str, int]:
    """Returns `gpu:a100:2,shard` as `{"gpu:a100": 2, "shard": 1}`, or raises `ValueError`."""
    counts: dict[str, int] = {}
    for item in text.split(",") if text.lower() not in ("", "none") else ():
        parts = re.sub("^gres[/:]", "", item).split(":")
        is_counted = len(parts) > 1 and re.fullmatch(f"{_NUMBER}[KMGTP]?B?", parts[-1], re.I)
        amount = _amount(parts.pop()) if is_counted else 1
        name = _match(r"\w[\w.+-]*(?::\w[\w.+ -]*)?", ":".join(parts))[0]
        counts[name] = counts.get(name, 0) + amount
    return counts


def _gpus(text: str) -> dict[str, int]:
    return gres_counts(",".join(f"gpu:{item}" for item in text.split(",")))


def _per_task(text: str) -> dict[str, int]:
    return gres_counts(re.sub(r"(license|gres)/", "", text).replace("=", ":"))


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, _match(",*[^,].*", text)[0].split(","))))


def _hosts(text: str) -> list[Pattern]:
    # With a slash it names a file of hosts, which is not opened.
    return [] if "/" in text else parse(text)[0]


def _mail_types(text: str) -> str:
    if not _MAIL_TYPES.search(text):
        raise ValueError(text)
    return text


def _for(names: str, reader: Callable[[str], Any], example: str) -> dict[str, tuple[Any, str]]:
    return dict.fromkeys(names.split(), (reader, example))


_READERS = {
    **_for("ntasks ntasks-per-node ntasks-per-gpu sockets-per-node", _count, "2"),
    **_for("cpus-per-task cpus-per-gpu mincpus", _count, "2"),
    **_for("nodes", _nodes, "2"),
    **_for("mem mem-per-cpu mem-per-gpu", _size, "16G"),
    **_for("time time-min", _time, "12:00:00"),
    **_for("array", _array, "0-99"),
    **_for("gres", gres_counts, "gpu:a100:2"),
    **_for("gpus gpus-per-node gpus-per-task gpus-per-socket", _gpus, "2"),
    **_for("tres-per-task", _per_task, "cpu=4"),
    **_for("partition clusters", _names, "NAME"),
    **_for("nodelist exclude", _hosts, "node[01-04]"),
    **_for("exclusive", lambda text: _match("|exclusive|user|mcs|topo", text)[0], "user"),
    **_for("mail-type", _mail_types, "END,FAIL"),
}


def options(request: Request) -> list[str]:
    """Returns a request as options, quoted for a shell or a script. Its name is left out."""
    kind = f"{request.gres_type}:" if request.gres_type and "+" not in request.gres_type else ""
    gres = [f"gpu:{kind}{request.gpus_per_node}"] if request.gpus_per_node else []
    nodes = "-".join(str(n) for n in (request.nodes, request.most_nodes) if n)
    values = {
        "partition": ",".join(request.partitions),
        "account": request.account,
        "qos": request.qos,
        "nodes": nodes,
        "ntasks": request.tasks,
        "ntasks-per-node": request.tasks_per_node,
        "cpus-per-task": request.cpus_per_task,
        "cpus-per-gpu": request.cpus_per_gpu,
        "mincpus": request.min_cpus_per_node,
        "gres": ",".join([*gres, *(f"{key}:{n}" for key, n in request.other_gres)]),
        "gpus": request.gpus_per_job and f"{kind}{request.gpus_per_job}",
        "gpus-per-task": request.gpus_per_task and f"{kind}{request.gpus_per_task}",
        "constraint": request.constraint,
        "mem": request.mem_per_node_bytes is not None and size_text(request.mem_per_node_bytes),
        "mem-per-cpu": request.mem_per_cpu_bytes and size_text(request.mem_per_cpu_bytes),
        "mem-per-gpu": request.mem_per_gpu_bytes and size_text(request.mem_per_gpu_bytes),
        "time": "UNLIMITED" if request.unlimited else _time_text(request.time_limit_s),
        "time-min": _time_text(request.time_min_s),
        "nodelist": ",".join(request.nodelist),
        "exclude": ",".join(request.exclude),
    }
    switches = {"--exclusive": request.exclusive, "--overcommit": request.overcommit}
    return [
        *(f"--{name}={_on_one_line(str(value))}" for name, value in values.items() if value),
        *(name for name, is_set in switches.items() if is_set),
    ]


def _on_one_line(value: str) -> str:
    """A line break would end a script's comment, and make the rest a command."""
    return shlex.quote("".join(c if c.isprintable() else "?" for c in value))


def _time_text(seconds: float | None) -> str | None:
    if not seconds or seconds == math.inf:
        return None
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"
