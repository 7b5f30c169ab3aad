"""Node events from `sacctmgr show event`, parsable or in fixed width."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import arrow_rows, held, numbered_lines, provided, require_text
from nodewise.sources.times import time_problem, time_reader

_NAMES = {
    "cluster": "cluster", "nodename": "node", "timestart": "start", "start": "start",
    "timeend": "end", "end": "end", "state": "category", "reason": "reason",
}  # fmt: skip
_NOT_KEPT = ("user", "duration", "stateraw", "tres", "event", "clusternodes", "cpu")
_DEFAULT_COLUMNS = ("Cluster", "NodeName", "TimeStart", "TimeEnd", "State", "Reason", "User")
_DEFAULT_ROW = re.compile(
    r"[\w.-]+\|[\w.-]*\|\d{4}-\d\d-\d\dT[\d:+-]+\|(?:Unknown|\d{4}-[\dT:+-]+)\|"
    r"(?:[A-Z_+]+\W?\|.*\|(?:[^|]*\(\d+\))?|\|Cluster .*)\|?"
)
_RULE = re.compile(r" *-{2,}(?: +-{2,})+ *")
_TYPES = {**dict.fromkeys(_NAMES.values(), pa.string()), "assumed": pa.list_(pa.string())}
_TIME = re.compile(r"\d\d:\d\d:\d\d|\|\d{10}\|")
_TOP_LINES = 20
_MAX_REASON_LINES = 20


@dataclass(frozen=True)
class _Layout:
    """The columns of some output.

    Attributes:
        names: Our name for each column, or None for one that is not kept.
        closed: Whether a line may end in a delimiter, as with `-p`.
        foreign: Whether it has a column that sacctmgr does not, and so is some other table.
    """

    names: tuple[str | None, ...]
    spans: tuple[tuple[int, int], ...] = ()
    closed: bool = True
    foreign: bool = False

    @property
    def is_events(self) -> bool:
        return {"node", "start"} <= set(self.names) and not self.foreign


def _layout(headings: Sequence[str], spans: Sequence[tuple[int, int]] = ()) -> _Layout:
    squeezed = [re.sub(r"\s|%.*", "", heading.lower()) for heading in headings]
    foreign = not all(name in _NAMES or name.startswith(_NOT_KEPT) for name in squeezed)
    return _Layout(tuple(map(_NAMES.get, squeezed)), tuple(spans), foreign=foreign)


def _heading(line: str, following: str) -> _Layout | None:
    """Returns the layout that `line` is the header of, if it is one."""
    if _RULE.fullmatch(following):
        spans = [dashes.span() for dashes in re.finditer("-+", following)]
        layout = _layout([line[start:end] for start, end in spans], spans)
    elif "start" in line.lower():
        layout = _layout(line.strip().removesuffix("|").split("|"))
        layout = replace(layout, closed=line.rstrip().endswith("|"))
    else:
        return None
    return layout if layout.is_events else None


def _first_layout(file: InputFile, options: ReadOptions) -> tuple[_Layout, int] | None:
    """Returns the file's layout, and how many lines come before its header."""
    top = file.head_lines[:_TOP_LINES]
    for before, (line, following) in enumerate(zip(top, [*top[1:], ""], strict=False)):
        if layout := _heading(line, following):
            return layout, before
    if options.columns:
        layout = _layout(options.columns)
        return (layout, 0) if layout.is_events and any("|" in line for line in top) else None
    for before, line in enumerate(top):
        if _DEFAULT_ROW.fullmatch(line):
            return _layout(_DEFAULT_COLUMNS), before
    return None


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return _first_layout(file, options) is not None


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "sacctmgr's events")
    rows = list(_rows(file, intake))
    with provided(intake, arrow_rows(rows, _TYPES)) as given:
        _add(intake, file, given)


