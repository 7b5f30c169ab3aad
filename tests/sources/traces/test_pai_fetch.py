import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from filelock import FileLock

from nodewise.domain.errors import ArgumentError, InputError
from nodewise.sources.pai import fetch
from support.needs import trace

NAME = "pai_job_table.tar.gz"
CONTENT = random.Random(1).randbytes(50_000)


class Mirror(BaseHTTPRequestHandler):
    """Serves `files`. Each of `faults` spoils one answer: a status, or `cut`."""

    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.requests.append((self.path, wanted))
        body = server.files.get(self.path.removeprefix("/traces/"))
        fault = server.faults.pop(0) if server.faults and body else None
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        if body is None or isinstance(fault, int) or start >= len(body):
            return self.send_error(404 if body is None else fault or 416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        return self.wfile.write(body[start:][: 10_000 if fault == "cut" else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.faults, server.requests, server.ranges = {NAME: CONTENT}, [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}/traces/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(fetch, "PUBLISHED_AT", server.url)
        monkeypatch.setattr(fetch, "RETRY_WAITS_S", (0, 0))
        digest = hashlib.sha256(CONTENT).hexdigest()
        monkeypatch.setattr(fetch, "CHECKSUMS", dict.fromkeys(fetch.TABLES, digest))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get(mirror, folder, **options):
    (fetched,) = fetch.fetch_pai(folder, tables=["job"], mirror=mirror.url, **options)
    assert fetched.path.read_bytes() == CONTENT
    assert [path.name for path in folder.rglob("*pai*")] == [NAME]
    return fetched


def test_downloads_once_with_progress(mirror, tmp_path):
    steps = []
    assert (
        get(mirror, tmp_path, progress=lambda *step: steps.append(step)).downloaded_bytes == 50_000
    )
    assert (f"Downloading {NAME}", 1) in steps
    assert get(mirror, tmp_path).downloaded_bytes == 0
    assert mirror.requests == [(f"/traces/{NAME}", None)]


def test_by_default_every_table_that_loads(mirror, tmp_path):
    stems = ["instance_table", "sensor_table", "task_table", "job_table", "group_tag_table"]
    mirror.files = {f"pai_{stem}.tar.gz": CONTENT for stem in [*stems, "machine_spec"]}
    assert [fetched.path.name for fetched in fetch.fetch_pai(tmp_path)] == list(mirror.files)


def test_retries_resume_for_as_long_as_they_gain_ground(mirror, tmp_path):
    mirror.faults = ["cut", 503, "cut", "cut", 429]
    assert get(mirror, tmp_path).downloaded_bytes == 50_000
    assert mirror.requests[-1][1] == "bytes=30000-"


def test_gives_up_and_a_later_call_resumes(mirror, tmp_path):
    mirror.faults = ["cut", 500, 500]
    with pytest.raises(InputError, match=r"HTTP 500.*again to resume"):
        get(mirror, tmp_path)
    assert not (tmp_path / NAME).exists()
    assert get(mirror, tmp_path).downloaded_bytes == 40_000


def test_a_server_without_ranges_starts_again(mirror, tmp_path):
    mirror.faults, mirror.ranges = ["cut"], False
    assert get(mirror, tmp_path).downloaded_bytes == 60_000


def test_pieces_are_joined_and_resumed(mirror, tmp_path):
    mirror.files = {f"{NAME}.partaa": CONTENT[:30_000], f"{NAME}.partab": CONTENT[30_000:]}
    mirror.faults = [None, "cut", 500, 500]
    with pytest.raises(InputError, match="partab"):
        get(mirror, tmp_path)
    assert get(mirror, tmp_path).downloaded_bytes == 10_000


def test_a_wrong_checksum_keeps_nothing(mirror, tmp_path):
    mirror.files[NAME] = b"<html>Sign in</html>"
    with pytest.raises(InputError, match="checksum"):
        get(mirror, tmp_path)
    assert not list(tmp_path.rglob("*pai*"))


def test_spoiled_local_files_are_replaced(mirror, tmp_path):
    (tmp_path / NAME).write_bytes(b"old")
    (tmp_path / ".partial").mkdir()
    (tmp_path / ".partial" / f".{NAME}").write_bytes(b"rubbish")
    get(mirror, tmp_path)
    assert [wanted for _, wanted in mirror.requests] == ["bytes=7-", None]


def test_refusals(mirror, tmp_path, monkeypatch):
    with pytest.raises(ArgumentError, match="Did you mean 'sensor'"):
        fetch.fetch_pai(tmp_path, tables=["sensors"])
    with pytest.raises(ArgumentError, match="http://"):
        fetch.fetch_pai(tmp_path, mirror="a folder")
    with pytest.raises(InputError, match="whole or in pieces"):
        fetch.fetch_pai(tmp_path, tables=["task"])
    with FileLock(tmp_path / ".partial" / ".lock"), pytest.raises(InputError, match="Another"):
        get(mirror, tmp_path)
    mirror.faults = [401]
    with pytest.raises(InputError, match="HTTP 401"):
        get(mirror, tmp_path)
    monkeypatch.setattr(fetch, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="far larger"):
        get(mirror, tmp_path)


def test_the_checksums_are_the_published_ones():
    published = dict(line.split() for line in trace("pai2020/SHA256SUMS").read_text().splitlines())
    for table, digest in fetch.CHECKSUMS.items():
        assert published.pop(digest).startswith(f"pai_{table.replace('-', '_')}")
    assert not published
