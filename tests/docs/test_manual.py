import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import nodewise
from support.slurm import slurm_cluster

ROOT = Path(__file__).resolve().parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_reference_pages_match_the_code():
    written = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))["pages"]()
    for name, text in written.items():
        stored = (ROOT / "docs" / "reference" / name).read_text(encoding="utf-8")
        assert stored == text, "run `make reference`"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = set((ROOT / "docs").rglob("*.md"))
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
        }
        for page in [ROOT / "README.md", *pages]
    }
    assert [path for linked in targets.values() for path in linked if not path.exists()] == []
    assert pages - targets[ROOT / "README.md"] == set()


def test_the_readmes_python_runs(simulated, monkeypatch, capsys):
    monkeypatch.setenv("NODEWISE_WORKSPACE", str(simulated.path))
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], {})
    expected = simulated.waste(nodewise.Selection(since="30d")).figures["wasted_cost"]
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(expected)


@pytest.mark.integration
def test_the_readmes_sacct_line_gives_an_overview_of_a_real_slurm(workspace, run, tmp_path):
    line = re.search(r"^(SLURM_TIME_FORMAT=.*) > jobs.txt$", README, re.MULTILINE)[1]
    with slurm_cluster() as cluster:
        job_id = cluster.submit("--gres=gpu:a100:2", script="sleep 2; exit 3")
        cluster.wait_for(job_id, "FAILED")
        (tmp_path / "jobs.txt").write_text(cluster.run("bash", "-c", line).stdout)
    assert run(workspace, "ingest", tmp_path / "jobs.txt", "--strict").exit_code == 0
    (stored,) = workspace.sql("SELECT state, exit_code, gpus, elapsed_s FROM jobs").rows
    assert (stored["state"], stored["exit_code"], stored["gpus"]) == ("FAILED", 3, 2)
    wasted = workspace.overview().figures["wasted_gpu_hours"]
    assert wasted == pytest.approx(2 * stored["elapsed_s"] / 3600)
    assert wasted > 0


@pytest.mark.integration
def test_the_built_manual_loads_nothing_from_outside(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    outside = re.compile(r"""(?:<link[^>]*href=|src=|url\(|@import )["']?(?:https?:)?//""")
    built = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert tmp_path / "install.html" in built
    assert [file.name for file in built if outside.search(file.read_text(encoding="utf-8"))] == []
