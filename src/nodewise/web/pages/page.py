"""One view of the dashboard, and the answers that it shows, now or once they are ready."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from fastapi import Depends, HTTPException

from nodewise.domain.errors import ArgumentError
from nodewise.domain.times import is_relative, month_bounds, parse_time, window_text
from nodewise.questions import QUESTIONS
from nodewise.web.caller import CurrentCaller
from nodewise.web.pages.answer import Answer
from nodewise.web.pages.location import Location

# An update in place waits for all of its content, but never for these.
_FRAME_PANELS = ("readiness", "warning-count")
# How long a page waits, in all, for the answers that it can also load afterwards.
_PATIENCE_S = 0.1
_BACKGROUND = ThreadPoolExecutor(max_workers=8, thread_name_prefix="panel")


class Page(Location):
    """A request as routes and templates see it."""

    defers = False
    _waited_s = 0.0

    @property
    def period(self) -> str:
        """The window in words, or nothing."""
        return window_text(*self._window)

    @property
    def days(self) -> tuple[str, str]:
        """The window's first and last day, as a date picker takes them."""
        since, until, zone = self._window
        last = until and until - timedelta(seconds=1)
        first, last_day = (f"{it.astimezone(zone):%Y-%m-%d}" if it else "" for it in (since, last))
        return first, last_day

    @cached_property
    def _window(self) -> tuple[datetime | None, datetime | None, ZoneInfo]:
        # The figures count back from the end of the selected clusters' data.
        is_counted_back = any(is_relative(self.value(name)) for name in ("since", "until"))
        clusters = self.values("cluster") if is_counted_back and self.value("cluster") else []
        status = self.ask("status", filtered=False, cluster=clusters)
        since, until = (
            parse_time(text, status.zone, status.get("data_end_at")) if text else None
            for text in map(self.value, ("since", "until"))
        )
        return since, until, status.zone

    def ask(self, question: str, *, filtered: bool = True, **values: Any) -> Answer:
        """Returns an answer for the URL's parameters and `values`, or else for `values` alone."""
        given = self._given(question, filtered=filtered, **values)
        return Answer(self, question, given, self._result(question, given))

    def soon(self, panels: str, question: str, **values: Any) -> Answer | None:
        """Returns an answer, or None if it is slow: the browser then fetches its panels.

        `panels` has the ids of the elements that show it, separated by spaces.
        """
        answer = self._in_time(panels, question, **values)
        self.defers |= answer is None
        return answer

    def _in_time(self, panels: str, question: str, **values: Any) -> Answer | None:
        is_due = self._part in panels.split() or (
            self._part == "all" and panels not in _FRAME_PANELS
        )
        if is_due or not self.caller.may_ask(question):
            return self.ask(question, **values)
        if self._part not in (None, "all"):
            return None
        # Read now, so that a bad parameter fails the page however busy the server is.
        given = self._given(question, **values)
        if (result := self._at_hand(question, given)) is not None:
            return Answer(self, question, given, result)
        asking, began = _BACKGROUND.submit(self.caller.ask, question, given), time.monotonic()
        is_done = wait([asking], max(_PATIENCE_S - self._waited_s, 0)).done
        self._waited_s += time.monotonic() - began
        if not is_done:
            # One that has started runs on, and the browser's request finds it in the gate's cache.
            asking.cancel()
            return None
        # A wrong URL fails the page. Any other failure is left to the panel's own request.
        is_mistake = isinstance(asking.exception(), ArgumentError)
        if asking.exception() and not is_mistake:
            return None
        return Answer(self, question, given, asking.result())

    def _given(self, question: str, *, filtered: bool = True, **values: Any) -> Any:
        unset = () if filtered else QUESTIONS[question].parameters
        return self.caller.read(question, **dict.fromkeys(unset) | values)


def _page(caller: CurrentCaller) -> Page:
    page = Page(caller)
    # The controls and links know a window only by its two ends.
    if month := page.value("month"):
        since, until = month_bounds(month)
        address = page.here(month=None, through=None, since=since, until=until)
    elif last_day := page.value("through"):
        try:
            address = page.here(through=None, until=date.fromisoformat(last_day) + timedelta(1))
        except (ValueError, OverflowError):
            raise ArgumentError(f"{last_day!r} is not a day. Write 2025-03-04.") from None
    else:
        return page
    raise HTTPException(307, f"This view is at {address}", {"Location": address})


CurrentPage = Annotated[Page, Depends(_page)]
