"""Pods and nodes from files, and what every answer then says."""

import json
import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from nodewise.domain.errors import ArgumentError, InputError
from nodewise.domain.progress import silent
from nodewise.domain.settings.live import Prometheus
from nodewise.loading.load import staging_for, store_staged
from nodewise.simulator import simulate
from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.kubernetes.pods import pod_row
from nodewise.sources.kubernetes.resources import amounts, reserved
from nodewise.sources.live.dcgm import add_answer, parse_answer
from nodewise.sources.schedulers import SCHEDULERS
from support import needs
from support.alerts import found
from support.kubernetes import (
    A100,
    SECRET,
    START,
    container,
    container_status,
    new_node,
    new_pod,
    stamp,
)
from support.records import job, load
from support.searching import files_holding
from support.workspaces import copy_of

GIB = 2**30
MANIFEST = """
apiVersion: batch/v1
kind: CronJob
metadata: {name: train, namespace: vision}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
          - {name: main, resources: {limits: {nvidia.com/gpu: %d, memory: 16Gi}}}
"""


def pod(name="train", *containers, node="gpu01", code=0, status=None, meta=None, **spec):
    """It is bound at 1:00 and ends at 3:00, or with no `code` still runs."""
    made = new_pod(name, *containers, nodeName=node, **spec)
    made["metadata"] |= {"uid": name.encode().hex(), "creationTimestamp": stamp(0), **(meta or {})}
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(1)}
    made["status"] = {
        "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
        "startTime": stamp(1.5),
        "containerStatuses": [container_status(code=code, at=stamp(3))],
        **(status or {}),
        "conditions": [bound, *(status or {}).get("conditions", ())],
    }
    return made


def saved(path, *items, indent=None):
    path.write_text(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=indent))
    return path


def by_name(workspace, column):
    return {
        r["job_name"]: r["it"]
        for r in workspace.sql(f"SELECT job_name, {column} AS it FROM jobs").rows
    }


def hit(reason, at=2.9):
    kind = {"type": "DisruptionTarget", "status": "True"}
    return {"conditions": [kind | {"reason": reason, "lastTransitionTime": stamp(at)}]}


def deleted(at):
    return {"deletionTimestamp": stamp(at + 0.5), "deletionGracePeriodSeconds": 1800}


def evicted(message):
    lost = container_status(code=137, reason="ContainerStatusUnknown")
    told = {"reason": "Evicted", "message": message, "containerStatuses": [lost]}
    return told | hit("TerminationByKubelet", 3)


OOM = {"containerStatuses": [container_status(code=137, at=stamp(3), reason="OOMKilled")]}
LOW = "The node was low on resource: memory. "


@pytest.mark.parametrize(
    ("given", "state"),
    [
        ({}, "COMPLETED"),
        ({"code": 2}, "FAILED"),
        ({"code": 137, "status": OOM}, "OUT_OF_MEMORY"),
        ({"code": 137, "status": {"reason": "DeadlineExceeded"}}, "TIMEOUT"),
        ({"code": 143, "meta": deleted(2.9)}, "CANCELLED"),
        ({"code": 143, "meta": deleted(3)}, "CANCELLED"),
        ({"code": 0, "meta": deleted(2.9)}, "CANCELLED"),
        ({"code": 0, "meta": deleted(3)}, "COMPLETED"),
        ({"code": 137, "meta": deleted(9)}, "FAILED"),
        ({"code": 0, "status": hit("PreemptionByScheduler"), "meta": deleted(2.9)}, "PREEMPTED"),
        ({"code": 143, "status": hit("EvictionByEvictionAPI")}, "PREEMPTED"),
        ({"code": 0, "status": hit("EvictionByEvictionAPI", 9)}, "COMPLETED"),
        ({"code": 137, "status": hit("DeletionByTaintManager")}, "NODE_FAIL"),
        ({"code": 137, "status": evicted(LOW)}, "INTERRUPTED"),
        (
            {"code": 137, "status": evicted(f"{LOW}has larger consumption of memory")},
            "OUT_OF_MEMORY",
        ),
        ({"code": 137, "status": evicted("Pod ephemeral local storage usage exceeds")}, "FAILED"),
    ],
)
def test_how_a_pod_ended(given, state):
    row = pod_row(pod(**given), (), is_gone=False)
    hours = (row["ended_at"] - row["started_at"]).total_seconds() / 3600
    assert (row["state"], hours) == (state, 2)


