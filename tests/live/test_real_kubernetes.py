"""Sync against a real API server, etcd and scheduler, as the account of the shipped role."""

import json
from datetime import UTC, datetime

import pytest
import yaml

from nodewise.domain.request import Request
from nodewise.sources.kubernetes import client
from nodewise.sources.kubernetes.objects import Snapshot
from nodewise.sources.schedulers import SCHEDULERS
from support.kubernetes import (
    A100,
    SECRET,
    container,
    container_status,
    control_plane,
    new_node,
    new_pod,
    stamp,
)
from support.prometheus import free_port
from support.searching import files_holding
from support.slurm import wait_until

pytestmark = pytest.mark.integration
PODS = "namespaces/vision/pods"


@pytest.fixture(scope="module")
def _plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        plane.create(new_node("gpu01"))
        urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
        plane.create(urgent | {"metadata": {"name": "urgent"}})
        yield plane


@pytest.fixture
def plane(_plane, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    yield _plane
    delete(_plane, "")


def section(name, kubeconfig, retries=0):
    return (
        f'[clusters.{name}]\nscheduler = "kubernetes"\nretries = {retries}\n'
        f"kubeconfig = {json.dumps(str(kubeconfig))}\n"
    )


@pytest.fixture
def lab(plane, new_workspace):
    return new_workspace(section("lab", plane.kubeconfig(plane.reader_token), retries=1))


def look(plane, name):
    return plane.admin.get(f"/api/v1/{PODS}/{name}").json()


def submit(plane, name, **limits):
    """Creates a pod, and waits for the scheduler's verdict."""
    more = {"priorityClassName": "urgent"} if name == "urgent" else {}
    plane.create(new_pod(name, container(cpu=1, **limits), **more))
    wait_until(lambda: look(plane, name)["status"].get("conditions"), f"a verdict on {name}")


def start(plane, name, **limits):
    submit(plane, name, **limits)
    status = {"phase": "Running", "containerStatuses": [container_status()]}
    plane.patch(f"{PODS}/{name}/status", status=status)


def finish(plane, name, code, reason="Error"):
    ended = container_status(code=code, reason=reason, at=stamp(0, datetime.now(UTC)))
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended]}
    plane.patch(f"{PODS}/{name}/status", status=status)


def delete(plane, name):
    path = f"/api/v1/{PODS}/{name}".rstrip("/")
    plane.admin.delete(path, params={"gracePeriodSeconds": 0}).raise_for_status()


def synced(workspace):
    result = workspace.sync()
    assert [row["error"] for row in result.table().rows] == [None]
    rows = workspace.sql("SELECT job_name, state FROM jobs").rows
    states = {row["job_name"]: row["state"] for row in rows}
    assert len(states) == len(rows)
    return states, " ".join(result.notes)