def _add(intake: Intake, file: InputFile, given: str) -> None:
    times = time_reader(intake, file, given, ["start", '"end"'])
    end = '"end"'
    parsed = f"""SELECT *, {times.parse("start", earlier=True)} AS started_at,
        {times.parse(end, earlier=True)} AS first_end, {times.parse(end)} AS last_end
        FROM {given}"""
    with held(intake, parsed) as events:
        intake.add(
            "node_events",
            file,
            f"""SELECT cluster, node, started_at, category, reason, assumed, _line,
                CASE WHEN first_end >= started_at THEN first_end ELSE last_end END AS ended_at,
                coalesce(_problem, {time_problem("TimeStart", "start", "started_at")},
                    {time_problem("TimeEnd", end, "last_end")}) AS _problem
            FROM {events}""",
        )


def _rows(file: InputFile, intake: Intake) -> Iterator[dict[str, Any]]:
    if (first := _first_layout(file, intake.options)) is None:
        raise InputError(
            f"{file.name} has no header with NodeName and TimeStart: save the output of "
            "`sacctmgr -P show event`, or name its columns with --columns."
        )
    layout, before = first
    lines = [line for _, line in numbered_lines(file)]
    index = before
    while index < len(lines):
        line, taken = lines[index], 1
        if heading := _heading(line, "".join(lines[index + 1 : index + 2])):
            layout = heading
        elif line.strip(" \t|") and not _RULE.fullmatch(line):
            taken = _record_lines(layout, lines[index : index + _MAX_REASON_LINES])
            text = "\n".join(lines[index : index + taken])
            row = _fixed(layout, text, file, intake) if layout.spans else _parsable(layout, text)
            # A star says that the node was also not responding, and comes and goes.
            category = (row.get("category") or "").upper().rstrip("*") or None
            yield {**row, "category": category, "_line": index + 1}
        index += taken


def _record_lines(layout: _Layout, lines: Sequence[str]) -> int:
    """Returns how many of these lines the first record takes, since a reason may hold newlines."""
    if "reason" not in layout.names:
        return 1
    at = layout.names.index("reason")
    inside, whole = layout.spans[at] if layout.spans else (at, len(layout.names) - 1)

    def size(text: str) -> int:
        return len(text.encode()) if layout.spans else text.count("|")

    if not inside <= size(lines[0]) < whole:
        return 1
    for taken in range(2, len(lines) + 1):
        if _TIME.search(lines[taken - 1]) or _heading(lines[taken - 1], ""):
            break
        if size("\n".join(lines[:taken])) >= whole:
            return taken
    return 1


def _parsable(layout: _Layout, line: str) -> dict[str, Any]:
    """Nothing is escaped, so the fields beyond the header's belong to the reason."""
    fields, width = line.split("|"), len(layout.names)
    if len(fields) > width and not fields[-1].strip() and layout.closed:
        fields.pop()
    extra = len(fields) - width
    if extra > 0 and "reason" in layout.names:
        at = layout.names.index("reason")
        fields[at : at + extra + 1] = ["|".join(fields[at : at + extra + 1])]
    if len(fields) != width:
        return {"_problem": f"it has {len(fields)} fields where {width} are expected"}
    return _named(layout, fields)


def _fixed(layout: _Layout, line: str, file: InputFile, intake: Intake) -> dict[str, Any]:
    # Slurm pads by bytes.
    raw = line.encode()
    if any(raw[end : end + 1].strip() for _, end in layout.spans[:-1]):
        return {"_problem": "it does not line up with the header"}
    fields = [raw[start:end].decode(errors="ignore") for start, end in layout.spans]
    row = _named(layout, fields)
    spans = zip(layout.names, layout.spans, strict=True)
    cut = {name for name, (_, end) in spans if name and raw[end - 1 : end] == b"+"}
    if cut:
        intake.note(
            file,
            "Some values were cut short to fit their columns. "
            "Load the output of `sacctmgr -P show event` for all of them.",
        )
    if lost := cut & {"node", "start", "end"}:
        return {"_problem": f"its {min(lost)} was cut short to fit the column"}
    if "reason" in cut:
        row["assumed"] = ["reason"]
    return row | dict.fromkeys(cut - {"reason"})


def _named(layout: _Layout, fields: Sequence[str]) -> dict[str, Any]:
    pairs = zip(layout.names, fields, strict=True)
    return {name: value.strip() or None for name, value in pairs if name}


SOURCE = Source("slurm-events", _detect, each_file(_read))
