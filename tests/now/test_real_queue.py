"""Makes a real Slurm hold jobs for real reasons, and runs the lines that `job` gives for them."""

import json
import shlex

import pytest

from nodewise.domain.errors import NotFoundError
from support.slurm import cluster_with_limits, wait_until

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def started():
    with cluster_with_limits() as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    yield started
    for user in ("alice", "bob"):
        started.run("scancel", f"--user={user}")
    wait_until(lambda: not started.run("squeue", "-ah").stdout, "an empty queue")


def settings(cluster, user=None):
    return f"[slurm]\nprefix = {json.dumps(cluster.prefix(user))}\nhistory_days = 0.1\n"


@pytest.fixture
def direct(cluster, new_workspace):
    """No data, so that each question goes to Slurm, as alice."""
    return new_workspace(settings(cluster, "alice"))


def until(cluster, job, form, wanted):
    def shown():
        return cluster.run("squeue", "-ah", "-j", job, "-o", form).stdout

    wait_until(lambda: wanted in shown(), f"job {job} to show {wanted}")


def submit(cluster, options, shows, user="alice"):
    job = cluster.submit(*shlex.split(options), "-o/dev/null", user=user, script="sleep 900")
    until(cluster, job, "%T %r", shows)
    return job


def follow(cluster, job, answer):
    for line in answer.commands["To let it start"].splitlines():
        cluster.run("bash", "-c", line, user="alice")
    until(cluster, job, "%T", "RUNNING")


@pytest.mark.parametrize(
    ("options", "code", "words", "never"),
    [
        ("-H", "JobHeldUser", "holds it", False),
        ("-b now+5hours", "BeginTime", "begin time", False),
        ("-p short -t 5:00:00", "PartitionTimeLimit", "short allows 4 h", True),
        ("-H -t 3-0", "JobHeldUser", "gpu allows 2 d", True),
        ("-q soft -t 90 --gres gpu:1", "QOSMaxWallDurationPerJobLimit", "soft allows 1 h", True),
        ("-q soft -t 30 --gres gpu:4", "QOSMaxGRESPerUser", "soft allows 3 for a user", True),
    ],
)
def test_the_lines_lift_what_holds_a_job(cluster, direct, options, code, words, never):
    job = submit(cluster, options, code)
    answer = direct.job(job)
    assert (answer.figures["wait_reason"], answer.figures["never_starts"]) == (code, never)
    assert words in answer.summary[0]
    follow(cluster, job, answer)


def test_a_dependency_needs_waiting_unless_it_is_broken(cluster, direct):
    first = submit(cluster, "", "RUNNING")
    job = submit(cluster, f"-d afterok:{first}", "Dependency")
    answer = direct.job(job)
    assert f"afterok:{first}" in answer.summary[0]
    assert (answer.summary[1], answer.commands) == ("Only waiting helps.", {})
    cluster.run("scancel", first)
    until(cluster, job, "%r", "DependencyNeverSatisfied")
    answer = direct.job(job)
    assert answer.figures["never_starts"]
    follow(cluster, job, answer)


@pytest.mark.parametrize(
    ("taken", "asked", "setting"),
    [
        ("--gres gpu:1", "--gres gpu:a100:4", "Gres=gpu:a100:3"),
        ("--mem 100G", "--mem 40G", "MinMemoryNode=25600"),
        ("--mem 100G", "-c 4 --mem-per-cpu 10G", "MinMemoryNode=25600"),
    ],
)
def test_a_job_is_cut_to_what_is_free(cluster, direct, taken, asked, setting):
    submit(cluster, f"-w gpu0[1-2] -N2 -t 60 {taken}", "RUNNING", user="bob")
    job = submit(cluster, f"-t 30 {asked}" + " -x gpu03" * ("mem" in asked), "Resources")
    answer = direct.job(job)
    assert answer.commands == {"To let it start": f"scontrol update JobId={job} {setting}"}
    follow(cluster, job, answer)


@pytest.mark.parametrize(
    ("asked", "shows", "line"),
    [
        ("--gres gpu:v100:2", "Resources", "--gres=gpu:a100:2"),
        ("-C a100 -c 16", "Resources", "--cpus-per-task=15"),
        ("-N 4", "PartitionNodeLimit", "--nodes=3"),
    ],
)
def test_other_changes_need_a_new_job(cluster, direct, asked, shows, line):
    taken = "-w gpu03 --gres gpu:2" if "v100" in asked else "-w gpu0[1-2] -N2 --gres gpu:4"
    submit(cluster, f"-t 60 {taken}", "RUNNING", user="bob")
    job = submit(cluster, f"-t 30 {asked}", shows)
    assert direct.job(job).commands == {"Submit it again with": f"#SBATCH {line}"}
    cluster.run("scancel", job)
    submit(cluster, f"-t 30 {asked} {line}", "RUNNING")


