"""The dashboard's unit behind a real Apache, with the files for Open OnDemand."""

import base64
import grp
import hashlib
import os
import pwd
import re
import tempfile
from pathlib import Path

import httpx
import pytest

import nodewise
from support.deployed import moved, running, service
from support.needs import program
from support.prometheus import free_port
from support.records import job, load

pytestmark = pytest.mark.integration

HOST = "ondemand.example.edu"
MODULES = "mpm_event authn_core authn_file authz_core authz_user auth_basic env headers lua proxy"
# It stands in for the portal's `ood.user_map`, which takes these arguments since version 2.0.
USER_MAP = """return { map = function(_, pattern, program, name)
  if pattern then return name:match(pattern) end
  return io.popen(program .. " " .. name):read()
end }"""
# The portal's settings, as its generator writes them, by the name of a virtual host.
PORTALS = {
    HOST: 'SetEnv OOD_USER_MAP_MATCH "^([^@]+)@example%.edu$"',
    "command": 'SetEnv OOD_USER_MAP_CMD "echo mapped"',
    "claim": 'SetEnv OOD_USER_MAP_MATCH ".*"\nSetEnv OOD_USER_ENV CLAIM\nSetEnv CLAIM cleo',
    "uid": f'SetEnv OOD_USER_MAP_MATCH ".*"\nSetEnv OOD_USER_ENV CLAIM\nSetEnv CLAIM {os.getuid()}',
}
ADA, BOB, OUTSIDER = ((name, "pw") for name in ("ada@example.edu", "bob@example.edu", "ada@x.org"))


@pytest.fixture(scope="module")
def web():
    # Not under pytest's folder: Apache's workers must get in, and a socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)
        group = grp.getgrgid(os.getgid() or 65534).gr_name
        (folder / "workspace").mkdir()
        (folder / "workspace" / "nodewise.toml").write_text(
            '[web]\nuser_header = "X-Forwarded-User"\noperators = ["ada"]\n'
            f'base_path = "/nodewise"\nallowed_hosts = {list(PORTALS)}\nsocket_group = "{group}"\n'
        )
        jobs = [job("1", user_name="bob"), job("2", user_name="cleo")]
        load(nodewise.open(folder / "workspace"), jobs=jobs)
        apache = [program("apache2"), "-DFOREGROUND", "-f", configured(folder, port, group)]
        options = {"headers": {"Host": HOST}, "timeout": 120, "trust_env": False}
        with (
            running(folder / "web.sock", **service("nodewise", folder)),
            # Apache signals its whole process group when it stops.
            running(port, args=apache, start_new_session=True),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
        ):
            yield client


def configured(folder, port, group):
    (folder / "ood").mkdir()
    (folder / "ood" / "user_map.lua").write_text(USER_MAP)
    (folder / "name_user.lua").write_text(moved("ondemand/name_user.lua", folder))
    hashed = base64.b64encode(hashlib.sha1(b"pw").digest()).decode()
    users = (f"{name}:{{SHA}}{hashed}\n" for name, _ in (ADA, BOB, OUTSIDER))
    (folder / "htpasswd").write_text("".join(users))
    changes = {
        "AuthType openid-connect": f"AuthType Basic\nAuthName ood\nAuthUserFile {folder}/htpasswd",
        "/opt/ood/mod_ood_proxy/lib": str(folder),
        "/etc/ood/config/nodewise": str(folder),
    }
    (folder / "nodewise.conf").write_text(moved("ondemand/nodewise.conf", folder, **changes))
    lines = [
        f"ServerRoot {folder}\nServerName {HOST}\nListen 127.0.0.1:{port}\nPidFile pid",
        f"DefaultRuntimeDir {folder}\nErrorLog /dev/stderr\nUser nobody\nGroup {group}",
        *(
            f"LoadModule {module}_module /usr/lib/apache2/modules/mod_{module}.so"
            for module in (*MODULES.split(), "proxy_http")
        ),
        *(
            f"<VirtualHost *:{port}>\nServerName {host}\n{mapping}\n"
            "Include nodewise.conf\n</VirtualHost>"
            for host, mapping in PORTALS.items()
        ),
    ]
    (folder / "apache.conf").write_text("\n".join(lines))
    return folder / "apache.conf"


def test_an_email_address_becomes_the_login_name(web):
    assert web.get("/nodewise/api/viewer", auth=ADA).json()["role"] == "operator"
    jobs = web.get("/nodewise/api/jobs", auth=BOB).json()["tables"]["jobs"]
    assert [row["job_id"] for row in jobs] == ["1"]


@pytest.mark.parametrize(
    ("portal", "name"),
    [
        ("command", f"mapped {BOB[0]}"),
        ("claim", "cleo"),
        ("uid", pwd.getpwuid(os.getuid()).pw_name),
    ],
)
def test_the_portals_other_mappings_apply_too(web, portal, name):
    viewer = web.get("/nodewise/api/viewer", auth=BOB, headers={"Host": portal}).json()
    assert viewer["name"] == name


def test_nobody_gets_in_unmapped_or_under_a_name_of_their_choice(web):
    claim = [("X-Forwarded-User", "ada")] * 2
    assert web.get("/nodewise/api/viewer", headers=claim).status_code == 401
    refused = web.get("/nodewise/api/viewer", headers=claim, auth=OUTSIDER)
    assert (refused.status_code, "no account" in refused.text) == (403, True)
    assert web.get("/nodewise/api/viewer", headers=claim, auth=BOB).json()["name"] == "bob"


def test_pages_keep_their_links_below_the_prefix_and_may_post(web):
    page = web.get("/nodewise", auth=BOB, follow_redirects=True).raise_for_status()
    links = set(re.findall(r'(?:href|src|action)="(/.*?)"', page.text))
    assert all(link.startswith("/nodewise") for link in links)
    assert web.get(next(link for link in links if link.endswith(".css")), auth=BOB).is_success
    asked = {"json": {"options": "--gpus=1"}, "headers": {"Origin": f"https://{HOST}"}}
    assert web.post("/nodewise/api/predict", auth=BOB, **asked).status_code == 200
