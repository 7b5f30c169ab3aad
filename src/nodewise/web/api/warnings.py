"""The routes that change the workspace: acknowledging and snoozing warnings."""

from fastapi import APIRouter, Response

from nodewise.web.api.documents import REFUSALS, Document, document_response
from nodewise.web.parameters import Acknowledgement, Snooze
from nodewise.web.visit import CurrentVisit

router = APIRouter(
    prefix="/api/warnings", tags=["changes"], responses={200: {"model": Document}, **REFUSALS}
)


@router.post("/acknowledge", operation_id="acknowledge")
def acknowledge(visit: CurrentVisit, asked: Acknowledgement) -> Response:
    """Takes warnings out of the inbox until they clear or get worse. For operators."""
    visit.note_body(asked)
    done = visit.gate.change(
        visit.viewer, lambda w: w.acknowledge(asked.ids, note=asked.note, undo=asked.undo)
    )
    return document_response(done)


@router.post("/snooze", operation_id="snooze")
def snooze(visit: CurrentVisit, asked: Snooze) -> Response:
    """Takes warnings out of the inbox for a time. For operators."""
    visit.note_body(asked)
    done = visit.gate.change(
        visit.viewer, lambda w: w.snooze(asked.ids, duration=asked.duration, note=asked.note)
    )
    return document_response(done)
