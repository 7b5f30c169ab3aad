import re
import sys

import pytest

from nodewise.domain.states import OUTCOMES
from nodewise.simulator import simulate

SCRIPTS = {
    "pbs": "#!/bin/bash\n#PBS -l select=1:ncpus=4:ngpus=1:mem=16gb\n#PBS -l walltime=2:00:00\n",
    "lsf": "#!/bin/bash\n#BSUB -n 4 -gpu num=1 -R 'span[hosts=1]' -W 2:00\n",
}
SLURMS_WORDS = re.compile(r"(?i)slurm|sacct|sbatch|scontrol|squeue|scancel|srun")


def _loaded(scheduler, new_workspace, folder):
    workspace, made = new_workspace(), simulate(folder, jobs=1500, scheduler=scheduler)
    assert workspace.ingest(*made.files, strict=True).simulated
    return workspace


@pytest.fixture(scope="module")
def slurm(new_workspace, tmp_path_factory):
    return _loaded("slurm", new_workspace, tmp_path_factory.mktemp("slurm")).waste().figures


@pytest.fixture(scope="module", params=list(SCRIPTS))
def site(request, new_workspace, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, _loaded(request.param, new_workspace, folder), folder


def test_hours_by_outcome_and_cost_are_slurms(site, slurm):
    keys = [f"{outcome}_{unit}_hours" for outcome in OUTCOMES for unit in ("gpu", "core")]
    keys += ["jobs", "cost", "down_gpu_hours"]
    figures = site[1].waste().figures
    assert all(slurm[key] > 0 for key in ("cost", "failed_gpu_hours", "running_gpu_hours"))
    assert [figures[key] for key in keys] == pytest.approx([slurm[key] for key in keys])


def test_nodes_saved_with_the_jobs_are_as_new_as_those(site):
    assert not [note for note in site[1].now().notes if "older" in note]


def test_the_main_questions_answer_in_the_schedulers_words(site, run):
    key, workspace, folder = site
    (script := folder / "job.sh").write_text(SCRIPTS[key])
    pending = workspace.sql("SELECT max(job_id) AS id FROM queue").rows[0]["id"]
    asked = ["status", "waste", "vram", "efficiency", "queue", "failures", "nodes", "now", "advice"]
    asked += ["warnings", f"job {pending}", f"place {script}", f"predict {script}"]
    said = {it: run(workspace, *it.split(), "--full") for it in asked}
    assert {it: answer.output for it, answer in said.items() if answer.exit_code} == {}
    assert not [it for it, answer in said.items() if SLURMS_WORDS.search(answer.output)]
    directive, submit = {"pbs": ("#PBS -l", "qsub "), "lsf": ("#BSUB -", "bsub ")}[key]
    assert directive in said["advice"].output
    assert submit in said[f"place {script}"].output


# Prints the saved answer of the command in its arguments, as an old server would.
_STAND_IN = """
import pathlib, sys
folder, words = pathlib.Path(sys.argv[1]), sys.argv[2:]
assert "TZ=UTC0" in words
if "-x" in words or any("total_mem" in word for word in words):
    sys.exit("not on this server")
print((folder / (next(w for w in words[1:] if "=" not in w) + ".json")).read_text())
"""


def test_sync_reads_the_present_and_the_log_fills_in_the_rest(site, new_workspace):
    key, loaded, folder = site
    (folder / "stand_in.py").write_text(_STAND_IN)
    prefix = [sys.executable, "-S", str(folder / "stand_in.py"), str(folder)]
    live = new_workspace(
        f'[clusters.simulated]\nscheduler = "{key}"\nretries = 0\nprefix = {prefix}'
    )
    assert live.sync().figures["failed_sources"] == 0
    live.ingest(folder / {"pbs": "accounting", "lsf": "lsb.acct"}[key])
    for table in ("jobs", "nodes", "queue"):
        query = f"SELECT count(*) FROM {table}"
        assert live.sql(query).rows == loaded.sql(query).rows
    jobs = folder / {"pbs": "qstat.json", "lsf": "bjobs.json"}[key]
    jobs.write_text('{"pbs_version": "23", "RECORDS": []}')
    assert "no longer lists" in live.sync().notes[0]
    assert not live.sql("FROM queue").rows