def test_the_shipped_role_reads_and_can_change_nothing(plane):
    submit(plane, "train")
    reader, merge = plane.client(plane.reader_token), "application/merge-patch+json"
    assert reader.get("/api/v1/pods").is_success
    refused = [
        reader.post(f"/api/v1/{PODS}", json=new_pod("more")),
        reader.delete(f"/api/v1/{PODS}/train"),
        reader.post(f"/api/v1/{PODS}/train/eviction", json={}),
        reader.patch("/api/v1/nodes/gpu01", json={}, headers={"Content-Type": merge}),
        reader.get("/api/v1/secrets"),
    ]
    assert {answer.status_code for answer in refused} == {403}
    review = {"spec": {"namespace": "vision"}}
    told = reader.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", json=review)
    rights = {
        (verb, resource)
        for rule in told.json()["status"]["resourceRules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        if not resource.startswith("selfsubject")
    }
    assert rights == {("list", "pods"), ("watch", "pods"), ("list", "nodes")}


def test_pods_are_followed_through_pages_and_past_their_deletion(plane, lab):
    for name in ("good", "greedy", "stopped", "victim"):
        start(plane, name, gpu=1, memory="1Gi")
    submit(plane, "next", gpu=4)
    submit(plane, "huge", gpu=9)
    running = dict.fromkeys(("good", "greedy", "stopped", "victim"), "RUNNING")
    assert synced(lab)[0] == running | {"next": "PENDING", "huge": "PENDING"}
    now = lab.now()
    assert (now.figures["free_gpus"], now.figures["pending_jobs"]) == (0, 2)
    assert [row["job_id"] for row in now.table("never_starting").rows] == ["vision/huge"]
    assert "nvidia.com/gpu: 4" in lab.job("vision/huge").commands["Submit it again with"]

    delete(plane, "next")
    finish(plane, "good", 0)
    finish(plane, "greedy", 137, "OOMKilled")
    start(plane, "brief")
    finish(plane, "brief", 3)
    for name in ("good", "greedy", "brief", "stopped"):
        delete(plane, name)
    submit(plane, "urgent", gpu=4)
    wait_until(lambda: "deletionTimestamp" in look(plane, "victim")["metadata"], "a preemption")
    finish(plane, "victim", 143)
    for name in ("victim", "huge"):
        delete(plane, name)
    wait_until(lambda: look(plane, "urgent")["spec"].get("nodeName"), "a binding")
    states, notes = synced(lab)
    assert states == {
        "good": "COMPLETED", "greedy": "OUT_OF_MEMORY", "brief": "FAILED", "victim": "PREEMPTED",
        "urgent": "CONFIGURING", **dict.fromkeys(("stopped", "next", "huge"), "CANCELLED"),
    }  # fmt: skip
    assert "forgotten" not in notes
    assert lab.now().figures["pending_jobs"] == 0
    assert not files_holding(lab.path, SECRET)


def test_versions_that_expire_lose_no_pod_and_invent_no_outcome(plane, lab, monkeypatch):
    for name in ("a", "b", "c", "lost"):
        start(plane, name, gpu=1)
    synced(lab)
    seen = lab.sql("SELECT max(observed_at) AS at FROM jobs").rows[0]["at"]
    delete(plane, "lost")
    take, first_pages = Snapshot.take, []

    def interrupting(snapshot, item):
        if item["metadata"]["name"] == "a":
            first_pages.append(item)
            if len(first_pages) == 1:
                finish(plane, "c", 0)
                plane.forget_history()
        take(snapshot, item)

    monkeypatch.setattr(Snapshot, "take", interrupting)
    states, notes = synced(lab)
    assert len(first_pages) == 2
    assert states == {"a": "RUNNING", "b": "RUNNING", "c": "COMPLETED", "lost": "DELETED"}
    assert "forgotten" in notes
    assert lab.sql("SELECT ended_at FROM jobs WHERE state = 'DELETED'").rows == [{"ended_at": seen}]


def test_a_cordon_is_an_event_and_a_dump_is_not_doubled(plane, lab, tmp_path):
    start(plane, "train", gpu=1)
    (dump := tmp_path / "pods.json").write_text(plane.admin.get("/api/v1/pods").text)
    lab.ingest(dump)
    plane.patch("nodes/gpu01", spec={"unschedulable": True})
    synced(lab)
    assert lab.sql("SELECT cluster FROM jobs").rows == [{"cluster": "lab"}]
    assert lab.now().figures["out_of_service_gpus"] == 3
    plane.patch("nodes/gpu01", spec={"unschedulable": False})
    synced(lab)
    events = lab.sql("SELECT category, ended_at IS NOT NULL AS is_over FROM node_events").rows
    assert events == [{"category": "DRAIN", "is_over": True}]


def test_a_cluster_that_is_stored_under_another_name_is_refused(plane, lab, tmp_path):
    start(plane, "train", gpu=1)
    (dump := tmp_path / "pods.json").write_text(plane.admin.get("/api/v1/pods").text)
    lab.ingest(dump, cluster="old")
    assert "to [clusters.old]" in lab.sync().table().rows[0]["error"]
    assert lab.sql("SELECT cluster FROM jobs").rows == [{"cluster": "old"}]


def test_each_failure_names_its_fix_and_stops_no_other_cluster(plane, new_workspace):
    start(plane, "train")
    other = plane.admin.post(
        "/api/v1/namespaces/vision/serviceaccounts", json={"metadata": {"name": "x"}}
    )
    token = plane.admin.post("/api/v1/namespaces/vision/serviceaccounts/x/token", json={"spec": {}})
    assert other.is_success
    reader = plane.kubeconfig(plane.reader_token)
    workspace = new_workspace(
        section("down", plane.kubeconfig("none", free_port()))
        + section("stale", plane.kubeconfig("expired"))
        + section("unbound", plane.kubeconfig(token.json()["status"]["token"]))
        + section("lost", plane.folder / "missing.yaml")
        + '[clusters.bare]\nscheduler = "kubernetes"\n'
        + section("lab", reader)
        + section("twin", reader)
    )
    errors = {row["source"]: row["error"] for row in workspace.sync().table().rows}
    assert errors.pop("lab") is None
    fixes = {
        "down": "did not answer", "stale": "refused the credentials", "unbound": "rbac.yaml",
        "lost": "Correct kubeconfig", "bare": "Set either", "twin": "are one cluster",
    }  # fmt: skip
    assert {name: fixes[name] in error for name, error in errors.items()} == dict.fromkeys(
        fixes, True
    )
    assert workspace.sql("SELECT cluster FROM jobs").rows == [{"cluster": "lab"}]


def test_the_scheduler_obeys_the_advice(plane):
    kubernetes = SCHEDULERS["kubernetes"]
    for name, barred in {"allowed": ("x", "y"), "barred": ("x", "gpu01")}.items():
        wanted = Request(
            gpus_per_node=2, mem_per_node_bytes=1536 * 2**20, cpus_per_task=3, time_limit_s=600,
            constraint=f"{A100}|other", exclude=barred,
        )  # fmt: skip
        advice = yaml.safe_load("\n".join(kubernetes.request_lines(Request(), wanted)))
        main = container() | {"resources": advice.pop("resources")}
        stored = plane.create(new_pod(name, main, **advice), fieldValidation="Strict")
        read = kubernetes.read_script(json.dumps(stored))
        assert kubernetes.request_lines(read, wanted) == []
        wait_until(lambda name=name: look(plane, name)["status"].get("conditions"), "a verdict")
    assert [look(plane, n)["spec"].get("nodeName") for n in ("allowed", "barred")] == [
        "gpu01",
        None,
    ]