def unready(at):
    return {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": stamp(at)}]}


LOST = {"containerStatuses": [container_status(code=137, reason="ContainerStatusUnknown")]}
REFUSED = {"reason": "UnexpectedAdmissionError", "containerStatuses": []}


@pytest.mark.parametrize(
    ("status", "state", "hours"),
    [
        (evicted(LOW), "INTERRUPTED", 2),
        (REFUSED | hit("EvictionByEvictionAPI", 700), "BOOT_FAIL", 0),
        (REFUSED | hit("DeletionByTaintManager", 700), "BOOT_FAIL", 0),
        (LOST | unready(3), "FAILED", 2),
        # It never got its image, and held its GPU until it was deleted.
        (LOST | unready(1.5), "CANCELLED", 699),
    ],
)
def test_tidying_a_failed_pod_away_adds_no_hours(status, state, hours):
    row = pod_row(pod(code=137, status=status, meta=deleted(700)), (), is_gone=True)
    assert (row["state"], row["ended_at"] - row["started_at"]) == (state, timedelta(hours=hours))


def test_a_pod_of_a_dead_node_ends_when_it_is_given_up(workspace, tmp_path):
    given_up = {"status": hit("DeletionByTaintManager", 2), "meta": deleted(2)}
    stuck, leaving = pod(code=None, **given_up), pod("leaving", code=None, meta=deleted(2))
    workspace.ingest(saved(tmp_path / "a.json", new_node("gpu01", changed=9), stuck, leaving))
    expected = {"train": "NODE_FAIL 3600.0", "leaving": "RUNNING 28800.0"}
    assert by_name(workspace, "state || ' ' || elapsed_s") == expected
    workspace.ingest(saved(tmp_path / "back.json", pod(code=137, **given_up)))
    assert by_name(workspace, "state || ' ' || elapsed_s") == expected


def test_each_labelled_cluster_keeps_its_own_pods(workspace, tmp_path):
    files = [
        saved(tmp_path / f"{it}.json", new_node("gpu01", {"nodewise/cluster": it}), pod(it))
        for it in ("east", "west")
    ]
    with pytest.raises(InputError, match=r"bare\.json is not of just one"):
        workspace.ingest(*files, saved(tmp_path / "bare.json", pod()))
    workspace.ingest(*files)
    assert by_name(workspace, "cluster") == {"east": "east", "west": "west"}


def test_a_sidecars_end_is_not_the_pods_and_an_init_containers_is():
    init = [container("logs") | {"restartPolicy": "Always"}, container("fetch")]
    ends = [container_status("logs", 143, stamp(2)), container_status("fetch", 4, stamp(2.5))]
    waiting = [{"name": "main", "state": {"waiting": {}}}]
    status = {"initContainerStatuses": ends, "containerStatuses": waiting}
    row = pod_row(pod(code=4, status=status, initContainers=init), (), is_gone=False)
    assert (row["state"], row["exit_code"], row["ended_at"].minute) == ("FAILED", 4, 30)


def test_a_pod_holds_what_the_scheduler_reserves():
    sidecar = container(cpu="500m", memory="1Gi") | {"restartPolicy": "Always"}
    spec = {
        "initContainers": [container(cpu=5, gpu=1), sidecar, container(memory="8Gi")],
        "containers": [container(cpu=1, memory="2Gi", gpu=2), container(cpu=2)],
        "overhead": {"cpu": "250m"},
    }
    assert reserved(spec) == {"cpu": 5.25, "memory": 9 * GIB, "nvidia.com/gpu": 2}
    assert reserved(spec | {"resources": {"requests": {"cpu": "8"}}})["cpu"] == 8.25
    spelled = amounts({"a": "129e6", "b": "129M", "c": "1.5Ki", "d": 2, "e": "1E"})
    assert list(spelled.values()) == [129e6, 129e6, 1536, 2, 1e18]


@pytest.fixture(scope="module")
def sliced(new_workspace, tmp_path_factory):
    folder, mig, shared = (
        tmp_path_factory.mktemp("pods"),
        "nvidia.com/mig-3g.40gb",
        "nvidia.com/gpu.shared",
    )
    cut = {"nvidia.com/gpu.replicas": "4"}
    nodes = [
        new_node("gpu01"),
        new_node("mixed", **{"nvidia.com/gpu": "1", mig: "2"}),
        new_node(
            "single", {"nvidia.com/gpu.product": f"{A100}-MIG-1g.10gb"}, **{"nvidia.com/gpu": "7"}
        ),
        new_node(
            "timed", cut | {"nvidia.com/gpu.product": f"{A100}-SHARED"}, **{"nvidia.com/gpu": "8"}
        ),
        new_node("renamed", cut, **{shared: "4"}),
    ]
    before = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": stamp(2)}}
    looping = {"containerStatuses": [container_status(restartCount=7, lastState=before)]}
    burstable = container(memory="16Gi")
    burstable["resources"]["requests"] = {"memory": "4Gi"}
    owner = {"ownerReferences": [{"name": "sweep", "controller": True}], "labels": {"user": "ada"}}
    pods = [
        pod("mig", container(**{mig: 1}), node="mixed"),
        pod("single", node="single"),
        pod("timed", node="timed"),
        pod("renamed", container(**{shared: 2}), node="renamed"),
        pod("claimed", container(cpu=1), resourceClaims=[{"name": "gpu"}]),
        pod("looping", code=None, status=looping),
        pod("burstable", burstable, code=137, status=OOM),
        pod("exporter", container(cpu=1), code=None),
        pod("sweep-a", code=1, meta=owner),
        pod("sweep-b", meta=owner),
    ]
    workspace = new_workspace()
    workspace.ingest(saved(folder / "nodes.json", *nodes))
    workspace.ingest(saved(folder / "pods.json", *pods, indent=2), strict=True)
    return workspace


def test_slices_count_as_their_share_of_a_gpu(sliced):
    assert by_name(sliced, "gpus") == pytest.approx({
        "mig": 3 / 7, "single": 1 / 7, "timed": 1 / 4, "renamed": 1 / 2, "claimed": None,
        "looping": 1, "sweep": 1, "burstable": 0, "exporter": 0,
    })  # fmt: skip
    owned = {row["node"]: row["gpus"] for row in sliced.sql("SELECT node, gpus FROM nodes").rows}
    assert owned == pytest.approx(
        {"gpu01": 4, "mixed": 13 / 7, "single": 1, "timed": 2, "renamed": 1}
    )


def test_an_owner_is_a_family_and_restarts_are_one_attempt(sliced):
    family = sliced.job("vision/sweep").figures
    assert (family["attempts"], family["gpu_hours"], family["user_name"]) == (2, 4, "ada")
    looping = sliced.job("vision/looping")
    assert looping.figures["attempts"] == 1
    assert "restarted 7 times. One ran out of memory" in " ".join(looping.summary)
    assert "`kubectl -n vision logs burstable`" in " ".join(sliced.job("vision/burstable").summary)


def test_advice_after_a_memory_kill_exceeds_the_limit_and_not_just_the_request(sliced):
    assert "limits: {memory: 20Gi}" in sliced.job("vision/burstable").commands["Request next time"]
    assert sliced.efficiency().figures["ram_efficiency"] is None


def test_samples_join_by_pod_and_never_by_the_exporters_own(sliced, tmp_path):
    workspace, first = copy_of(sliced, tmp_path), START.timestamp() + 3600
    exporter = {"namespace": "vision", "pod": "exporter"}
    holders = [
        exporter | {"exported_namespace": "vision", "exported_pod": "looping"},
        {"namespace": "vision", "pod": "sweep-b"},
        exporter,
    ]
    result = [
        {
            "metric": {
                "__name__": "DCGM_FI_DEV_GPU_UTIL",
                "Hostname": "gpu01",
                "gpu": str(n),
                **it,
            },
            "values": [[first + 60 * step, 20 * (n + 1)] for step in range(120)],
        }
        for n, it in enumerate(holders)
    ]
    answer = parse_answer(json.dumps({"data": {"result": result}}).encode(), Prometheus())
    with staging_for(workspace._store, ReadOptions(ZoneInfo("UTC")), silent) as staging:
        staging.begin(file := InputFile("answer", tmp_path, is_text=False), "prometheus")
        add_answer(staging, file, answer, (int(first * 1000), int(first + 7200) * 1000))
        store_staged(workspace._store, staging)
    used = workspace.sql("SELECT job_id, gpu_util FROM jobs WHERE gpu_util IS NOT NULL").rows
    assert dict(map(dict.values, used)) == pytest.approx(
        {"vision/looping": 0.2, "vision/sweep-b": 0.4}
    )


def test_snapshots_in_any_order_count_once_and_undo_takes_one_back(new_workspace, tmp_path):
    down = new_node("gpu01", ready="Unknown", changed=2)
    early = saved(tmp_path / "early.json", down, pod(code=None))
    recut = new_node("gpu01", {"nvidia.com/gpu.replicas": "2"}, changed=4)
    late = saved(tmp_path / "late.json", recut, pod())
    workspace = new_workspace()
    for file in (early, late, early, late):
        workspace.ingest(file)
    assert by_name(workspace, "[state, gpus::TEXT]") == {"train": ["COMPLETED", "1.0"]}
    hours = "SELECT hour(started_at) AS a, hour(ended_at) AS z FROM node_events"
    assert workspace.sql(hours).rows == [{"a": 2, "z": 4}]
    workspace.undo()
    assert by_name(workspace, "state") == {"train": "RUNNING"}


def test_a_pod_is_deleted_where_it_has_surely_gone(new_workspace, tmp_path):
    def running(name, **meta):
        return pod(name, code=None, meta=meta)

    def ledger(workspace):
        rows = workspace.sql("FROM jobs ORDER BY job_id_raw").rows
        return [(it["job_id"], it["state"], it["elapsed_s"] / 3600) for it in rows]

    stays, other = running("a"), running("d", namespace="web")
    first = (new_node("gpu01", changed=2), stays, running("b"), running("c"), other)
    again, node = running("c", uid="ff", creationTimestamp=stamp(8)), new_node("gpu01", changed=9)
    early, late = saved(tmp_path / "1", *first), saved(tmp_path / "2", node, stays, again)
    together, in_turn, hidden = new_workspace(), new_workspace(), new_workspace()
    together.ingest(late, early)
    in_turn.ingest(early, cluster="lab")
    in_turn.ingest(saved(tmp_path / "some", stays, again), cluster="lab")
    assert [it[1] for it in ledger(in_turn)[1:3]] == ["RUNNING", "DELETED"]
    in_turn.ingest(saved(tmp_path / "far", node, running("z")), cluster="far")
    in_turn.undo()
    for file in (late, early):
        in_turn.ingest(file, cluster="lab")
    assert ledger(together) == ledger(in_turn) == [
        ("vision/a", "RUNNING", 8), ("vision/b", "DELETED", 1), ("vision/c", "DELETED", 1),
        ("web/d", "RUNNING", 1), ("vision/c", "RUNNING", 1),
    ]  # fmt: skip
    # Its real end may still turn up.
    in_turn.ingest(saved(tmp_path / "end", pod("b")), cluster="lab")
    assert ledger(in_turn)[1] == ("vision/b", "COMPLETED", 2)
    hidden.ingest(early, anonymise=True)
    names = {it[0] for it in ledger(hidden)}
    hidden.ingest(saved(tmp_path / "all", node, stays, other))
    assert sorted(it[1] for it in ledger(hidden)) == ["DELETED", "DELETED", "RUNNING", "RUNNING"]
    assert {it[0] for it in ledger(hidden)} == names


def test_a_pod_that_keeps_crashing_is_a_retry_loop(workspace, tmp_path):
    def crashed(name, restarts, state):
        last = {"terminated": {"exitCode": 1, "finishedAt": stamp(2)}}
        told = container_status(restartCount=restarts, state=state, lastState=last)
        return pod(name, code=None, status={"containerStatuses": [told]})

    waits, mended = (
        {"waiting": {"reason": "CrashLoopBackOff"}},
        {"running": {"startedAt": stamp(2)}},
    )
    pods = crashed("loop", 90, waits), crashed("mended", 90, mended), crashed("seldom", 9, waits)
    for it in pods:
        it["metadata"]["namespace"] = it["metadata"]["name"]
    workspace.ingest(saved(tmp_path / "a.json", new_node("gpu01", changed=241), *pods))
    (loop,) = found(workspace.warnings(record=False), "retry_loop").values()
    assert "loop/loop" in loop["title"]
    assert "90 times" in loop["evidence"]
    assert loop["at_stake_cost"] == pytest.approx(workspace.waste().figures["cost"] / 3)


def test_no_secret_reaches_the_workspace_from_good_objects_or_bad(workspace, tmp_path):
    bad = [
        pod("size", container(memory=SECRET)),
        pod("time", meta={"creationTimestamp": SECRET}),
        pod("future", meta={"creationTimestamp": "2099-01-01T00:00:00Z"}),
        pod("negative", activeDeadlineSeconds=-5),
        pod("label", meta={"labels": {"user": [SECRET]}}),
        pod(f"; {SECRET}"),
        SECRET,
    ]
    other = {"kind": "Job", "metadata": {}, "spec": {"template": pod()}}
    path = saved(tmp_path / "pods.json", pod(), other, *bad, pod("cut"))
    path.write_text(path.read_text()[:-150])
    result = workspace.ingest(path)
    assert (result.figures["jobs_new"], result.figures["rejected_rows"]) == (1, len(bad) + 1)
    assert "Passed over 1 Job" in " ".join(result.notes)
    single = pod("one", volumes=[{"configMap": {"items": [{"key": SECRET}]}}])
    path.write_text(json.dumps(single))
    assert workspace.ingest(path, strict=True).figures["jobs_new"] == 1
    workspace.remove(since="2025-01-01")
    assert not files_holding(workspace.path, SECRET)


def test_an_anonymised_workspace_keeps_no_name_of_a_pod(workspace, tmp_path):
    waiting = pod("adas-model", node=None, code=None) | {"status": {"phase": "Pending"}}
    workspace.ingest(saved(tmp_path / "pods.json", waiting), anonymise=True)
    assert workspace.now().figures["pending_jobs"] == 1
    assert not files_holding(workspace.path, "adas-model") | files_holding(workspace.path, "vision")


def test_pods_do_not_join_a_slurm_cluster_unasked(workspace, tmp_path):
    load(workspace, "north", jobs=[job(1)])
    with pytest.raises(InputError, match="from Kubernetes, and the cluster north runs Slurm"):
        workspace.ingest(path := saved(tmp_path / "pods.json", new_node("gpu01"), pod()))
    workspace.ingest(path, cluster="lab")
    predicted = workspace.predict(script_text=MANIFEST % 9, user="ada")
    assert (predicted.figures["cluster"], "largest offers 4 GPUs" in predicted.summary[1]) == (
        "lab",
        True,
    )
    with pytest.raises(ArgumentError, match="not a valid manifest"):
        workspace.predict(script_text="#!/bin/sh\n#SBATCH -G 1\n", cluster="lab")


def test_the_real_files(workspace):
    result = workspace.ingest(needs.trace("schedulers/kubernetes"), strict=True)
    assert result.figures["jobs_new"] == 4
    assert set(by_name(workspace, "ended_at").values()) == {None}
    assert sorted(by_name(workspace, "gpus").values(), key=str) == [0, 1, 1, None]


@pytest.fixture(scope="module")
def twins(new_workspace, tmp_path_factory):
    made = {name: new_workspace() for name in ("slurm", "kubernetes")}
    for name, workspace in made.items():
        files = simulate(tmp_path_factory.mktemp(name), jobs=600, scheduler=name).files
        workspace.ingest(*files, strict=True)
    return made


def test_one_cluster_has_the_same_hours_and_cost_in_both_forms(twins):
    ours, slurms = twins["kubernetes"].waste(), twins["slurm"].waste()
    assert ours.simulated
    totals = [ours.figures[key] for key in ("gpu_hours", "core_hours", "cost")]
    assert totals == pytest.approx([slurms.figures[k] for k in ("gpu_hours", "core_hours", "cost")])
    query = """SELECT state, round(sum(gpus * elapsed_s)), round(sum(cpus * elapsed_s)) FROM jobs
        WHERE elapsed_s > 0 GROUP BY ALL ORDER BY ALL"""
    assert len(by_state := twins["slurm"].sql(query).rows) >= 6
    assert twins["kubernetes"].sql(query).rows == by_state
    same = ("gpus", "free_gpus", "stranded_gpus", "out_of_service_gpus")
    ours, slurms = (twins[name].now().figures for name in ("kubernetes", "slurm"))
    assert [ours[key] for key in same] == [slurms[key] for key in same]
    pods = (
        "SELECT sum(node_count * coalesce(range_tasks, 1)) AS n FROM jobs WHERE state = 'PENDING'"
    )
    assert ours["pending_jobs"] == twins["slurm"].sql(pods).rows[0]["n"]


def test_no_answer_names_a_command_of_slurm(twins):
    workspace = twins["kubernetes"]
    names = (
        "status",
        "overview",
        "failures",
        "vram",
        "hoarding",
        "efficiency",
        "nodes",
        "advice",
        "warnings",
    )
    answers = [getattr(workspace, name)() for name in names]
    answers += [workspace.place(script_text=MANIFEST % 2), workspace.place(weights=True)]
    one_of_each = workspace.sql("SELECT min(job_id) AS id FROM jobs GROUP BY state").rows
    answers += [workspace.job(row["id"]) for row in one_of_each]
    told = repr(
        [
            (it.summary, it.notes, it.commands, [t.rows for t in it.tables.values()])
            for it in answers
        ]
    )
    assert (
        re.findall(r"sacct|scontrol|squeue|scancel|srun|#SBATCH|sbatch[ .]|--mem|--time", told)
        == []
    )
    assert all(
        words in told for words in ("kubectl cordon", "nodeAffinity", "activeDeadlineSeconds")
    )


def test_commands_keep_names_as_text():
    kubernetes = SCHEDULERS["kubernetes"]
    assert kubernetes.cancel(["a/x", "b/y", "a/z"], "my lab").split(" && ") == [
        "kubectl --context 'my lab' -n a delete pod x z",
        "kubectl --context 'my lab' -n b delete pod y",
    ]
    assert kubernetes.drain("n1", "$(x)\n").endswith("node n1 'nodewise/reason=$(x)\\n'")
