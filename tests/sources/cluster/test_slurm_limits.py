"""Limits from Slurm's text to the workspace, and through what changes a workspace."""

import json
import re

import pytest

import nodewise
from nodewise import NodewiseError, Selection
from nodewise.sources.slurm.limits import limit_rows
from support.searching import files_holding
from support.slurm import fake_slurm_settings

CONFIG = "Configuration data as of 2025-01-01T00:00:00\nEnforcePartLimits       = ALL\n"
OWNED = """PartitionName=zebralab-gpu
   AllowGroups=ALL AllowAccounts=zebralab,quokka AllowQos=normal,zebralab-long
   QoS=N/A MaxTime=04:00:00 TotalNodes=2
Name|Flags|MaxWall|MaxTRES
zebralab-long||7-00:00:00|
"""


def stored(workspace, setting):
    rows = workspace.sql(f"FROM limits WHERE setting = '{setting}'").rows
    return {row["partition_name"] or row["qos"]: row["value"] for row in rows}


@pytest.fixture
def load(workspace, tmp_path):
    def load_text(text, **options):
        (path := tmp_path / "output.txt").write_text(text)
        return workspace.ingest(path, **options)

    return load_text


def test_each_output_is_recognised(workspace, captured, load):
    loaded = workspace.ingest(captured / "scontrol_partition.txt", captured / "sacctmgr_qos.txt")
    assert [row["format"] for row in loaded.table("files").rows] == ["slurm-limits"] * 2
    load(CONFIG)
    assert stored(workspace, "MaxTime")["gpu"] == "2-00:00:00"
    assert stored(workspace, "DenyAccounts")["wide"] == "physics"
    assert stored(workspace, "MaxTRES") == {"normal": "", "long": "gres/gpu=2,mem=100G", "soft": ""}
    assert stored(workspace, "EnforcePartLimits") == {None: "ALL"}


def test_a_jobs_name_sets_no_limit_but_a_prompt_does_no_harm(workspace, load):
    load('job_id,state,job_name\n1,FAILED,"x\nPartitionName=gpu MaxTime=1 TotalNodes=1\n"\n')
    assert stored(workspace, "MaxTime") == {}
    load(f"$ scontrol show partition\n{OWNED}")
    assert stored(workspace, "MaxTime") == {"zebralab-gpu": "04:00:00"}


def test_one_line_each_is_the_same(captured):
    text = (captured / "scontrol_partition.txt").read_text()
    assert limit_rows(re.sub(r"\n +", " ", text)) == limit_rows(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Name Flags  MaxTRES MaxWall\n------ ----- -------- -------\n", "sacctmgr -P show qos"),
        ("Name|MaxWall\nnormal|\n", "without format="),
        ("Name|Flags|MaxWall|MaxTRES\nlong||7-0\n", "'long' is cut short"),
    ],
)
def test_a_list_that_hides_limits_is_refused(load, text, words):
    with pytest.raises(NodewiseError, match=words):
        load(text)


def test_a_lifted_limit_goes_and_undo_brings_it_back(workspace, load):
    load(OWNED)
    load(OWNED.replace("AllowAccounts=zebralab,quokka", "DenyAccounts=yak"))
    assert stored(workspace, "AllowAccounts") == {"zebralab-gpu": ""}
    workspace.undo()
    assert stored(workspace, "AllowAccounts") == {"zebralab-gpu": "zebralab,quokka"}
    assert stored(workspace, "DenyAccounts") == {"zebralab-gpu": ""}


def test_they_follow_their_cluster(workspace, load):
    jobs = "job_id,user_name,state,submitted_at\n1,ada,FAILED,2025-01-01T00:00:00\n"
    load(jobs)
    load(OWNED)
    load(jobs, cluster="north")
    assert workspace.sql("SELECT DISTINCT cluster FROM limits").rows == [{"cluster": "north"}]
    workspace.remove(Selection(user="ada"))
    assert stored(workspace, "MaxTime")
    workspace.remove(Selection(cluster="north"))
    assert not stored(workspace, "MaxTime")


def test_anonymising_hides_accounts_that_have_no_jobs(workspace, load):
    load(OWNED, anonymise=True)
    load(OWNED)
    assert (
        files_holding(workspace.path, "zebralab") | files_holding(workspace.path, "quokka") == set()
    )
    (allowed,), (qos,) = stored(workspace, "AllowQos").values(), stored(workspace, "MaxWall")
    assert allowed == f"normal,{qos}"
    load("job_id,account,state\n1,quokka,FAILED\n")
    (job,) = workspace.sql("SELECT account FROM jobs").rows
    assert job["account"] in next(iter(stored(workspace, "AllowAccounts").values())).split(",")


def test_real_accounts_forbid_anonymising_later(load):
    load(OWNED)
    with pytest.raises(NodewiseError, match="already holds real names"):
        load(CONFIG, anonymise=True)


def test_erasing_a_user_rewords_an_account_of_that_name(workspace, load):
    load("job_id,user_name,state\n1,quokka,FAILED\n")
    load(OWNED)
    workspace.erase("quokka")
    load(OWNED)
    assert stored(workspace, "AllowAccounts") == {"zebralab-gpu": "zebralab,erased-1"}
    assert files_holding(workspace.path, "quokka") == set()


def test_a_sync_forgets_what_slurm_has_dropped_and_outlasts_a_failure(new_workspace, tmp_path):
    def sync(names, faults=None):
        text = "\n".join(f"PartitionName={name} MaxTime=60 TotalNodes=1" for name in names)
        state = {
            "jobs": [],
            "faults": faults or {},
            "answers": {"scontrol -a show partition": text},
        }
        (tmp_path / "state.json").write_text(json.dumps(state))
        return nodewise.open(workspace.path).sync()

    workspace = new_workspace(fake_slurm_settings(tmp_path, 0.1) + "retries = 0")
    sync(["old", "kept"])
    sync(["kept"])
    failed = sync([], {"show qos": "always"})
    assert failed.figures["failed_sources"] == 0
    assert "limits of partitions and QOS were not read" in " ".join(failed.notes)
    assert stored(workspace, "MaxTime") == {"kept": "60"}
