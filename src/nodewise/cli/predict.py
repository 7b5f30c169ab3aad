"""`predict` takes a job as sbatch would."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from nodewise.cli.building import adapts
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


@adapts(
    "predict",
    click.argument(
        "words",
        metavar="[SCRIPT | JOB_ID]",
        nargs=-1,
        type=click.UNPROCESSED,
        shell_complete=ANY_PATH.shell_complete,
    ),
    *(
        click.option(
            *flags.split(),
            metavar=metavar,
            help=text,
            hidden=not text,
            cls=Shared,
            heading="As for sbatch",
        )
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
    rest = list(words)
    job = {} if (target := take_target(rest)) is None else _job(target)
    result = ask("predict", selection, options=rest + options, **job)
    show(result, view)
    if strict and result.figures["verdict"] not in ("fine", None):
        click.get_current_context().exit(_BAD_VERDICT)


def take_target(words: list[str]) -> str | None:
    """Removes and returns the script. As with sbatch it comes last; first is accepted too."""
    if len(words) > 1 and Path(words[0]).is_file() and not words[1].startswith("-"):
        raise click.UsageError(f"Leave out the script's own arguments, from {words[1]!r} on.")
    return next((words.pop(at) for at in (0, -1) if words and _is_target(words, at)), None)


def _job(target: str) -> dict[str, str]:
    if target == "-":
        return {"script_text": sys.stdin.buffer.read().decode(errors="replace")}
    is_file = Path(target).is_file() or re.search(r"/dev/|^[./~]|\.[a-z]+$", target)
    return {"script" if is_file else "job_id": target}


def _is_target(words: list[str], at: int) -> bool:
    if words[at] != "-" and words[at].startswith("-"):
        return False
    return at == 0 or "=" in words[-2] or words[at] == "-" or Path(words[at]).is_file()
