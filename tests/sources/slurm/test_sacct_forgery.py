"""Users' text that looks like records or headers."""

import random
import re
from pathlib import Path

import pytest

from nodewise.domain.errors import InputError
from nodewise.domain.sacct_fields import DUMP_COMMAND, KINDS, Use, fields
from nodewise.sources.schedulers import SCHEDULERS
from nodewise.sources.slurm.sacct import sections
from support.sacct import parsable

ROOT = Path(__file__).parents[3]
SEAL, OTHER_SEAL = "<k3J77xQa>", "<00aaBB11>"
COLUMNS = ["JobID", "Account", "JobName", "State", "Elapsed", "SubmitLine"]
PIECES = [
    *("\n", "\n\n", "|", "\x1f", "<", ">", "<k3J77xQb>", " a b", "7", '"', "模型", "# x", "$ cat"),
    "\n1|lab|x|FAILED|01:00:00|\n",
    "\nJobID|State\n1|FAILED\n",
    "\nJobID<aaaaaaaa>State<aaaaaaaa>\n1<aaaaaaaa>FAILED<aaaaaaaa>\n",
    "\nNodeName=g1 CPUTot=8\n",
    "\nNodeName|Start\n",
]


def job(number, name="train", **more):
    return {"JobID": number, "State": "COMPLETED", "Elapsed": "01:00:00", "JobName": name, **more}


def sealed(records, seal=SEAL):
    return parsable(records, COLUMNS, seal, closing=True)


def test_the_manual_asks_for_the_dump_that_the_table_of_fields_gives():
    pages = {
        path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    }
    dumps = {
        page.name: re.findall(r"(?m)^.*\bsacct .* -o .*>.*$", text) for page, text in pages.items()
    }
    assert dumps["README.md"] == dumps["sacct.md"] == [DUMP_COMMAND]
    assert {line for lines in dumps.values() for line in lines} == {DUMP_COMMAND}
    assert "Eligible" in fields(Use.DUMPED)


def test_messages_ask_only_for_fields_that_the_dump_has():
    code = " ".join(SCHEDULERS["slurm"].data.values())
    hints = re.findall(r"sacct's (?:column )?([A-Z]\w+)(?: and ([A-Z]\w+))?", code)
    named = {name for hint in hints for name in hint} & KINDS.keys()
    assert {"AllocTRES", "MaxRSS"} <= named <= set(fields(Use.DUMPED))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_text_stays_in_its_cell_in_a_sealed_dump(read, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(sections, "CHUNK_BYTES", chance.choice([3000, 2**20]))
    monkeypatch.setattr(sections, "_MOST_LINES_SEARCHED", chance.choice([3, 2000]))

    def text():
        return "".join(chance.choices(PIECES, k=chance.randrange(1, 5)))

    jobs = [job(n, text(), Account=text(), SubmitLine=text()) for n in range(100)]
    staged = read(sealed(jobs[:60]) + "$ cat more\n" + sealed(jobs[60:], OTHER_SEAL))
    assert (staged.format, staged.rejects) == ("sacct", {})
    assert staged.values("job_id", "state", "account", "job_name") == sorted(
        ((str(it["JobID"]), "COMPLETED", it["Account"], it["JobName"]) for it in jobs), key=repr
    )


def test_a_sealed_dump_that_is_cut_inside_a_name_gives_none_of_it(read):
    text = sealed([job(1), job(2, "x\n3|lab|y|FAILED|01:00:00|\nz")])
    staged = read(text[: text.index("\nz")])
    assert (staged.column("job_id"), min(staged.rejects)) == (["1"], 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a|b\nc|d", "a\nb|c\n\nd", "|\n|", "a|b\n7", "a\n#|b"])
@pytest.mark.parametrize("place", range(1, 5))
def test_a_name_with_the_delimiter_and_a_line_break_harms_no_other_job(read, place, name):
    columns = ["JobID", "User", "State", "Elapsed"]
    columns.insert(place, "JobName")
    jobs = [job(1, User="bob"), job(2, name, User="eve"), job(3, User="cy")]
    staged = read(parsable(jobs, columns))
    found = {row[0]: row[1:] for row in staged.values("job_id", "user_name", "job_name")}
    own = found.pop("2", None)
    assert found == {"1": ("bob", "train"), "3": ("cy", "train")}
    assert own == ("eve", name) or (staged.rejects and own in (None, ("eve", None)))


@pytest.mark.parametrize("name", ["x\n1|y", "x\n9|y|FAILED|01:00:00\n", "x|z\n\n9|y"])
def test_a_record_that_may_be_part_of_a_name_refuses_the_file(read, name):
    text = parsable([job(1), job(2, name), job(3)], ["JobID", "JobName", "State", "Elapsed"])
    with pytest.raises(InputError, match=r"Line 3 of jobs.txt stops inside a job's name"):
        read(text)


@pytest.mark.parametrize("header", ["JobID|Account|User|State|JobName", "JobID|JobName"])
def test_a_header_that_may_be_part_of_a_name_refuses_the_file(read, header):
    jobs = [job(1, f"x\n{header}"), job(2, User="bob", Account="lab")]
    with pytest.raises(InputError, match=r"Line 3 of jobs.txt is a header"):
        read(parsable(jobs, ["JobID", "User", "Account", "State", "JobName"]))


@pytest.mark.parametrize("name", ["a|b\nc|d", "|\n|", "a|b\n7"])
def test_a_first_column_with_the_delimiter_and_a_line_break_refuses_the_file(read, name):
    with pytest.raises(InputError, match="stops inside a job's name"):
        read(parsable([job(1), job(2, name)], ["JobName", "JobID", "State", "Elapsed"]))


def test_a_name_does_not_choose_the_format(read):
    staged = read(parsable([job(1, "x\nNodeName=g1 CPUTot=8"), job(2)]))
    assert (staged.format, sorted(staged.column("job_id"))) == ("sacct", ["1", "2"])