def test_a_job_moves_to_a_partition_with_room(cluster, direct):
    submit(cluster, "-w gpu0[1-2] -N2 --exclusive", "RUNNING", user="bob")
    # The only GPUs with room are smaller.
    with_gpu = submit(cluster, "-p ml -t 30 --gres gpu:1", "PENDING Resources")
    assert not direct.job(with_gpu).commands
    cluster.run("scancel", with_gpu)
    job = submit(cluster, "-p ml -t 30", "PENDING Resources")
    answer = direct.job(job)
    assert "Partition=gpu" in answer.commands["To let it start"]
    follow(cluster, job, answer)


def test_a_shorter_limit_fits_before_the_job_that_goes_first(cluster, direct):
    submit(cluster, "-N3 -t 100", "RUNNING", user="bob")
    ahead = submit(cluster, "-N3 --exclusive -t 600", "Resources", user="bob")
    until(cluster, ahead, "%Y", "gpu")
    job = submit(cluster, "-t 200 --gres gpu:1", "Priority")
    answer = direct.job(job)
    assert "TimeLimit=01:3" in answer.commands["To let it start"]
    assert "bob" not in json.dumps(answer.to_dict())
    follow(cluster, job, answer)


def test_a_shorter_limit_ends_before_maintenance(cluster, direct):
    window = ["StartTime=now+100minutes", "Duration=60", "Nodes=ALL", "Flags=MAINT", "Users=root"]
    cluster.run("scontrol", "create", "reservation", "ReservationName=work", *window)
    try:
        job = submit(cluster, "-t 200", "Reserved for maintenance")
        answer = direct.job(job)
        assert "TimeLimit=01:3" in answer.commands["To let it start"]
        follow(cluster, job, answer)
    finally:
        cluster.run("scontrol", "delete", "ReservationName=work")


def test_a_pending_task_is_told_through_its_array(cluster, direct):
    job = submit(cluster, "-H -a 1-3", "JobHeldUser")
    with pytest.raises(NotFoundError, match=f"`nodewise job {job}` shows its array"):
        direct.job(f"{job}_2")
    follow(cluster, job, direct.job(job))


def test_only_waiting_helps_on_a_full_cluster(cluster, direct):
    submit(cluster, "-N3 --exclusive", "RUNNING", user="bob")
    answer = direct.job(submit(cluster, "--gres gpu:1", "Resources"))
    assert answer.summary[1].endswith("Only waiting helps.")
    assert (answer.commands, answer.figures["never_starts"]) == ({}, False)


def test_a_finished_job_needs_no_workspace(cluster, direct):
    script = "echo 'torch.cuda.OutOfMemoryError: CUDA out of memory.'; exit 3"
    cluster.wait_for(job := cluster.submit(script=script), "FAILED")
    figures = direct.job(f"slurm-{job}.out").figures
    assert (figures["state"], figures["exit_code"], figures["cluster"]) == ("FAILED", 3, "testcl")
    assert figures["log_cause"] == "gpu_memory"
    assert [path.name for path in direct.path.iterdir()] == ["nodewise.toml"]


def test_now_is_the_same_from_slurm_and_from_a_sync(cluster, direct, new_workspace):
    submit(cluster, "-w gpu01 -c 16 --gres gpu:1", "RUNNING")
    forged = shlex.quote("x\n9|9|bob|ml|gpu|normal|(null)|DependencyNeverSatisfied|")
    submit(cluster, f"-H -a 1-7 -J {forged} --comment {forged}", "JobHeldUser")
    stuck = submit(cluster, "-t 3-0", "PartitionTimeLimit")
    submit(cluster, "-H -n 40", "JobHeldUser")
    submit(cluster, "-H -G 9 --mem-per-gpu 8G", "JobHeldUser")
    cluster.run("scontrol", "update", "NodeName=gpu03", "State=DRAIN", "Reason=bad fan")
    synced = new_workspace(settings(cluster))
    try:
        synced.sync()
        pictures = [direct.now(), synced.now()]
    finally:
        cluster.run("scontrol", "update", "NodeName=gpu03", "State=RESUME")
    for picture in pictures:
        figures = dict(picture.figures)
        (drained,) = picture.table("out_of_service").rows
        assert 0 <= (figures.pop("seen_at") - drained["since_at"]).total_seconds() < 600
        assert (drained["node"], drained["reason"]) == ("gpu03", "bad fan")
        assert figures == {
            "gpus": 10, "busy_gpus": 0, "idle_gpus": 0, "unmeasured_gpus": 1, "free_gpus": 4,
            "stranded_gpus": 3, "out_of_service_gpus": 2, "out_of_service_nodes": 1,
            "pending_jobs": 10, "never_starting_jobs": 1,
        }  # fmt: skip
    warned = [row for row in synced.warnings().table().rows if row["rule"] == "never_starts"]
    line = f"scontrol update JobId={stuck} TimeLimit=2-00:00:00"
    assert [(row["subject"], row["command"]) for row in warned] == [(stuck, line)]
    cluster.run("scancel", "--user=alice")
    synced.sync()
    assert synced.sql("SELECT * FROM queue").rows == []
