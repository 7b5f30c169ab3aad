"""The simulator's idlers and hoarders lead their rankings."""

from collections import Counter

import pytest

from nodewise.simulator import simulate


@pytest.fixture(scope="module", params=[0, 1, 2])
def site(request, new_workspace, tmp_path_factory):
    if request.param == 0:
        return request.getfixturevalue("simulated"), request.getfixturevalue("simulation").truth
    simulation = simulate(tmp_path_factory.mktemp("seed"), jobs=10_000, seed=request.param)
    workspace = new_workspace()
    workspace.ingest(*simulation.files, strict=True)
    return workspace, simulation.truth


def leaders(table, count):
    return {row["user_name"] for row in table.rows[:count]}


@pytest.mark.slow
def test_idlers_lead_and_no_unmeasured_job_is_called_idle(site):
    workspace, truth = site
    idlers = set(truth.gpu_idlers)
    efficiency, vram = workspace.efficiency(), workspace.vram()
    failed = "state IN ('FAILED', 'OUT_OF_MEMORY', 'NODE_FAIL')"
    # Heavy users lose more to crashes. Of what is wasted otherwise, the idlers hold the most.
    wasted = Counter(
        {
            row["user_name"]: row["wasted_gpu_hours"]
            for row in workspace.waste().table("breakdown").rows
        }
    )
    for row in workspace.sql(f"SELECT * FROM jobs WHERE {failed} AND gpus > 0").rows:
        wasted[row["user_name"]] -= row["gpus"] * row["elapsed_s"] / 3600
    assert {user for user, _ in wasted.most_common(len(idlers))} == idlers
    assert leaders(efficiency.table("breakdown"), len(idlers)) == idlers
    low = [row for row in efficiency.table("offenders").rows if row["rule"] == "gpu_low_use"]
    assert {row["user_name"] for row in low[: len(idlers)]} == idlers

    about_use = ("gpu_idle_now", "gpu_zero_use", "gpu_low_use", "gpu_too_powerful")
    accused = [row for row in efficiency.table("jobs").rows if row["rule"] in about_use]
    accused += vram.table("no_vram_jobs").rows + vram.table("jobs").rows
    unmeasured = workspace.sql("""
        SELECT job_id, submitted_at FROM jobs
        WHERE gpus > 0 AND coalesce(gpu_util, gpu_util_peak, gpu_mem_peak_bytes) IS NULL""").rows
    assert accused
    assert unmeasured
    assert {(row["job_id"], row["submitted_at"]) for row in accused}.isdisjoint(
        (row["job_id"], row["submitted_at"]) for row in unmeasured
    )
    assert {row["user_name"] for row in accused}.isdisjoint(truth.unmeasured_users)
    users = {row["user_name"]: row for row in efficiency.table("breakdown").rows}
    for name in truth.unmeasured_users:
        assert (users[name]["gpu_efficiency"], users[name]["low_use_gpu_hours"]) == (None, None)


def test_hoarders_lead(site):
    workspace, truth = site
    result = workspace.hoarding()
    ram, cores = set(truth.ram_hoarders), set(truth.core_hoarders)
    assert leaders(result.table("ram_hoarders"), len(ram)) == ram
    assert leaders(result.table("core_hoarders"), len(cores)) == cores
    assert leaders(result.table("breakdown"), len(ram | cores)) == ram | cores
