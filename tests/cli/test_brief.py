"""Every command's default output is short and in the users' words, and `--full` has the rest."""

import ast
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

import nodewise
from nodewise import Result, Table
from nodewise.demo import open_demo
from nodewise.domain.progress import silent
from nodewise.domain.result import SIMULATED_NOTE, Detail
from nodewise.questions import QUESTIONS
from nodewise.render import terminal
from support.examples import every_command
from support.records import job, load

ROOT = Path(__file__).parents[2]
# In place of the flag, it makes a command work out its whole answer.
NEVER_BRIEF = property(lambda _: False, lambda *_: None)
WIDTHS = (80, 100, 120)
# The words of documented keys, which headings spell otherwise.
RESPELT = {("units.py", "at stake"), ("units.py", "log odds")}
JARGON = re.compile(
    r"\b(headroom|ledger|lesser|puts? (\w+ )?away|stakes?|log.odds|q-value|worst score)\b", re.I
)
# What the commands that need arguments are given. Any other is run bare.
ARGUMENTS = {
    "job": "{job}",
    "run": "{run}",
    "node": "{node}",
    "explain": "job {job}",
    "predict": "--user {user} --gpus 1 --time 2:00:00",
    "place": "--gpus 1 --time 2:00:00",
    "acknowledge": "{warning}",
    "snooze": "{warning}",
    "advised": "{user}",
    "report": "--to {folder}/report.html",
    "ingest": "{folder}/more.csv",
    "erase": "{user} --yes",
    "remove": "--cluster simulated --yes",
    "undo": "--yes",
}
NOT_WALKED = {"sql": "it prints the rows asked for", "sync": "needs Slurm", "fetch": "downloads"}
CHANGES = ("ingest", "undo", "remove", "erase", "compact")
WALKED = sorted(
    (name for name, it in QUESTIONS.items() if it.section and name not in NOT_WALKED),
    key=lambda name: CHANGES.index(name) if name in CHANGES else -1,
)


def printed(result, width=80, **view):
    screen = io.StringIO()
    terminal.print_result(result, Console(file=screen, width=width), **view)
    return screen.getvalue()


