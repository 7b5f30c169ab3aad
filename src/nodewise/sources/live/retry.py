"""Tries a call to a live source again when its failure may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

from nodewise.domain.errors import InputError

_Answer = TypeVar("_Answer")
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 30.0


class PassingError(InputError):
    """A failure that another try may not meet."""


def with_retries(call: Callable[[], _Answer], retries: int) -> _Answer:
    """Returns what `call` does, after up to `retries` further tries with growing pauses."""
    for failures in range(retries):
        try:
            return call()
        except PassingError:
            time.sleep(min(_FIRST_PAUSE_S * 2**failures, _LONGEST_PAUSE_S))
    return call()
