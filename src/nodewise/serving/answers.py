"""Keeps recent answers, so that each is computed once however many people ask."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from nodewise.domain.result import Result

_MOST_ANSWERS = 2048
_MOST_BYTES = 256 * 2**20
# They share the engine's memory and threads. Fewer would leave quick ones waiting for slow ones.
_AT_ONCE = 6
_LONGEST_OUTDATED_S = 900


@dataclass
class _Held:
    version: Hashable
    result: Result
    size: int
    asked_at: float
    current_at: float = field(default_factory=time.monotonic)


class Answers:
    """The most recently used results. Callers who ask for one being computed wait for it.

    A result has a `version`, the state of the data that it describes, and replaces the one before.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)
        self._held: OrderedDict[Hashable, _Held] = OrderedDict()
        self._underway: dict[Hashable, Future[Result]] = {}
        self._bytes = 0

    @property
    def is_busy(self) -> bool:
        """Whether a result is being computed."""
        return bool(self._underway)

    def get(
        self,
        key: Hashable,
        compute: Callable[[], Result],
        *,
        version: Hashable = None,
        keep: bool = True,
    ) -> Result:
        """Returns the result for `key`. A failure is raised to all who waited, and not kept."""
        if not keep:
            with self._turns:
                return compute()
        mine: Future[Result] = Future()
        asked_at = time.monotonic()
        with self._lock:
            if (result := self._current(key, version)) is not None:
                return result
            answer = self._underway.setdefault((key, version), mine)
        if answer is mine:
            try:
                with self._turns:
                    result = compute()
                self._admit(key, version, result, asked_at)
                mine.set_result(result)
            except BaseException as error:
                mine.set_exception(error)
            finally:
                with self._lock:
                    del self._underway[key, version]
        return answer.result()

    def current(self, key: Hashable, version: Hashable) -> Result | None:
        """Returns the result if it needs no work."""
        with self._lock:
            return self._current(key, version)

    def recent(self, key: Hashable) -> Result | None:
        """Returns the result in whatever version, if that was current a short while ago."""
        with self._lock:
            held = self._held.get(key)
        is_recent = held and time.monotonic() - held.current_at < _LONGEST_OUTDATED_S
        return held.result if held and is_recent else None

    def _current(self, key: Hashable, version: Hashable) -> Result | None:
        held = self._held.get(key)
        if held is None or held.version != version:
            return None
        self._held.move_to_end(key)
        held.current_at = time.monotonic()
        return held.result

    def _admit(self, key: Hashable, version: Hashable, result: Result, asked_at: float) -> None:
        size = sum(table.data.nbytes for table in result.tables.values())
        with self._lock:
            if key in self._held and self._held[key].asked_at > asked_at:
                return
            if replaced := self._held.pop(key, None):
                self._bytes -= replaced.size
            self._held[key] = _Held(version, result, size, asked_at)
            self._bytes += size
            while len(self._held) > _MOST_ANSWERS or self._bytes > _MOST_BYTES:
                self._bytes -= self._held.popitem(last=False)[1].size
