"""One view of the dashboard: what its URL asks for, and the links that lead on from it."""

import shlex
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException

from nodewise.domain.errors import ArgumentError
from nodewise.domain.settings import Settings
from nodewise.domain.times import is_relative, month_bounds, parse_time, window_text
from nodewise.web import questions
from nodewise.web.gate import Question
from nodewise.web.pages.answer import Answer
from nodewise.web.visit import CurrentVisit, Visit
from nodewise.workspace import default_folder

FILTER_LABELS = {
    "since": "Since", "until": "Until", "cluster": "Cluster", "partition": "Partition",
    "user": "User", "account": "Account", "node": "Node", "gpu_model": "GPU model",
}  # fmt: skip
_ASSUMPTIONS = ("watch_probability", "critical_probability", "false_discovery_rate", "gpu_price")
_SUBJECT_PATHS = {"node": "/nodes", "user": "/users", "account": "/accounts", "job": "/jobs"}
# An update in place waits for all of its content, but never for these.
_FRAME_PANELS = ("readiness", "warning-count")
# How long a page waits, in all, for the answers that it can also load afterwards.
_PATIENCE_S = 0.1
_BACKGROUND = ThreadPoolExecutor(max_workers=8, thread_name_prefix="panel")
_CATCHING_UP = ThreadPoolExecutor(max_workers=1, thread_name_prefix="outdated")


