import pytest
from simulator.slurm_text import read_jobs, rows

from nodewise.simulator import simulate


def contents(simulation):
    return [path.read_bytes() for path in simulation.files]


def test_the_seed_decides_every_byte(tmp_path):
    first, again, other = (
        simulate(tmp_path / name, jobs=600, seed=seed)
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert (contents(first), first.truth) == (contents(again), again.truth)
    assert contents(first)[0] != contents(other)[0]


def test_leaving_out_steps_changes_no_job(tmp_path):
    full = simulate(tmp_path / "full", jobs=600)
    bare = simulate(tmp_path / "bare", jobs=600, steps=False)
    assert rows(bare.jobs_file) == [job.row for job in read_jobs(full.jobs_file)]


def test_a_healthy_cluster_keeps_its_failing_user(tmp_path):
    truth = simulate(tmp_path, jobs=600, bad_nodes=0).truth
    assert truth.bad_nodes == ()
    assert truth.failing_user


def test_a_large_run_summarises_only_its_latest_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("nodewise.simulator.jobstats.MOST_SUMMARIES", 50)
    monkeypatch.setattr("nodewise.simulator.simulation._ATTEMPTS_PER_BATCH", 128)
    simulation = simulate(tmp_path, jobs=1000)
    jobs = read_jobs(simulation.jobs_file)
    summarised = [index for index, job in enumerate(jobs) if job.row["AdminComment"]]
    assert len(jobs) == simulation.truth.totals.attempts
    assert len(summarised) == 50
    assert summarised[0] > len(jobs) / 2


@pytest.mark.parametrize(
    "wrong", [{"jobs": 0}, {"nodes": 1}, {"days": 0}, {"bad_nodes": -1}, {"bad_nodes": 64}], ids=str
)
def test_a_size_out_of_range_is_named(tmp_path, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must be"):
        simulate(tmp_path / "out", **wrong)
    assert not (tmp_path / "out").exists()
