import pytest

import nodewise
from nodewise.analyses.logs.signatures import Signatures
from nodewise.analyses.logs.verdict import judge
from nodewise.demo import load_logs
from nodewise.domain.causes import LOG_CAUSES
from nodewise.domain.progress import silent
from nodewise.domain.settings.logs import Logs
from nodewise.simulator import simulate


@pytest.mark.slow
def test_every_planted_cause_is_found_over_twenty_seeds(tmp_path):
    planted, signatures = {}, Signatures(Logs())
    for seed in range(20):
        truth = simulate(tmp_path / str(seed), jobs=600, seed=seed, logs=True).truth
        for job, cause in truth.log_causes.items():
            text = (tmp_path / f"{seed}/logs/slurm-{job}.out").read_bytes()
            # Logs that differ only in their ids and times are read once.
            planted[text.translate(None, b"0123456789"), cause] = text
    assert {cause for _, cause in planted} == set(LOG_CAUSES)
    wrong = [t for (_, cause), t in planted.items() if judge([t], signatures).cause != cause]
    assert wrong == []


def test_logs_change_no_record_and_their_causes_reach_the_answers(tmp_path):
    plain = simulate(tmp_path / "plain", jobs=1500)
    made = simulate(tmp_path / "logged", jobs=1500, logs=True)
    assert made.jobs_file.read_bytes() == plain.jobs_file.read_bytes()
    workspace = nodewise.open(tmp_path / "workspace")
    workspace.ingest(*made.files)
    load_logs(workspace, tmp_path / "logged/logs", silent)
    rows = workspace.sql("SELECT job_id, log_cause FROM jobs WHERE state = 'FAILED'").rows
    found = {row["job_id"]: row["log_cause"] for row in rows}
    assert found == {job: made.truth.log_causes.get(job) for job in found}
    causes = {row["cause"] for row in workspace.failures().table("causes").rows}
    assert {"code", "out of GPU memory", "environment"} <= causes
    ran_out = next(job for job, cause in found.items() if cause == "gpu_memory")
    assert "CUDA out of memory" in " ".join(workspace.job(ran_out).summary)
