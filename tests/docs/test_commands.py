"""Every `nodewise` command in the README and the manual, which includes the help's examples."""

import re
import shutil
import subprocess
from pathlib import Path

import click
import pytest

import nodewise
from nodewise.simulator import simulate
from support.examples import commands_in_markdown, parse
from support.manual_site import stand_ins, write_files
from support.records import job, load

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
WRITTEN = {words for page in PAGES for words in commands_in_markdown(page.read_text("utf-8"))}

# Commands that are parsed but not run here, and why.
ONLY_PARSED = {
    r"\bserve\b(?<!-serve)": "it does not end; tests/web and tests/deploy start it",
    r"^mcp\b": "it waits for a client; tests/web starts it with one",
    r"^sync\b": "it needs Slurm; tests/live and tests/deploy run it on a real one",
    r"--send": "it needs a mail server; tests/alerts runs it with one",
    r"^fetch\b": "it needs the internet; its own tests use a local mirror",
    r"^demo\b(?!.*--jobs)": "it is slow at full size; `make wheel-check` runs it",
    r"--engine spark": "it needs Spark, whose own tests run it",
}


def is_only_a_name(words):
    """A sentence may name a command without its arguments."""
    try:
        parse(words)
    except click.MissingParameter:
        return len(words) == 1
    except click.UsageError:
        pass
    return False


COMMANDS = sorted(words for words in WRITTEN if not is_only_a_name(words))
RUN = [words for words in COMMANDS if not re.search("|".join(ONLY_PARSED), " ".join(words))]


def test_commands_are_found_wherever_a_page_can_put_one():
    page = (
        "nodewise is a tool. Try `nodewise a\n--b`.\n\n    0 6 * * 1  nodewise c 'd e' # f\n\n"
        "```sh\nx | nodewise g - > h && nodewise i\ndocker run \\\n  nodewise nodewise j\n```\n"
    )
    expected = [("a", "--b"), ("c", "d e"), ("g", "-"), ("i",), ("j",)]
    assert sorted(commands_in_markdown(page)) == expected
    assert len(RUN) > 100


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_it_parses(words):
    assert parse(words) or words in (("--version",), ("--help",))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the examples' files and a loaded `workspace`, and the stand-ins for it."""
    folder = tmp_path_factory.mktemp("manual")
    workspace = nodewise.open(folder / "workspace")
    workspace.ingest(*simulate(folder, jobs=3000).files, strict=True)
    workspace.train()
    write_files(folder)
    # So few jobs fill only one month, which has none before it.
    month = f"{workspace.status().figures['data_end_at']:%Y-%m}"
    return folder, stand_ins(workspace) | {"last": month}


@pytest.mark.integration
@pytest.mark.parametrize("words", RUN, ids=" ".join)
def test_it_runs(words, site, run, tmp_path, monkeypatch):
    folder, replacements = site
    home = shutil.copytree(folder, tmp_path / "home")
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    if words[0] == "--workspace":
        words = words[2:]
    if "--month" in words:
        words = (*words[: words.index("--month") + 1], "last", *words[words.index("--month") + 2 :])
    if words[0] in ("undo", "remove"):
        words = (*words, "--yes")
    words = [replacements.get(word, word).replace("~", str(home)) for word in words]
    workspace = nodewise.open("new" if words[0] in ("ingest", "demo") else "workspace")
    piped = (home / "jobs.txt").read_bytes() if "-" in words else None
    done = run(workspace, *words, input=piped)
    assert done.exit_code == 0, done.output
    assert done.stdout.strip()
    assert not list(home.glob("new/rejects/*"))


@pytest.mark.slow
def test_a_backup_restores_elsewhere_and_takes_further_loads(tmp_path, run):
    original = nodewise.open(tmp_path / "workspace")
    load(original, jobs=[job("1"), job("2")])
    before = original.waste().figures
    page = (ROOT / "docs" / "operating.md").read_text("utf-8")
    back_up, restore = re.findall(r"(?m)^.*&& tar .*$", page)
    subprocess.run(["sh", "-ec", back_up], cwd=tmp_path, check=True)
    shutil.rmtree(original.path)
    subprocess.run(["sh", "-ec", restore], cwd=tmp_path, check=True)

    restored = nodewise.open(tmp_path / "restored" / "workspace")
    assert run(restored, "compact").exit_code == 0
    assert restored.waste().figures == before
    load(restored, jobs=[job("2"), job("3")])
    assert restored.sql("SELECT count(*) AS jobs FROM jobs").rows == [{"jobs": 3}]
    assert (tmp_path / "backup.tar.gz").stat().st_mode & 0o077 == 0
