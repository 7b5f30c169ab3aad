"""Computes the common answers before anyone asks, at start and after each change."""

import logging
import threading
from contextlib import suppress

from nodewise.domain.errors import NodewiseError
from nodewise.questions import QUESTIONS
from nodewise.questions.rights import Viewer
from nodewise.serving.gate import Gate

# What the pages ask with no filter, the first page's needs first.
COMMON = (
    "status", "choices", "waste", "failure_rate", "nodes", "warnings", "model", "advice",
    "efficiency", "failures", "vram", "hoarding", "queue", "place", "recent_usage", "statement",
    "capacity", "savings",
)  # fmt: skip
_AS_PAGES_ASK = {"waste": {"by": "user"}}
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
    for question in (QUESTIONS[name] for name in COMMON):
        if stop.is_set():
            return
        given = question.model(**_AS_PAGES_ASK.get(question.name, {}))
        try:
            gate.ask(Viewer("operator"), question, given)
        except NodewiseError:
            continue
        except Exception:
            _log.exception("Failed to prepare %s", question.name)
