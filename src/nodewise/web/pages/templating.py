"""Renders the templates, with everything escaped."""

import re
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from nodewise.domain import units
from nodewise.domain.errors import NodewiseError
from nodewise.domain.result import Detail, Foremost
from nodewise.domain.text import QUOTED_COMMAND, printable
from nodewise.render import theme
from nodewise.render.text import prose_html, without_terminal_hints
from nodewise.web.caller import Caller
from nodewise.web.pages.assets import ASSETS, CHART_RUNTIME
from nodewise.web.pages.cells import look_of
from nodewise.web.pages.frame import frame_of
from nodewise.web.pages.location import FILTER_LABELS
from nodewise.web.pages.navigation import navigation
from nodewise.web.pages.page import Page

_CONTROLS = FILTER_LABELS | {"from": "Test from"}
_FILTER = re.compile(rf"--({'|'.join(_CONTROLS).replace('_', '-')})(?![\w=-])")
_COMPARED = {
    ">=": ": from", "<=": ": up to", "!=": ": not", "=": ":", ">": ": over", "<": ": under",
}  # fmt: skip
_CONDITION = re.compile(rf"(\w+)({'|'.join(_COMPARED)})(.*)", re.DOTALL)
_HEADINGS = {
    401: ("Sign in first", "lock"),
    403: ("This is not open to you", "lock"),
    404: ("Not found", "search"),
    429: ("The server is busy", "clock"),
    500: ("Something went wrong", "alert"),
    503: ("The workspace cannot be read", "alert"),
}


def for_a_page(note: str) -> str:
    """Returns a note with the page's controls in place of flags, but for a whole quoted command."""
    return "".join(
        part if QUOTED_COMMAND.fullmatch(part) else _FILTER.sub(_label, part)
        for part in QUOTED_COMMAND.split(without_terminal_hints(note))
    )


def _label(flag: re.Match[str]) -> str:
    return f"\u201c{_CONTROLS[flag[1].replace('-', '_')]}\u201d"


def condition_text(condition: str) -> str:
    """Returns a condition such as `gpu_util<15%` in words."""
    if not (parts := _CONDITION.fullmatch(condition)):
        return condition
    return f"{units.label_of(parts[1])}{_COMPARED[parts[2]]} {parts[3] or units.UNKNOWN}"


def _extent(share: float) -> str:
    return f"{min(max(share, 0), 1):.2%}"


_TEMPLATES = Environment(
    loader=PackageLoader("nodewise.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    prose=prose_html,
    for_a_page=for_a_page,
    extent=_extent,
    printable=printable,
    percent=units.percent,
    duration=units.duration,
    age=lambda moment: units.duration(max(round(time.time() - moment.timestamp()), 0)),
    money=units.money,
    counted=units.count,
    label=units.label_of,
    zip=zip,
    condition=condition_text,
)
_TEMPLATES.tests.update(
    detail=lambda text: isinstance(text, Detail),
    foremost=lambda text: isinstance(text, Foremost),
    about_prices=lambda note: note.startswith("Costs assume"),
)
_TEMPLATES.globals.update(
    look_of=look_of,
    has_pdf=lambda: bool(find_spec("weasyprint")),
    FILTER_LABELS=FILTER_LABELS,
    ASSETS=ASSETS,
    CHART_RUNTIME=CHART_RUNTIME,
    CHART_THEMES={"light": theme.config(dark=False), "dark": theme.config(dark=True)},
)


def render(page: Page, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    """Returns a page inside the frame that all pages share."""
    frame = frame_of(page)
    shared = {"page": page, "base": page.base, "frame": frame, "sections": navigation(page)}
    response = render_alone(f"pages/{template}", status, **shared, **values)
    page.caller.request.state.is_finished = status == 200 and not (page.defers or page.is_outdated)
    return response


def render_alone(template: str, status: int, **values: Any) -> HTMLResponse:
    """Returns a template with these values and no others."""
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    """Returns the page for a failed request. It may come from a stranger, and shows no data."""
    heading, symbol = _HEADINGS.get(status, ("This view cannot be shown", "alert"))
    page = None
    if viewer := getattr(request.state, "viewer", None):
        with suppress(NodewiseError):
            page = Page(Caller(request, viewer, request.app.state.gate))
    return render_alone(
        "pages/error",
        status,
        base=request.scope.get("root_path", ""),
        page=page,
        frame=None,
        sections=navigation(page) if page else [],
        heading=heading,
        symbol=symbol,
        message=message,
        is_mistake=status in (400, 404, 422),
    )
