"""The styles and scripts, at addresses that change with them, so a browser may keep them."""

import asyncio
import gzip
import hashlib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Request, Response

from nodewise.render import native
from nodewise.render.renderer import Renderer

FOLDER = Path(__file__).parents[1] / "static"
_CONTENT = (path.read_bytes() for path in sorted(FOLDER.rglob("*")) if path.is_file())
ASSETS = f"/static/{hashlib.sha256(b''.join(_CONTENT)).hexdigest()[:12]}"
CHART_RUNTIME = f"/static/vega-{version('vl-convert-python')}.js"

router = APIRouter()
_BUNDLER = Renderer("chart", patience_s=60)
# Anyone may ask for the script, so those who wait for it hold no thread.
_BUILDING = ThreadPoolExecutor(max_workers=1, thread_name_prefix="bundler")


@cache
def _compressed() -> bytes:
    with closing(_BUNDLER):
        return gzip.compress(_BUNDLER.run(native.browser_script).encode())


def prepare_chart_runtime() -> None:
    """Bundles Vega, which takes over a second. A failure is left to whoever asks for it."""
    wait([_BUILDING.submit(_compressed)])


@router.get(CHART_RUNTIME)
async def chart_runtime(request: Request) -> Response:
    """Gives Vega, which comes with vl-convert."""
    body = await asyncio.wrap_future(_BUILDING.submit(_compressed))
    headers = {"Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        body = gzip.decompress(body)
    return Response(body, media_type="text/javascript", headers=headers)
