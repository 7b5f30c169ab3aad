"""The dashboard's unit behind the example nginx, as docs/operating.md sets them up."""

import grp
import os
import re
import ssl
import tempfile
from pathlib import Path

import httpx
import pytest
import trustme

import nodewise
from support.deployed import moved, running, service
from support.needs import program
from support.prometheus import free_port
from support.records import job, load

pytestmark = pytest.mark.integration

HOST = "nodewise.example.edu"


@pytest.fixture(scope="module")
def folder():
    # Not under pytest's folder: nginx's workers must get in, and a socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def group():
    """That of nginx's workers, which are another user's if the tests run as root."""
    return grp.getgrgid(os.getgid() or 65534).gr_name


@pytest.fixture(scope="module")
def served(folder, group):
    (folder / "workspace").mkdir()
    settings = moved("nodewise.toml", folder, **{"nodewise-proxy": group})
    (folder / "workspace" / "nodewise.toml").write_text(settings)
    workspace = nodewise.open(folder / "workspace")
    load(workspace, jobs=[job("1", user_name="bob"), job("2", user_name="cleo")])
    with running(folder / "web.sock", **service("nodewise", folder)):
        yield workspace


@pytest.fixture(scope="module")
def web(served, folder, group):
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "htpasswd").write_text("ada:{PLAIN}a\nbob:{PLAIN}b\ncleo:{PLAIN}c\n")
    site = moved("nginx.conf", folder, **{"listen 443": f"listen 127.0.0.1:{port}"})
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; user nobody {group}; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{site} }}"
    )
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    options = {"headers": {"Host": f"{HOST}:{port}"}, "timeout": 120, "trust_env": False}
    with (
        running(port, args=command),
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, **options) as client,
    ):
        yield client


def test_the_password_decides_who_is_asking(web):
    assert web.get("/api/viewer", auth=("ada", "a")).json()["role"] == "operator"
    jobs = web.get("/api/jobs", auth=("bob", "b")).json()["tables"]["jobs"]
    assert [row["job_id"] for row in jobs] == ["1"]
    assert web.get("/api/viewer", auth=("ada", "wrong")).status_code == 401


@pytest.mark.parametrize("name", ["X-Forwarded-User", "x-forwarded-user", "X_Forwarded_User"])
def test_a_client_cannot_name_itself(web, name):
    assert web.get("/api/viewer", headers={name: "ada"}).status_code == 401
    viewer = web.get("/api/viewer", headers=[(name, "ada")] * 2, auth=("bob", "b")).json()
    assert (viewer["name"], viewer["role"]) == ("bob", "user")


def test_only_the_sites_own_pages_may_post(web):
    def post(origin):
        asked = {"json": {"options": "--gpus=1"}, "headers": {"Origin": origin}}
        return web.post("/api/predict", auth=("bob", "b"), **asked).status_code

    assert post(f"https://{web.headers['Host']}") == 200
    assert post("https://elsewhere.example.edu") == 403


def test_an_open_page_learns_of_new_data(web, served):
    def get(path):
        return web.get(path, auth=("cleo", "c")).raise_for_status()

    shown = re.search(r'data-revision="(.+?)"', get("/jobs").text)[1]
    assert get("/api/revision").json()["revision"] == shown
    load(served, jobs=[job("3", user_name="cleo", job_name="just-arrived")])
    assert get("/api/revision").json()["revision"] != shown
    assert "just-arrived" in get("/jobs").text
