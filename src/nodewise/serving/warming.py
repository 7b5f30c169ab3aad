"""Computes the common answers before anyone asks, at start and after each change."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from nodewise.domain.errors import NodewiseError
from nodewise.questions import QUESTIONS
from nodewise.questions.rights import Viewer
from nodewise.serving.gate import Gate

# What the pages ask with no filter.
_OF_HOME = ("waste", "status", "choices", "failure_rate", "nodes", "warnings", "model")
_OF_OTHER_PAGES = (
    "advice", "efficiency", "failures", "vram", "hoarding", "queue", "place", "recent_usage",
    "statement", "capacity", "savings", "runs",
)  # fmt: skip
_AS_PAGES_ASK = {"waste": {"by": "user"}}
_POLL_S, _PAUSE_S = 2, 0.1

_log = logging.getLogger(__name__)


def keep_warm(gate: Gate, stop: threading.Event, after_home: Callable[[], object]) -> None:
    """Warms each new revision, until `stop` is set."""
    warmed = None
    while not stop.is_set():
        # A workspace that cannot be opened is reported to whoever asks.
        with suppress(NodewiseError):
            if (revision := gate.revision()) != warmed:
                warm(gate, stop, _OF_HOME)
                after_home()
                warm(gate, stop, _OF_OTHER_PAGES, gives_way=True)
                warmed = revision
        stop.wait(_POLL_S)


def warm(
    gate: Gate, stop: threading.Event, names: Sequence[str], *, gives_way: bool = False
) -> None:
    """Asks questions one at a time. If it `gives_way`, none starts while anyone else waits."""
    for question in (QUESTIONS[name] for name in names):
        while gives_way and gate.is_busy and not stop.wait(_PAUSE_S):
            pass
        if stop.is_set():
            return
        given = question.model(**_AS_PAGES_ASK.get(question.name, {}))
        try:
            gate.ask(Viewer("operator"), question, given)
        except NodewiseError:
            continue
        except Exception:
            _log.exception("Failed to prepare %s", question.name)
