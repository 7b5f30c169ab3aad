"""What can be checked of the image and the blueprint without a container engine."""

import re

import httpx
import pytest
import yaml

from support.deployed import BIN, DEPLOY, ROOT, running
from support.prometheus import free_port
from support.records import job, load


@pytest.mark.integration
def test_the_blueprints_command_serves_a_read_only_simulation(workspace, tmp_path):
    (blueprint,) = yaml.safe_load((ROOT / "render.yaml").read_text())["services"]
    dockerfile = (ROOT / blueprint["dockerfilePath"]).read_text()
    script = re.search(rf"(?m)^COPY (\S+) {blueprint['dockerCommand']}$", dockerfile)[1]
    load(workspace, jobs=[job("1")])
    port, name = free_port(), "nodewise-demo.onrender.com"
    environment = {
        "PATH": f"{BIN}:/usr/bin:/bin",
        "TMPDIR": str(tmp_path),
        "PORT": str(port),
        "RENDER_EXTERNAL_HOSTNAME": name,
        "DEMO_ADDRESS": "127.0.0.1",
        "NODEWISE_WORKSPACE": str(workspace.path),
    }
    options = {"headers": {"Host": name}, "timeout": 120, "trust_env": False}
    with (
        running(port, args=[ROOT / script, "--jobs", "1000"], env=environment),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as visitor,
    ):
        assert visitor.get(blueprint["healthCheckPath"]).status_code == 200
        jobs = visitor.get("/api/jobs").json()["tables"]["jobs"]
        assert {row["cluster"] for row in jobs} == {"simulated"}
        assert visitor.post("/api/warnings/snooze", json={"ids": ["w1"]}).status_code == 403


def test_what_the_dockerfile_copies_is_there_and_not_ignored():
    lines = re.findall(r"(?m)^COPY (.+) \S+$", (DEPLOY / "Dockerfile").read_text())
    copied = {name for line in lines for name in line.split()}
    kept = re.findall(r"(?m)^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text())
    assert copied == set(kept)
    assert all((ROOT / name).exists() for name in copied)
