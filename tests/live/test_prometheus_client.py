"""Credentials and bad answers, against a stand-in for Prometheus on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nodewise.domain.errors import SettingsError

SECRET = "s3cr3t-value"
EMPTY = json.dumps({"status": "success", "data": {"resultType": "matrix", "result": []}})


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.seen.append(self.headers.get("Authorization"))
            status, body = served.answers.pop(0) if served.answers else (200, EMPTY)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.answers = [], []
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def sync(server, new_workspace, run):
    def once(more="retries = 0"):
        url = f"http://127.0.0.1:{server.server_port}"
        workspace = new_workspace(
            f'[slurm]\nenabled = false\n[prometheus]\nurl = "{url}"\nhistory_days = 0.001\n{more}'
        )
        done = run(workspace, "sync")
        assert SECRET not in done.output + (workspace.path / "manifest.json").read_text()
        return done

    return once


def test_a_token_is_sent_and_never_shown(server, sync, monkeypatch):
    monkeypatch.setenv("NODEWISE_PROMETHEUS_TOKEN", SECRET)
    server.answers = [(500, json.dumps({"error": f"no such token: {SECRET}"}))]
    assert "no such token: (withheld)" in sync().stderr
    assert server.seen == [f"Bearer {SECRET}"]
    monkeypatch.setenv("NODEWISE_PROMETHEUS_TOKEN", f"{SECRET}\nsecond line")
    assert "not one line" in sync().stderr


def test_a_password_comes_from_a_file(server, sync, tmp_path):
    (tmp_path / "password").write_text(f"{SECRET}\n")
    done = sync(f'username = "ops"\npassword_file = "{tmp_path / "password"}"')
    assert server.seen == ["Basic " + base64.b64encode(f"ops:{SECRET}".encode()).decode()]
    assert (done.exit_code, "has no GPU samples" in done.stdout) == (0, True)
    assert "prometheus.token_file" in sync(f'token_file = "{SECRET}"').stderr


def test_credentials_in_the_address_are_refused_unshown(new_workspace):
    with pytest.raises(SettingsError, match="Keep credentials out") as refusal:
        new_workspace(f'[prometheus]\nurl = "http://ops:{SECRET}@127.0.0.1:9090"')
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [
        (401, "", "NODEWISE_PROMETHEUS_TOKEN"),
        (302, "", "prometheus.url"),
        (200, "<html>Sign in</html>", "did not answer as Prometheus does"),
        (200, '{"data": {"result": [{"metric": 1, "values": [[1]]}]}}', "did not answer as"),
        (422, '{"error": "would load too many samples"}', "prometheus.match"),
    ],
)
def test_a_bad_answer_gets_its_fix(server, sync, status, body, advice):
    server.answers = [(status, body)] * 5
    done = sync()
    assert (done.exit_code, advice in done.stderr) == (1, True)


def test_a_busy_server_is_asked_again(server, sync):
    server.answers = [(502, "")]
    assert (sync("retries = 1").exit_code, len(server.seen)) == (0, 2)
