"""`predict` and `place`, which take a job as sbatch would."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from nodewise.cli.building import Decorator, adapts
from nodewise.cli.helping import Shared
from nodewise.cli.options import ANY_PATH
from nodewise.cli.session import View, ask, show
from nodewise.domain.selection import Selection
from nodewise.questions.declaration import SELECTION

# The options of sbatch that shape a prediction. Its others are accepted as --name=value.
SBATCH_OPTIONS = (
    ("--gpus -G", "[MODEL:]N", "GPUs in all."),
    ("--gres", "gpu[:MODEL]:N", "GPUs on each node."),
    ("--gpus-per-node", "[MODEL:]N", "GPUs on each node."),
    ("--gpus-per-task", "[MODEL:]N", "GPUs for each task."),
    ("--nodes -N", "N", "Nodes."),
    ("--ntasks -n", "N", "Tasks."),
    ("--ntasks-per-node", "N", "Tasks on each node."),
    ("--cpus-per-task -c", "N", "Cores for each task."),
    ("--cpus-per-gpu", "N", "Cores for each GPU."),
    ("--mem", "SIZE", "RAM on each node."),
    ("--mem-per-cpu", "SIZE", "RAM for each core."),
    ("--mem-per-gpu", "SIZE", "RAM for each GPU."),
    ("--time -t", "DURATION", "The time limit, as 12:00:00."),
    ("--job-name -J", "NAME", "The job's name."),
    ("--array -a", "RANGE", "The tasks of an array."),
    ("--qos -q", "NAME", None),
    ("--constraint -C", "LIST", None),
    ("--nodelist -w", "LIST", None),
    ("--exclude -x", "LIST", None),
    ("--clusters -M", "NAME", None),
)
_BAD_VERDICT = 3
_LIKE_A_PATH = re.compile(r"/dev/|^[./~]|\.[a-z]+$")
# Declared, or Click would find its own short options inside a word such as -Jtrain.
_PASSED_ON_BY_PLACE = [
    flags.split()
    for flags, *_ in SBATCH_OPTIONS
    if flags.split()[0] not in ("--gpus", "--nodes", "--mem", "--time")
]
_sbatch_option = partial(click.option, cls=Shared, heading="As for sbatch")


def _words(metavar: str) -> Decorator:
    complete = ANY_PATH.shell_complete
    return click.argument(
        "words", metavar=metavar, nargs=-1, type=click.UNPROCESSED, shell_complete=complete
    )


@adapts(
    "predict",
    _words("[SCRIPT | JOB_ID]"),
    *(
        _sbatch_option(*flags.split(), metavar=metavar, help=text, hidden=not text)
        for flags, metavar, text in SBATCH_OPTIONS
    ),
    click.option(
        "--strict", is_flag=True, help=f"Exit with status {_BAD_VERDICT} on any verdict but fine."
    ),
    ignore_unknown_options=True,
)
def _predict(view: View, /, words: tuple[str, ...], strict: bool = False, **given: Any) -> None:
    selection = Selection(**{name: given.pop(name, None) for name in SELECTION})
    options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    job, rest = _split(words)
    target = job.get("script")
    if target is not None and not (Path(target).is_file() or _LIKE_A_PATH.search(target)):
        job = {"job_id": target}
    result = ask("predict", selection, options=rest + options, **job)
    show(result, view)
    if strict and result.figures["verdict"] not in ("fine", None):
        click.get_current_context().exit(_BAD_VERDICT)


@adapts(
    "place",
    _words("[SCRIPT]"),
    click.option("-G", "--gpus", metavar="[MODEL:]N", help="GPUs in all."),
    click.option("-N", "--nodes", metavar="N[-MAX]", help="Nodes to spread it over. Default: 1."),
    *(click.option(*flags, hidden=True) for flags in _PASSED_ON_BY_PLACE),
    ignore_unknown_options=True,
)
def _place(view: View, /, words: tuple[str, ...], **given: Any) -> None:
    script, options = _split(words)
    for name, number in (("gpus", float), ("nodes", int)):
        if (text := given.pop(name, None)) is not None:
            try:
                given[name] = number(text)
            except ValueError:
                options.append(f"--{name}={text}")
    for flag, *_ in _PASSED_ON_BY_PLACE:
        if (value := given.pop(flag[2:].replace("-", "_"), None)) is not None:
            options.append(f"{flag}={value}")
    show(ask("place", options=options, **script, **given), view)


def _split(given: tuple[str, ...]) -> tuple[dict[str, Any], list[str]]:
    """Returns the script, and the other words. As with sbatch it comes last, or else first."""
    words = list(given)
    if len(words) > 1 and Path(words[0]).is_file() and not words[1].startswith("-"):
        raise click.UsageError(f"Leave out the script's own arguments, from {words[1]!r} on.")
    target = next((words.pop(at) for at in (0, -1) if words and _is_target(words, at)), None)
    if target == "-":
        return {"script_text": sys.stdin.buffer.read().decode(errors="replace")}, words
    return {} if target is None else {"script": target}, words


def _is_target(words: list[str], at: int) -> bool:
    if words[at] != "-" and words[at].startswith("-"):
        return False
    return at == 0 or "=" in words[-2] or words[at] == "-" or Path(words[at]).is_file()
