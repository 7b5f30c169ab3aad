"""Keeps recent answers, so that each is computed once however many people ask."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from nodewise.domain.result import Result

_MOST_ANSWERS = 512
_MOST_BYTES = 256 * 2**20
# Each computation may take the engine's whole memory limit.
_AT_ONCE = 3


class Answers:
    """The most recently used results. Callers who ask for one being computed wait for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)
        self._held: OrderedDict[Hashable, Future[Result]] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}

    def get(self, key: Hashable, compute: Callable[[], Result], *, keep: bool = True) -> Result:
        """Returns the result for `key`. A failure is raised to all who waited, and not kept."""
        if not keep:
            with self._turns:
                return compute()
        mine: Future[Result] = Future()
        with self._lock:
            answer = self._held.setdefault(key, mine)
            self._held.move_to_end(key)
        if answer is mine:
            try:
                with self._turns:
                    result = compute()
            except BaseException as error:
                with self._lock:
                    del self._held[key]
                mine.set_exception(error)
            else:
                self._admit(key, result)
                mine.set_result(result)
        return answer.result()

    def _admit(self, key: Hashable, result: Result) -> None:
        with self._lock:
            self._sizes[key] = sum(table.data.nbytes for table in result.tables.values())
            for oldest in [held for held in self._held if held in self._sizes]:
                if len(self._sizes) <= _MOST_ANSWERS and sum(self._sizes.values()) <= _MOST_BYTES:
                    break
                del self._held[oldest], self._sizes[oldest]
