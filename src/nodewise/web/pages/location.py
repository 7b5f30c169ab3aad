"""Where the viewer is: what the URL asks for, and the links that lead on from it."""

from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import BaseModel

from nodewise.domain.result import Result
from nodewise.domain.settings import Settings
from nodewise.domain.text import completed
from nodewise.questions import QUESTIONS
from nodewise.web.caller import Caller

FILTER_LABELS = {
    "since": "Since", "until": "Until", "cluster": "Cluster", "partition": "Partition",
    "user": "User", "account": "Account", "node": "Node", "gpu_model": "GPU model",
}  # fmt: skip
_ASSUMPTIONS = ("watch_probability", "critical_probability", "false_discovery_rate", "gpu_price")
_SUBJECT_PATHS = {
    "node": "/nodes",
    "user": "/users",
    "account": "/accounts",
    "job": "/jobs",
    "run": "/runs",
}
_CATCHING_UP = ThreadPoolExecutor(max_workers=1, thread_name_prefix="outdated")


class Location:
    """A page's address. All of a view's state is in it."""

    def __init__(self, caller: Caller) -> None:
        self.caller, self.viewer = caller, caller.viewer
        self.base: str = caller.request.scope.get("root_path", "")
        self.route: str = caller.request.scope["path"].removeprefix(self.base)
        self.path = caller.url(self.route)
        stated = caller.request.query_params.multi_items()
        # `part` names the panel that a script is fetching, and belongs in no link.
        self._part = caller.request.query_params.get("part")
        self._query = [(name, text) for name, text in stated if text.strip() and name != "part"]
        # Read before any answer, so that a change during the page is noticed afterwards.
        self.revision = caller.gate.revision()
        self.is_outdated = False

    @cached_property
    def settings(self) -> Settings:
        """The workspace's settings."""
        return self.caller.gate.settings

    @cached_property
    def extent(self) -> Result:
        """The span of the data, and the values that each filter can take."""
        return self._result("choices", self.caller.read("choices"))

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The values that each filter can take, and `behind`."""
        found: dict[str, list[str]] = defaultdict(list)
        for row in self.extent.table("choices").rows if self.extent.tables else ():
            found[row["filter"]].append(row["value"])
        return found

    @property
    def filters(self) -> dict[str, str]:
        """The window and the filters in force, as text."""
        return {name: ", ".join(self.values(name)) for name in FILTER_LABELS if self.value(name)}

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

    def url(self, route: str, **changes: Any) -> str:
        """Returns a link to another page that keeps the window, filters and assumptions."""
        return self._link(self.caller.url(route), (*FILTER_LABELS, *_ASSUMPTIONS), changes)

    def url_of(self, kind: str, name: str, cluster: str | None = None) -> str:
        """Returns the link to a node, user, account or job. It drops filters that may hide it."""
        path = f"{self.base}{_SUBJECT_PATHS[kind]}/{quote(name, safe='')}"
        kept = ("cluster", *_ASSUMPTIONS, *(() if kind in ("job", "run") else ("since", "until")))
        is_ambiguous = (
            cluster and kind in ("node", "job", "run") and len(self.choices["cluster"]) > 1
        )
        return self._link(path, kept, {"cluster": cluster} if is_ambiguous else {})

    def here(self, **changes: Any) -> str:
        """Returns this view with some parameters changed. None removes one."""
        kept = [name for name, _ in self.kept(changes, paging=_is_paging(changes))]
        return self._link(self.path, kept, changes)

    def on_this_workspace(self, lines: str) -> str:
        """Makes each `nodewise` command act on what is served. Only operators see the path."""
        path = self.caller.gate.named_path
        if self.viewer.role != "operator" or path is None:
            return lines
        return completed(lines, ["--workspace", str(path)])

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

    def _link(self, path: str, kept: Collection[str], changes: dict[str, Any]) -> str:
        query = [(name, text) for name, text in self._query if name in kept and name not in changes]
        query += [(name, value) for name, value in changes.items() if value is not None]
        return f"{path}?{urlencode(query, doseq=True)}" if query else path

    def _result(self, question: str, given: BaseModel) -> Result:
        found = self._at_hand(question, given)
        return self.caller.ask(question, given) if found is None else found

    def _at_hand(self, question: str, given: BaseModel) -> Result | None:
        if not (found := self.caller.gate.at_hand(self.viewer, QUESTIONS[question], given)):
            return None
        result, is_current = found
        # Only a newly opened page makes do. Its script then asks for the current content.
        if not is_current and self._part:
            return None
        if not is_current:
            self.is_outdated = True
            # Without scripts, a reload is all that asks again.
            _CATCHING_UP.submit(self.caller.ask, question, given)
        return result


def _is_paging(changes: Collection[str]) -> bool:
    return any(name.endswith((".page", ".sort")) for name in changes)
