"""Serves the script that draws charts, which comes with vl-convert."""

import gzip
import threading
from functools import cache

from fastapi import APIRouter, Request, Response

from nodewise.web.pages.templating import CHART_RUNTIME

router = APIRouter()
_BUILDING = threading.Lock()


@cache
def _compressed() -> bytes:
    import vl_convert

    return gzip.compress(vl_convert.javascript_bundle().encode())  # type: ignore[call-arg]


@router.get(CHART_RUNTIME)
def chart_runtime(request: Request) -> Response:
    """Gives Vega. Its address holds its version, so a browser may keep it for good."""
    with _BUILDING:
        body = _compressed()
    headers = {"Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        body = gzip.decompress(body)
    return Response(body, media_type="text/javascript", headers=headers)