def assert_brief(text, width):
    assert sum(max(-(-len(line) // width), 1) for line in text.splitlines()) <= 35, text
    assert len(text.split()) <= 250, text


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brief")
    workspace = open_demo(str(folder / "demo"), jobs=3000, seed=0, progress=silent)
    (folder / "more.csv").write_text("job_id,cluster,state,elapsed_s\nx,simulated,FAILED,60\n")
    names = workspace.sql("""SELECT job_id AS job, nodes[1] AS node, user_name AS user FROM jobs
        WHERE state = 'FAILED' AND gpus > 0 ORDER BY elapsed_s DESC, job_id LIMIT 1""").rows[0]
    names["run"] = workspace.runs().table().rows[0]["run_id"]
    names["warning"] = workspace.warnings().table().rows[0]["id"]
    return workspace, names | {"folder": folder}


@pytest.mark.parametrize("name", WALKED)
def test_a_command_is_brief_and_plain_and_keeps_what_makes_it_safe(name, demo, run, monkeypatch):
    (workspace, names), shown = demo, []
    with monkeypatch.context() as patch:
        patch.setattr(terminal, "print_result", lambda result, *_, **__: shown.append(result))
        patch.setattr(nodewise.Workspace, "_is_brief", NEVER_BRIEF)
        words = [*QUESTIONS[name].path.split("/"), *ARGUMENTS.get(name, "").format(**names).split()]
        done = run(workspace, *words)
    assert done.exit_code == 0, done.output
    (result,) = shown
    for width in WIDTHS:
        assert_brief(printed(result, width, workspace="/srv/nodewise"), width)
    brief = " ".join(printed(result).split())
    kept = [*result.summary[:1], *[SIMULATED_NOTE] * result.simulated]
    kept += [lines for purpose, lines in result.commands.items() if not isinstance(purpose, Detail)]
    kept += [note for note in result.notes if "Costs assume" in note and brief.count("$")]
    assert [text for text in kept if " ".join(text.split()) not in brief] == []
    keys = [*result.figures, *(key for table in result.tables.values() for key in table.columns)]
    titles = [each.title for each in (*result.tables.values(), *result.charts)]
    read = [printed(result, full=True), *map(result.label, keys), *titles]
    assert not JARGON.search(re.sub(r"--table \w+", "", "\n".join(read)))


@pytest.mark.parametrize("options", ["", "--by account", "--user {user} --since 2d"])
@pytest.mark.parametrize("name", [name for name in WALKED if "by" in QUESTIONS[name].parameters])
def test_a_brief_view_is_that_of_the_whole_answer(name, options, demo, run, monkeypatch):
    workspace, names = demo
    words = [*QUESTIONS[name].path.split("/"), *options.format(**names).split()]
    assert_same_when_whole(run, monkeypatch, workspace, *words)


@pytest.mark.parametrize("name", ["failures", "efficiency", "queue"])
def test_a_brief_view_falls_back_on_the_same_tables(name, workspace, run, monkeypatch):
    load(workspace, jobs=[job(1, partition_name=None), job(2, 5, partition_name=None)])
    assert_same_when_whole(run, monkeypatch, workspace, name)


def assert_same_when_whole(run, monkeypatch, workspace, *words):
    brief = run(workspace, *words)
    monkeypatch.setattr(nodewise.Workspace, "_is_brief", NEVER_BRIEF)
    assert (brief.exit_code, brief.stdout) == (0, run(workspace, *words).stdout)


@pytest.mark.parametrize("names", [(), *dict(every_command())], ids=" ".join)
def test_help_is_brief_and_plain(names, workspace, run):
    text = run(workspace, *names, "--help", terminal_width=78).stdout
    assert_brief(text, 80)
    assert not JARGON.search(text)
    assert run(workspace, *names, "--help", "--full").exit_code == 0


def test_the_full_help_describes_the_shared_options(workspace, run):
    short, full = (run(workspace, "waste", "--help", *more).stdout for more in ([], ["--full"]))
    assert "--gpu-model" in short
    assert ("Only this GPU model" in short, "Only this GPU model" in full) == (False, True)


def test_no_sentence_in_the_source_or_the_manual_has_our_jargon():
    found = []
    for path in Path(nodewise.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        found += [
            (path.name, node.value)
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            if id(node) not in docstrings and " " in node.value
            if JARGON.search(re.sub(r"`[^`]*`|'\w+'", "", node.value))
        ]
    for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        prose = re.sub(r"`[^`]*`", "", path.read_text().replace("```", ""))
        found += [(path.name, word[0]) for word in JARGON.finditer(prose)]
    assert set(found) - RESPELT == set()


LONG = Result(
    "Title",
    summary=["The answer.", Detail("Background.")],
    tables={key: Table.of(key, [{"row": f"{key}{n}"} for n in range(40)]) for key in "abc"},
    commands={"Paste": "\n".join(f"#SBATCH --line={n}" for n in range(20))},
    notes=["A caveat.", Detail("The method."), "A caveat."],
)


def test_rows_give_way_and_caveats_and_lines_to_paste_do_not():
    text = printed(LONG)
    assert_brief(text, 80)
    assert (text.count("A caveat."), text.count("#SBATCH")) == (1, 20)
    assert ("a (4 of 40)" in text, text.endswith("Add --full for more.\n")) == (True, True)
    assert [word for word in ("Background", "method", "a4", "b0") if word in text] == []


def test_full_and_a_limit_give_what_was_asked_for():
    assert all(word in printed(LONG, full=True) for word in ("Background", "method", "c14"))
    assert "a39" in printed(LONG, limit=0)


def test_a_heading_takes_at_most_two_lines():
    keys = [f"idle_hours_in_jobs_of_kind_{n}" for n in range(9)]
    text = printed(Result("", tables={"t": Table.of("Rows", [dict.fromkeys(keys, 1)])}))
    assert text.partition("Rows\n")[2].partition("─")[0].count("\n") == 2


@pytest.fixture(scope="module")
def spaced(tmp_path_factory):
    workspace = nodewise.open(tmp_path_factory.mktemp("site") / "my site")
    load(workspace, jobs=[job(1, state="FAILED", user_name="ada", nodes=["n1"])])
    return workspace


def test_a_suggested_command_keeps_the_workspace_and_the_filters(spaced, run):
    line = f"`nodewise jobs --where outcome=failed --user ada --workspace '{spaced.path}'`"
    assert line in run(spaced, "failures", "-u", "ada").stdout
    assert f"`nodewise nodes --workspace '{spaced.path}'`" in run(spaced, "node", "x").stderr


def test_a_line_to_paste_names_the_workspace_and_a_mail_stays_as_it_is():
    lines = {"Run": "nodewise job 7", "Mail": "nodewise found this.\nRead it."}
    text = printed(Result("", commands=lines), workspace="/my site")
    assert "nodewise job 7 --workspace '/my site'\n" in text
    assert lines["Mail"] in text


def test_the_next_step_gets_only_the_filters_that_it_takes(workspace, run):
    waiting = job(2, state="PENDING", user_name="ada", started_at=None, ended_at=None)
    load(workspace, jobs=[job(1, user_name="ada"), waiting])
    text = run(workspace, "queue", "--since", "30d", "-u", "ada").stdout
    assert f"`nodewise now --user ada --workspace {workspace.path}`" in text
    text = run(workspace, "overview", "--since", "30d", "-u", "ada").stdout
    assert f"`nodewise warnings --user ada --workspace {workspace.path}`" in text


def test_no_other_table_stands_in_when_no_row_matches(spaced, run):
    text = run(spaced, "waste", "--by", "user", "--where", "jobs>9").stdout
    assert ("No row of the table breakdown matches" in text, "─" in text) == (True, False)


def test_a_limit_lengthens_the_table_that_was_cut():
    assert "c39" in printed(replace(LONG, brief_tables=["c"]), limit=0)


def test_all_warnings_are_all_listed(workspace, run):
    idle = {"hours": 150, "gpus": 4.0, "gpu_util": 0.05}
    load(workspace, jobs=[job(n, user_name=f"user{n}", **idle) for n in range(20)])
    ids = [row["id"] for row in workspace.warnings(all=True).table().rows]
    text = run(workspace, "warnings", "--all").stdout
    assert len(ids) >= 20
    assert ([key for key in ids if key not in text], "--all" in text) == ([], False)


def test_sums_of_money_say_what_days_they_cover(spaced, run):
    day = f"{job(1)['started_at']:%-d %B %Y}"
    for command in ("overview", "waste", "failures", "efficiency"):
        assert f"all data, {day} to {day}" in run(spaced, command).stdout.splitlines()[0]


def test_json_is_whole_without_full(spaced, run):
    notes = json.loads(run(spaced, "failures", "-o", "json").stdout)["notes"]
    assert any(note.startswith("A failure rate is") for note in notes)


def test_a_site_without_gpus_is_asked_for_no_gpu_data(workspace, run):
    load(workspace, jobs=[job(n, start=n, gpus=0.0, state="FAILED") for n in range(12)])
    for command in ("overview", "status", "waste", "efficiency", "failures", "advice"):
        text = " ".join(run(workspace, command).stdout.split())
        assert not re.search("GPU[- ](hour|use|model)|VRAM", text), text


def test_what_was_not_measured_is_not_shown_as_zero(spaced, run):
    assert "1 job. " in run(spaced, "status").stdout
    assert "No waiting job is on record." in run(spaced, "now").stdout
    assert "Possibly lost" not in run(spaced, "waste").stdout
    assert "Array tasks" not in run(spaced, "queue").stdout
