"""Objects as Kubernetes writes them, and a real control plane on loopback. It has no kubelet."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import trustme
import yaml

from support import needs
from support.prometheus import free_port
from support.slurm import wait_until

RBAC = Path(__file__).resolve().parents[2] / "deploy" / "kubernetes" / "rbac.yaml"
SECRET = "hunter2-0f3a"
START = datetime(2025, 3, 3, tzinfo=UTC)
A100 = "NVIDIA-A100-SXM4-80GB"


def stamp(hours, since=START):
    return f"{since + timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"


def container(name="main", **limits):
    """`gpu=1` stands for nvidia.com/gpu. All that must never be stored holds the secret."""
    limits = {"nvidia.com/gpu" if key == "gpu" else key: str(n) for key, n in limits.items()}
    return {
        "name": name, "image": "work", "command": [SECRET], "args": [f"--key={SECRET}"],
        "env": [{"name": "KEY", "value": SECRET}], "resources": {"limits": limits},
    }  # fmt: skip


def new_pod(name, *containers, meta=None, **spec):
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"key": SECRET})}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "vision", "annotations": applied, **(meta or {})},
        "spec": {"containers": list(containers or [container(cpu=2, gpu=1)]), **spec},
    }


def new_node(name, labels=None, ready="True", changed=0, **offers):
    offers = {"cpu": "32", "memory": "256Gi", "pods": "110", **(offers or {"nvidia.com/gpu": "4"})}
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": stamp(changed)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"nvidia.com/gpu.product": A100, **(labels or {})}},
        "status": {"capacity": offers, "allocatable": offers, "conditions": [condition]},
    }


def container_status(name="main", code=None, at=None, reason="Error", **more):
    ended = {"exitCode": code, "reason": reason, "finishedAt": at, "message": SECRET}
    state = {"running": {}} if code is None else {"terminated": ended}
    return {"name": name, "image": "work", "restartCount": 0, "state": state, **more}


class ControlPlane:
    """etcd, the API server and the scheduler. `admin` may do anything."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self._token = folder, stack, secrets.token_hex(16)
        self._etcd, self._port = f"http://127.0.0.1:{free_port()}", free_port()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / "server.pem")
        issued.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        peer = f"http://127.0.0.1:{free_port()}"
        self._start(
            "etcd", "--unsafe-no-fsync", f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}", f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}",
        )  # fmt: skip
        self.admin = self.client(self._token)
        self._start_server()
        for item in yaml.safe_load_all(RBAC.read_text()):
            self.create(item)
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vision"}})
        asked = "/api/v1/namespaces/nodewise/serviceaccounts/nodewise/token"
        self.reader_token = self.admin.post(asked, json={"spec": {}}).json()["status"]["token"]
        own = f"--kubeconfig={self.kubeconfig(self._token)}"
        self._start("kube-scheduler", own, "--secure-port=0", "--leader-elect=false")

    def client(self, token):
        return self._stack.enter_context(
            httpx.Client(
                base_url=f"https://127.0.0.1:{self._port}",
                headers={"Authorization": f"Bearer {token}"},
                verify=ssl.create_default_context(cafile=self.folder / "ca.pem"),
                trust_env=False,
                timeout=60,
            )
        )

    def kubeconfig(self, token, port=None):
        cluster = {"server": f"https://127.0.0.1:{port or self._port}"}
        whole = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster | {"certificate-authority": "ca.pem"}}],
            "users": [{"name": "it", "user": {"token": token}}],
        }
        (path := self.folder / f"{secrets.token_hex(4)}.yaml").write_text(json.dumps(whole))
        return path

    def create(self, item, **options):
        group = "api/v1" if item["apiVersion"] == "v1" else f"apis/{item['apiVersion']}"
        namespace = item["metadata"].get("namespace")
        kinds = item["kind"].lower().replace("class", "classe") + "s"
        path = f"/{group}/{f'namespaces/{namespace}/' if namespace else ''}{kinds}"
        answer = self.admin.post(path, json=item, params=options)
        assert answer.is_success, answer.text
        return answer.json()

    def patch(self, path, **change):
        kind = {"Content-Type": "application/merge-patch+json"}
        answer = self.admin.patch(f"/api/v1/{path}", json=change, headers=kind)
        assert answer.is_success, answer.text

    def forget_history(self):
        """As an upgrade does: the server's cache starts afresh, and etcd compacts."""
        self._server.kill()
        self._server.wait()
        version = httpx.post(f"{self._etcd}/v3/kv/range", json={"key": "AA=="}, trust_env=False)
        latest = {"revision": version.json()["header"]["revision"], "physical": True}
        httpx.post(
            f"{self._etcd}/v3/kv/compaction", json=latest, trust_env=False
        ).raise_for_status()
        self._start_server()

    def _start_server(self):
        self._server = self._start(
            "kube-apiserver", f"--etcd-servers={self._etcd}", "--bind-address=127.0.0.1",
            f"--secure-port={self._port}", "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=server.pem", "--tls-private-key-file=key.pem", "--cert-dir=.",
            "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
            f"--service-account-issuer=https://127.0.0.1:{self._port}",
            "--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )  # fmt: skip

        def is_ready():
            assert self._server.poll() is None, (self.folder / "kube-apiserver.log").read_text()
            with suppress(httpx.TransportError):
                return self.admin.get("/readyz").is_success

        wait_until(is_ready, "the API server")

    def _start(self, name, *options):
        # With no environment, it can find no other cluster and no proxy.
        with (self.folder / f"{name}.log").open("a") as log:
            words = [needs.program(name), *options]
            process = subprocess.Popen(words, cwd=self.folder, env={}, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextmanager
def control_plane(folder):
    with ExitStack() as stack:
        yield ControlPlane(folder, stack)
