"""A question is declared once, and every surface follows the declaration."""

import json
import os
from typing import Annotated, Unpack

import pytest
from click.testing import CliRunner

from nodewise import ArgumentError, Selection, Workspace
from nodewise.cli.building import command_of
from nodewise.domain.result import Result
from nodewise.questions import QUESTIONS, rights
from nodewise.questions.declaration import Option, question
from nodewise.questions.options import Filters
from nodewise.questions.rights import ForbiddenError, Viewer
from nodewise.serving.gate import Gate
from support.site import SETTINGS, load_site

SUBJECTS = {"job": ["2001"], "explain": ["2001"], "node": ["gpu01"]}
# They write, take a selection in their own way, or need a training run, which the site lacks.
APART = ("remove", "report", "report_bytes", "statement_bytes", "train", "predict", "run")
SELECTING = [name for name, each in QUESTIONS.items() if each.selects and name not in APART]


@pytest.fixture(scope="module")
def site(new_workspace):
    return load_site(new_workspace(SETTINGS))


@pytest.mark.slow
@pytest.mark.parametrize("name", SELECTING)
def test_keywords_select_as_a_selection_and_the_command_do(site, run, name):
    ask, subject = getattr(site, name), SUBJECTS.get(name, [])
    chosen = {"since": "900h" if subject else "400h", "user": "bob"}
    answer = ask(*subject, **chosen).to_dict()
    assert answer == ask(*subject, Selection(**chosen)).to_dict()
    options = [f"--{key}={value}" for key, value in chosen.items()]
    printed = run(site, *QUESTIONS[name].path.split("/"), *subject, *options, "-o", "json").stdout
    assert answer == json.loads(printed)
    assert any(note.startswith("Period:") for note in answer["notes"])


def test_a_keyword_replaces_that_part_of_a_selection(site):
    found = site.jobs(Selection(user="alice", since="100h"), user="bob")
    assert {row["user_name"] for row in found.table().rows} == {"bob"}
    assert 0 < found.figures["jobs"] < site.jobs(user="bob").figures["jobs"]


@pytest.mark.slow
def test_keywords_reach_a_report_a_prediction_and_a_removal(site):
    assert site.report_bytes(user="bob") == site.report_bytes(Selection(user="bob"))
    assert site.predict(user="bob", partition="debug").figures["partition_name"] == "debug"
    planned = site.remove(user="bob", preview=True)
    assert planned.figures == site.remove(Selection(user="bob"), preview=True).figures
    with pytest.raises(ArgumentError, match="Say what to remove"):
        site.remove()


def test_a_price_or_threshold_holds_for_one_call(site):
    assert site.job(1000, gpu_price=10).figures["cost"] == pytest.approx(2 * 10)
    assert site.job(1000).figures["cost"] == pytest.approx(2 * 2.5)
    assert site.nodes(false_discovery_rate=0.2).figures["false_discovery_rate"] == 0.2


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("waste", {"snice": "30d"}, "waste takes no 'snice'. Did you mean 'since'"),
        ("nodes", {"gpu_price": 2}, "nodes takes no 'gpu_price'"),
        ("remove", {"cluster": "a", "usr": "bob"}, "Did you mean 'user'"),
        ("waste", {"user": []}, "user is an empty list"),
        ("nodes", {"watch_probability": 7}, r"watch_probability \(7\)"),
        ("vram", {"gpu_price": -1}, "not a price"),
    ],
)
def test_a_wrong_keyword_is_refused(site, name, given, message):
    with pytest.raises(ArgumentError, match=message):
        getattr(site, name)(**given)


def test_no_request_can_name_a_file():
    for each in QUESTIONS.values():
        files = {name for name, it in each.parameters.items() if it.kind is os.PathLike}
        assert not files & set(each.model.model_fields)
    assert QUESTIONS["predict"].parameters["script"].kind is os.PathLike


def test_the_gate_refuses_a_question_without_rights_even_to_an_operator(site):
    erase = QUESTIONS["erase"]
    with pytest.raises(ForbiddenError, match="not offered"):
        Gate(site.path).ask(Viewer("operator"), erase, erase.model(user="bob"))


def test_one_declaration_gives_a_method_a_command_and_a_guarded_request(site, monkeypatch):
    monkeypatch.setitem(QUESTIONS, "tally", None)

    @question("Jobs", rights.OWN_JOBS)
    def tally(
        self,
        selection: Selection | None = None,
        *,
        times: Annotated[int, Option("Count each job this often.", "N", ge=1)] = 1,
        **filters: Unpack[Filters],
    ):
        """Count the jobs."""
        jobs = self.jobs(selection, **filters).figures["jobs"]
        return Result("Tally", figures={"jobs": jobs * times})

    monkeypatch.setattr(Workspace, "tally", tally, raising=False)
    declared = QUESTIONS["tally"]
    assert site.tally(user="bob", times=2).figures == {"jobs": 80}
    words = ["--workspace", str(site.path), "--user", "bob", "--times", "2", "-o", "json"]
    printed = CliRunner().invoke(command_of(declared), words).stdout
    assert json.loads(printed)["figures"]["jobs"] == 80
    gate, request = Gate(site.path), declared.model(times=2)
    assert gate.ask(Viewer("operator"), declared, request).figures == {"jobs": 320}
    assert gate.ask(Viewer("user", "bob"), declared, request).figures == {"jobs": 80}
    with pytest.raises(ValueError, match="greater than or equal to 1"):
        declared.model(times=0)
