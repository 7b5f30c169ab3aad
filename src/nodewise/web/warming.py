"""Computes the common answers before anyone asks, at start and after each change."""

import logging
import threading
from contextlib import suppress

from nodewise.domain.errors import NodewiseError
from nodewise.web import questions
from nodewise.web.access import Viewer
from nodewise.web.gate import Gate

# What the pages ask with no filter, the first page's needs first.
COMMON = (
    questions.STATUS, questions.CHOICES, questions.OVERVIEW, questions.NODES, questions.WASTE,
    questions.WARNINGS, questions.MODEL,
    questions.EFFICIENCY, questions.FAILURES, questions.ADVICE, questions.VRAM,
    questions.HOARDING, questions.QUEUE,
)  # fmt: skip
_POLL_S = 2

_log = logging.getLogger(__name__)


def keep_warm(gate: Gate, stop: threading.Event) -> None:
    """Warms each new revision, until `stop` is set."""
    warmed = None
    while not stop.is_set():
        # A workspace that cannot be opened is reported to whoever asks.
        with suppress(NodewiseError):
            if (revision := gate.revision()) != warmed:
                warm(gate, stop)
                warmed = revision
        stop.wait(_POLL_S)


def warm(gate: Gate, stop: threading.Event) -> None:
    """Asks the common questions one at a time, which leaves room for real requests."""
    for question in COMMON:
        if stop.is_set():
            return
        try:
            gate.ask(Viewer("operator"), question, question.parameters())
        except NodewiseError:
            continue
        except Exception:
            _log.exception("Failed to prepare %s", question.name)
