import functools
import hashlib
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

from nodewise.sources.pai import fetch


def test_fetch_saves_the_table_and_prints_how_to_load_it(tmp_path, workspace, run, monkeypatch):
    content, target = b"an archive", tmp_path / "my traces"
    (tmp_path / "pai_job_table.tar.gz").write_bytes(content)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(fetch, "PUBLISHED_AT", url)
        monkeypatch.setattr(fetch, "CHECKSUMS", {"job": hashlib.sha256(content).hexdigest()})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = ["--only", "job", "--to", target, "--mirror", url, "--output", "json"]
        result = run(workspace, "fetch", "pai-2020", *options)
        server.shutdown()
    printed = json.loads(result.stdout)
    assert (target / "pai_job_table.tar.gz").read_bytes() == content
    assert printed["figures"] == {"files": 1, "size_bytes": 10, "downloaded_bytes": 10}
    assert printed["tables"]["commands"][0]["command"] == f"nodewise ingest '{target}'"
    assert not workspace.path.exists()
