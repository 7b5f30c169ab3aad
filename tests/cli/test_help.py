"""The help, and one vocabulary for the command line and Python."""

import subprocess
import sys

import click
import pytest

from nodewise.cli import options
from nodewise.cli.like_sbatch import SBATCH_OPTIONS
from nodewise.questions import QUESTIONS
from support.examples import commands_in, every_command, parse

COMMANDS = dict(every_command())
WITHOUT_A_METHOD = {"backtest", "completion", "demo", "mcp", "serve", "simulate"}
# Python cannot use these words, or they would hide a built-in.
SPELLED_OTHERWISE = {"from": "test_from", "map": "mapping"}


def flags(command):
    """The first long flag of each option, without its dashes."""
    given = (option for option in command.params if isinstance(option, click.Option))
    longs = ([flag[2:] for flag in option.opts if flag.startswith("--")] for option in given)
    return {names[0] for names in longs if names}


@pytest.mark.parametrize("names", COMMANDS, ids=" ".join)
def test_every_command_has_an_example_of_itself_and_all_of_them_parse(names, workspace, run):
    examples = commands_in(run(workspace, *names, "--help").stdout)
    assert names in [parse(words)[: len(names)] for words in examples]


def test_a_wrong_example_would_be_noticed():
    for line in ("wast", "waste --output colour", "backtest jobs --form 2025", "job"):
        with pytest.raises(click.UsageError):
            parse(line.split())


def test_the_help_lists_every_command_under_a_heading(workspace, run):
    listing = run(workspace, "--help", "--full").stdout.partition("\nStart here:")[2]
    assert "\nLoad data:\n" in listing
    assert [name for name, *_ in COMMANDS if f"\n  {name} " not in listing] == []


@pytest.mark.parametrize(
    "names", [names for names in COMMANDS if " ".join(names) not in WITHOUT_A_METHOD], ids=" ".join
)
def test_a_command_and_its_method_use_the_same_words(names):
    arguments = QUESTIONS["_".join(names)].parameters
    shared = options.stacked(options.selection_options, options.view_options)
    own = flags(COMMANDS[names]) - flags(click.command()(shared(lambda: None)))
    own -= {"workspace", "engine", "every", "yes"}
    if names == ("predict",):
        # Its own are sbatch's, which the method takes as a list.
        own = {"options"}
    if names == ("place",):
        own -= {spelling.split()[0][2:] for spelling, *_ in SBATCH_OPTIONS} - set(arguments)
    spelled = {SPELLED_OTHERWISE.get(f, f.removeprefix("no-").replace("-", "_")) for f in own}
    assert spelled <= set(arguments)


@pytest.mark.parametrize("option", ["jobs --state", "fetch pai-2020 --only"])
def test_an_empty_list_does_not_mean_everything(option):
    with pytest.raises(click.UsageError, match=f"{option.split()[-1]} is empty"):
        parse([*option.split(), ""])


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_dashboard_takes_its_engine_from_the_settings(command, workspace, run):
    done = run(workspace, "--engine", "spark", command)
    assert done.exit_code == 2
    assert "engine.name" in done.stderr


def test_the_commands_process_does_without_pandas_and_arrow_still_works():
    script = (
        "from nodewise.cli.startup import start_lightly; start_lightly()\n"
        "import importlib.metadata, importlib.util, sys, numpy, pyarrow\n"
        "assert importlib.util.find_spec('sklearn') is None\n"
        "assert importlib.metadata.version('nodewise')\n"
        "assert pyarrow.array(numpy.arange(3)).to_pylist() == [0, 1, 2]\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_help_imports_no_engine():
    script = (
        "import sys; from nodewise.cli import cli\n"
        "cli(['--help'], standalone_mode=False)\n"
        "assert not {'duckdb', 'numpy', 'pyarrow', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