class Page:
    """A visit as templates see it. All of a view's state is in its URL."""

    def __init__(self, visit: Visit) -> None:
        self.visit, self.viewer = visit, visit.viewer
        self.base: str = visit.request.scope.get("root_path", "")
        self.route: str = visit.request.scope["path"].removeprefix(self.base)
        self.path = visit.url(self.route)
        stated = visit.request.query_params.multi_items()
        # `part` names the panel that a script is fetching, and belongs in no link.
        self._part = visit.request.query_params.get("part")
        self._query = [(name, text) for name, text in stated if text.strip() and name != "part"]
        # Read before any answer, so that a change during the page is noticed afterwards.
        self.revision = visit.gate.revision()
        self.is_outdated = False
        self.defers = False
        self._patience_s = _PATIENCE_S

    @cached_property
    def settings(self) -> Settings:
        """The workspace's settings."""
        return self.visit.gate.settings

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The values that each filter can take."""
        found: dict[str, list[str]] = {name: [] for name in FILTER_LABELS}
        for row in self.ask(questions.CHOICES).rows("choices"):
            found[row["filter"]].append(row["value"])
        return found

    @property
    def filters(self) -> dict[str, str]:
        """The window and the filters in force, as text."""
        return {name: ", ".join(self.values(name)) for name in FILTER_LABELS if self.value(name)}

    @cached_property
    def period(self) -> str:
        """The window in words, or nothing.

        Raises:
            ArgumentError: One of its ends is not a time.
        """
        # The figures count back from the end of the selected clusters' data.
        is_counted_back = any(is_relative(self.value(name)) for name in ("since", "until"))
        clusters = self.values("cluster") if is_counted_back and self.value("cluster") else []
        status = self.ask(questions.STATUS, filtered=False, cluster=clusters)
        since, until = (
            parse_time(text, status.zone, status.get("data_end_at")) if text else None
            for text in map(self.value, ("since", "until"))
        )
        return window_text(since, until, status.zone)

    @property
    def has_state(self) -> bool:
        """Whether the URL asks for anything but the page's default view."""
        return bool(self._query)

    def values(self, name: str) -> list[str]:
        """Returns every value of a parameter in the URL."""
        return [text for stated, text in self._query if stated == name]

    def value(self, name: str) -> str | None:
        """Returns a parameter's last value in the URL."""
        return next(reversed(self.values(name)), None)

    def ask(self, question: Question[Any], *, filtered: bool = True, **values: Any) -> Answer:
        """Returns an answer for the URL's parameters and `values`, or else for `values` alone."""
        given = self._given(question, filtered=filtered, **values)
        return self._at_hand(question, given) or self._computed(question, given)

    def soon(self, panels: str, question: Question[Any], **values: Any) -> Answer | None:
        """Returns an answer, or None if it is slow: the browser then fetches its panels.

        Args:
            panels: The ids of the elements that show it, separated by spaces.
            question: What to ask.
            values: As for `ask`.
        """
        answer = self._in_time(panels, question, **values)
        self.defers |= answer is None
        return answer

    def url(self, route: str, **changes: Any) -> str:
        """Returns a link to another page that keeps the window, filters and assumptions."""
        return self._link(self.visit.url(route), (*FILTER_LABELS, *_ASSUMPTIONS), changes)

    def url_of(self, kind: str, name: str, cluster: str | None = None) -> str:
        """Returns the link to a node, user, account or job. It drops filters that may hide it."""
        path = f"{self.base}{_SUBJECT_PATHS[kind]}/{quote(name, safe='')}"
        kept = ("cluster", *_ASSUMPTIONS, *(() if kind == "job" else ("since", "until")))
        is_ambiguous = cluster and kind in ("node", "job") and len(self.choices["cluster"]) > 1
        return self._link(path, kept, {"cluster": cluster} if is_ambiguous else {})

    def here(self, **changes: Any) -> str:
        """Returns this view with some parameters changed. None removes one."""
        kept = [name for name, _ in self.kept(changes, paging=_is_paging(changes))]
        return self._link(self.path, kept, changes)

    def on_this_workspace(self, command: str) -> str:
        """Returns a `nodewise` command that acts on what is served. Only operators see the path."""
        path = self.visit.gate.path
        if self.viewer.role != "operator" or path == default_folder().resolve():
            return command
        return f"{command} --workspace {shlex.quote(str(path))}"

    def unfiltered(self) -> str:
        """Returns this view without its window and filters."""
        return self.here(**dict.fromkeys(FILTER_LABELS))

    def kept(self, changed: Collection[str], *, paging: bool = False) -> list[tuple[str, str]]:
        """Returns the parameters that outlast a change. Other rows mean back to the first page."""
        ended = () if paging else (".page", *((".sort",) if "by" in changed else ()))
        return [
            (name, text)
            for name, text in self._query
            if name not in changed and not name.endswith(ended)
        ]

    def _in_time(self, panels: str, question: Question[Any], **values: Any) -> Answer | None:
        is_due = self._part in panels.split() or (
            self._part == "all" and panels not in _FRAME_PANELS
        )
        if is_due or not self.visit.may_ask(question):
            return self.ask(question, **values)
        if self._part not in (None, "all"):
            return None
        # Read now, so that a bad parameter fails the page however busy the server is.
        given = self._given(question, **values)
        if answer := self._at_hand(question, given):
            return answer
        asking, began = _BACKGROUND.submit(self._computed, question, given), time.monotonic()
        is_done = wait([asking], max(self._patience_s, 0)).done
        self._patience_s -= time.monotonic() - began
        if not is_done:
            # One that has started runs on, and the browser's request finds it in the gate's cache.
            asking.cancel()
            return None
        # A wrong URL fails the page. Any other failure is left to the panel's own request.
        is_mistake = isinstance(asking.exception(), ArgumentError)
        return asking.result() if is_mistake or not asking.exception() else None

    def _at_hand(self, question: Question[Any], given: Any) -> Answer | None:
        if not (found := self.visit.gate.at_hand(self.viewer, question, given)):
            return None
        result, is_current = found
        # Only a newly opened page makes do. Its script then asks for the current content.
        if not is_current and self._part:
            return None
        if not is_current:
            self.is_outdated = True
            # Without scripts, a reload is all that asks again.
            _CATCHING_UP.submit(self.visit.gate.ask, self.viewer, question, given)
        return Answer(self, question, given, result)

    def _computed(self, question: Question[Any], given: Any) -> Answer:
        return Answer(self, question, given, self.visit.gate.ask(self.viewer, question, given))

    def _given(self, question: Question[Any], *, filtered: bool = True, **values: Any) -> Any:
        if not filtered:
            values = dict.fromkeys(question.parameters.model_fields) | values
        return self.visit.read(question.parameters, **values)

    def _link(self, path: str, kept: Collection[str], changes: dict[str, Any]) -> str:
        query = [(name, text) for name, text in self._query if name in kept and name not in changes]
        query += [(name, value) for name, value in changes.items() if value is not None]
        return f"{path}?{urlencode(query, doseq=True)}" if query else path


def _is_paging(changes: Collection[str]) -> bool:
    return any(name.endswith((".page", ".sort")) for name in changes)


def _page(visit: CurrentVisit) -> Page:
    page = Page(visit)
    # The controls and links know a window only by its two ends.
    if month := page.value("month"):
        since, until = month_bounds(month)
        address = page.here(month=None, since=since, until=until)
        raise HTTPException(307, f"This view is at {address}", {"Location": address})
    return page


CurrentPage = Annotated[Page, Depends(_page)]
