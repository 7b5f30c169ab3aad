"""A real `nodewise serve` on loopback, and a client that loads its pages as a browser does."""

import html
import os
import re
import secrets
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.speed.measuring import GIB, script

_DEFERRED = re.compile(r'<\w+ [^>]*?\bid="([^"]+)"[^>]*\bdata-deferred')
_ASSET = re.compile(r'(?:href|src)="(/static/[^"]+)"')
_CHART_RUNTIME = re.compile(r'data-chart-runtime="([^"]+)"')
_IMPORT = re.compile(r'"\./([\w.]+)"')
_USER_HEADER = "X-Forwarded-User"
_IDLE_CPU_S = 0.05


@dataclass(frozen=True)
class Server:
    """A running server."""

    pid: int
    url: str
    token: str

    @property
    def peak_gib(self) -> float:
        """The most memory that it has held."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / GIB

    @property
    def cpu_s(self) -> float:
        """The processor time that it has used, with the process that bundles its charts' script."""
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                fields = path.read_text().rpartition(")")[2].split()
                if str(self.pid) in (path.parent.name, fields[1]):
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def wait_until_idle(self) -> float:
        """Returns the moment, on `perf_counter`, from which it has done no work for a second."""
        while True:
            since, before = time.perf_counter(), self.cpu_s
            time.sleep(1)
            if self.cpu_s - before < _IDLE_CPU_S:
                return since


@contextmanager
def serving(workspace: Path) -> Iterator[Server]:
    """Yields a server once it listens. Its token is also the secret of a proxy."""
    token = secrets.token_hex(24)
    with (workspace / "nodewise.toml").open("a") as settings:
        settings.write(f'\n[web]\nuser_header = "{_USER_HEADER}"\n')
    with subprocess.Popen(
        [script("nodewise"), "--workspace", workspace, "serve", "--port", "0"],
        env=os.environ | {"NODEWISE_TOKEN": token, "NODEWISE_PROXY_SECRET": token},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout
            link = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            if not link:
                raise RuntimeError("The server did not start.")
            yield Server(process.pid, link[0], token)
        finally:
            process.terminate()


@dataclass
class Load:
    """One page, timed until its last panel was there.

    Attributes:
        path: Its address.
        seconds: How long that took.
        error: What went wrong, if anything.
        is_outdated: It showed the figures from before the latest load, and said so.
        refresh_s: How much longer its current figures then took.
    """

    path: str
    seconds: float
    error: str | None
    is_outdated: bool
    refresh_s: float = 0


class Browser:
    """Fetches a page, the files that it has not kept, and then all deferred panels at once."""

    def __init__(self, server: Server, user: str | None = None) -> None:
        """Signs in as an operator, or through the proxy as an ordinary `user`."""
        headers = {"Authorization": f"Bearer {server.token}"}
        if user:
            headers = {_USER_HEADER: user, "X-Nodewise-Proxy-Secret": server.token}
        self._http = httpx.Client(
            base_url=server.url,
            headers=headers,
            timeout=600,
            trust_env=False,
        )
        self._kept: set[str] = set()

    def load(self, path: str) -> Load:
        """Opens a page."""
        start, error, page = time.perf_counter(), None, ""
        try:
            page = self._get(path)
            for asset in _ASSET.findall(page.partition("<main")[0]):
                self._keep(html.unescape(asset))
            with ThreadPoolExecutor(6) as connections:
                panels = list(connections.map(lambda id: self._panel(path, id), _deferred(page)))
            # The script loads Vega only for a chart.
            if any("data-chart=" in text for text in (page, *panels)):
                self._keep(_CHART_RUNTIME.findall(page)[0])
        except (httpx.HTTPError, LookupError) as failure:
            error = f"{path}: {str(failure).splitlines()[0]}"
        return Load(path, time.perf_counter() - start, error, 'id="outdated"' in page)

    def refresh(self, load: Load) -> None:
        """Waits for a page's current content, as its script does when it is outdated."""
        start = time.perf_counter()
        self._get(load.path, part="all")
        load.refresh_s = time.perf_counter() - start

    def _panel(self, path: str, name: str) -> str:
        page = self._get(path, part=name)
        if f'id="{name}"' not in page or name in _deferred(page):
            raise LookupError(f"the panel {name} stayed empty")
        return page

    def _keep(self, asset: str) -> None:
        if asset not in self._kept:
            self._kept.add(asset)
            text = self._get(asset)
            for name in _IMPORT.findall(text) if "/js/" in asset else ():
                self._keep(f"{asset.rpartition('/')[0]}/{name}")

    def _get(self, path: str, **more: str) -> str:
        return self._http.get(httpx.URL(path).copy_merge_params(more)).raise_for_status().text


def _deferred(page: str) -> list[str]:
    # The clients share the server's cores, so they search only where there is something to find.
    return _DEFERRED.findall(page) if "data-deferred" in page else []
