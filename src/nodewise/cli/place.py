"""`place` takes a script, and sbatch's options beside its own."""

import sys
from typing import Any

import click

from nodewise.cli.building import adapts
from nodewise.cli.options import ANY_PATH
from nodewise.cli.predict import SBATCH_OPTIONS, take_target
from nodewise.cli.session import View, ask, show

# Declared, or Click would find its own short options inside a word such as -Jtrain.
_PASSED_ON = [
    flags.split()
    for flags, *_ in SBATCH_OPTIONS
    if flags.split()[0] not in ("--gpus", "--nodes", "--mem", "--time")
]


@adapts(
    "place",
    click.argument(
        "words",
        metavar="[SCRIPT]",
        nargs=-1,
        type=click.UNPROCESSED,
        shell_complete=ANY_PATH.shell_complete,
    ),
    *(click.option(*flags, hidden=True) for flags in _PASSED_ON),
    ignore_unknown_options=True,
)
def _place(view: View, /, words: tuple[str, ...], **given: Any) -> None:
    rest = list(words)
    if (script := take_target(rest)) == "-":
        given["script_text"] = sys.stdin.buffer.read().decode(errors="replace")
    elif script is not None:
        given["script"] = script
    for flag, *_ in _PASSED_ON:
        if (value := given.pop(flag[2:].replace("-", "_"), None)) is not None:
            rest.append(f"{flag}={value}")
    show(ask("place", options=rest, **given), view)
