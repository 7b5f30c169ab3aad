"""Reports to download."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Response

from nodewise.web.api.documents import REFUSALS, Responses
from nodewise.web.parameters import Report
from nodewise.web.questions import REPORT
from nodewise.web.visit import CurrentVisit

_TYPES = {"html": "text/html", "pdf": "application/pdf"}
_FILE: Responses = {200: {"content": {kind: {} for kind in _TYPES.values()}}}
# A report carries its styles inside it, and needs nothing else.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"

router = APIRouter(prefix="/api", tags=["exports"], responses=REFUSALS)


@router.get("/report", operation_id="report", response_class=Response, responses=_FILE)
def report(visit: CurrentVisit, asked: Annotated[Report, Query()]) -> Response:
    """Gives the report on a user or an account, or else on the cluster or, for a user, on them."""
    visit.refuse_repeats(asked)
    (file,) = visit.gate.ask(visit.viewer, REPORT, asked).table().rows
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", file["subject"])[:60]
    headers = {
        "Content-Disposition": f'attachment; filename="nodewise-{name}.{asked.format}"',
        "Content-Security-Policy": _POLICY,
    }
    return Response(file["content"], media_type=_TYPES[asked.format], headers=headers)
