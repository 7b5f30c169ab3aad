import gzip
import json

import pytest

import nodewise

OOM = "step 1\nRuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


@pytest.fixture
def log(tmp_path):
    def write(text, name="slurm-7.out"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_the_command_gives_the_cause_and_its_line_and_makes_no_workspace(run, workspace, log):
    packed = log(gzip.compress(OOM.encode()))
    answer = json.loads(run(workspace, "explain", "log", packed, "--output", "json").stdout)
    assert (answer["figures"]["cause"], answer["figures"]["evidence_line"]) == ("gpu_memory", 2)
    assert "smaller batch" in run(workspace, "explain", "log", packed).stdout
    assert not workspace.path.exists()


def test_of_several_files_the_one_with_the_first_cause_gives_the_figures(log):
    files = log("fine\n", "0.out"), log("NCCL error: remote\n", "1.out"), log(OOM, "2.out")
    found = nodewise.explain_log(*files)
    assert found.figures["file"] == str(files[2])
    assert [row["cause"] for row in found.table().rows] == ["none", "communication", "gpu_memory"]


def test_a_logs_text_cannot_act_on_the_terminal(run, workspace, log):
    shown = run(workspace, "explain", "log", log("KeyError: \x1b]0;x\x07[bold]a\u202e\n")).stdout
    assert r"\x1b]0;x\x07[bold]a\u202e" in shown


def test_an_empty_log_is_unknown(log):
    assert nodewise.explain_log(log("")).figures["cause"] == "unknown"


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "No such file"), (gzip.compress(b"a" * 99)[:-9], "damaged"), (b"\x7fELF", "not a log")],
    ids=["missing", "cut", "binary"],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, log, content, said):
    with pytest.raises(nodewise.NodewiseError, match=said):
        nodewise.explain_log(log(content) if content else tmp_path / "absent")


def test_a_site_adds_signatures_and_harmless_lines(run, new_workspace, log):
    site = new_workspace("""[logs]
        harmless = ['^motd: ']
        [[logs.signatures]]
        cause = "storage"
        patterns = ['vault \\d+ is offline']
        advice = "Call the storage team."
        """)
    shown = run(site, "explain", "log", log("WARNING Vault 3 is offline\n")).stdout
    assert "Cause: storage. Call the storage team." in shown
    quiet = log("motd: Disk quota exceeded means that you are full\n")
    assert nodewise.explain_log(quiet, workspace=site.path).figures["cause"] == "none"


@pytest.mark.parametrize(
    ("cause", "pattern", "said"),
    [
        ("storge", "a", "Did you mean 'storage'"),
        ("code", "(a", "RE2"),
        ("code", "a|", "empty line"),
    ],
)
def test_a_wrong_signature_is_refused(new_workspace, cause, pattern, said):
    with pytest.raises(nodewise.NodewiseError, match=said):
        new_workspace(f"[[logs.signatures]]\ncause = '{cause}'\npatterns = ['{pattern}']")
