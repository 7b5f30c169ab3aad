"""A result as text for a terminal. All of it goes through `Text`, so none is taken for markup."""

import io
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from nodewise.domain.result import SIMULATED_NOTE, Detail, Result, Table, plain
from nodewise.domain.text import completed, printable, with_workspace
from nodewise.render.text import is_number, value_text

MOST_LINES, MOST_WORDS = 35, 250
_FULL_ROWS = 15
# The rows of the first two tables in a brief view, from the most generous to the least.
_BRIEF_ROWS = ((10, 5), (6, 5), (6, 3), (10, 0), (8, 0), (6, 0), (5, 0), (4, 0), (3, 0))
_NARROWEST_PROSE = 24
_GAP = 2
# It stands for a space at which no line may end. `printable` lets none through.
_GLUE = "\0"


@dataclass(frozen=True)
class _Layout:
    """What a view shows: how many rows of which tables, with None for all."""

    rows: Mapping[str, int | None]
    figures: bool = True
    full: bool = False
    every_column: bool = False
    workspace: str | None = None


def print_result(
    result: Result,
    console: Console,
    *,
    only: str | None = None,
    limit: int | None = None,
    full: bool = False,
    workspace: str | None = None,
) -> None:
    """Prints the answer, then figures, tables, lines to copy, notes and the next step.

    Unless `full`, each `Detail` is left out, and rows and figures give way until the rest fits in
    `MOST_LINES` and `MOST_WORDS`. Sentences, notes and lines to copy never give way. The rows of a
    `limit` (0 for all) never do either, and `only` prints that one table in full.
    """
    keys = [key for key, table in result.tables.items() if len(table) and not table.detail]
    rows = _FULL_ROWS if limit is None else limit or None
    brief = [key for key in result.brief_tables if key in keys] or keys
    # A limit is on the main table, and lengthens those that were seen to be cut too.
    listed = keys if full else [*keys[:1], *brief[:2]]
    layout = _Layout(dict.fromkeys(listed, rows), full=full, workspace=workspace)
    if only:
        layout = replace(layout, rows={only: rows}, figures=False, full=True, every_column=True)
    elif not full and limit is None:
        for counts, figures in (
            *((counts, True) for counts in _BRIEF_ROWS),
            *(((count, 0), False) for count in (5, 3, 2, 1)),
        ):
            kept = {key: count for key, count in zip(brief, counts, strict=False) if count}
            layout = replace(layout, rows=kept, figures=figures)
            trial = io.StringIO()
            _print(result, Console(file=trial, width=console.width, color_system=None), layout)
            if is_brief(trial.getvalue(), console.width):
                break
    _print(result, console, layout)


def is_brief(text: str, width: int) -> bool:
    """Returns whether text fits the limits, on a screen that folds what is wider than `width`."""
    lines = sum(max(-(-cell_len(line) // width), 1) for line in text.splitlines())
    return lines <= MOST_LINES and len(text.split()) <= MOST_WORDS


def _print(result: Result, console: Console, layout: _Layout) -> None:
    def shown(texts: Iterable[str]) -> list[str]:
        return [text for text in texts if layout.full or not isinstance(text, Detail)]

    def say(text: str, style: str = "", bullet: str = "") -> None:
        _print_wrapped(console, with_workspace(text, layout.workspace), style, bullet)

    console.print(_text(result.heading, "bold"))
    if result.simulated:
        console.print(_text(SIMULATED_NOTE, "yellow"))
    for sentence in shown(result.summary):
        say(sentence)
    if result.headline and layout.figures:
        console.print()
        console.print(_figures(result, console.width))
    is_whole = [_print_table(result, key, console, layout) for key in layout.rows]
    for purpose in shown(result.commands):
        console.print()
        console.print(_text(purpose, "bold"))
        lines = result.commands[purpose]
        # A text of several lines is a script or a mail.
        if layout.workspace and "\n" not in lines:
            lines = completed(lines, ["--workspace", layout.workspace])
        for line in lines.split("\n"):
            console.print(_text(line, "cyan"), soft_wrap=True)
    words = [*result.summary, *result.commands, *result.notes]
    has_more = not layout.full and (
        shown(words) != words
        or (result.headline and not layout.figures)
        or sum(is_whole) < sum(len(t) > 0 and not t.detail for t in result.tables.values())
    )
    notes = [note for note in dict.fromkeys(shown(result.notes)) if note not in result.summary]
    if notes or result.next_step or has_more:
        console.print()
    for note in notes:
        say(note, "dim", bullet="- ")
    say(result.next_step)
    if has_more:
        say("Add --full for more.", "dim")


def print_rows(table: Table, console: Console) -> None:
    """Prints a query's rows in full, under their own column names and without rounding."""
    columns = [[_raw(value) for value in column.to_pylist()] for column in table.data.columns]
    names = [printable(name) for name in table.columns]
    widths = [
        max(map(cell_len, [name, *cells])) for name, cells in zip(names, columns, strict=True)
    ]
    numeric = [is_number(field.type) for field in table.data.schema]
    for cells in (names, ["-" * width for width in widths], *zip(*columns, strict=True)):
        padded = (
            " " * (width - cell_len(cell)) + cell
            if right
            else cell + " " * (width - cell_len(cell))
            for cell, width, right in zip(cells, widths, numeric, strict=True)
        )
        console.file.write("  ".join(padded).rstrip() + "\n")


def _print_wrapped(console: Console, text: str, style: str = "", bullet: str = "") -> None:
    """Prints prose without breaking a path, a flag or a command, so that it can be copied."""
    for line in textwrap.wrap(
        re.sub("`[^`]*`", lambda found: found[0].replace(" ", _GLUE), printable(text)),
        console.width,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    ):
        console.print(Text(line.replace(_GLUE, " "), style), soft_wrap=True)


def _raw(value: Any) -> str:
    return "NULL" if value is None else printable(str(plain(value)))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def _figures(result: Result, width: int) -> Grid:
    pairs = [
        (result.label(key), value_text(result, key, result.figures[key])) for key in result.headline
    ]
    across = 2 if 2 * max(len(label) + len(value) + 6 for label, value in pairs) <= width else 1
    down = -(-len(pairs) // across)
    grid = Grid.grid(padding=(0, _GAP))
    for _ in range(across):
        grid.add_column()
        grid.add_column(justify="right", overflow="fold")
    for start in range(down):
        cells = []
        for place, (label, value) in enumerate(pairs[start::down]):
            cells += [_text("  " * place + label, "dim"), _text(value, "bold")]
        grid.add_row(*cells)
    return grid


def _print_table(result: Result, key: str, console: Console, layout: _Layout) -> bool:
    """Prints a table under its title, and returns whether no row or column was left out."""
    table = result.tables[key]
    names = list(table.shown or table.columns)
    rows = Table(table.title, table.data[: layout.rows[key]]).rows
    if layout.every_column:
        names += [name for name in table.columns if name not in names]
    else:
        names = [name for name in names if table.data[name].null_count < len(table)] or names
    cells = {name: [value_text(result, name, row[name]) for row in rows] for name in names}
    # A brief view drops a column sooner than it folds prose into a narrow one.
    prose = _NARROWEST_PROSE if layout.full else max(console.width * 2 // 5, _NARROWEST_PROSE)
    least = {name: _least_width(result.label(name), cells[name], prose) for name in names}
    kept = _fitting(least, console.width)
    unfolded = {n: max(map(cell_len, [result.label(n), *cells[n]])) for n in kept}
    if _fitting(unfolded, console.width) == unfolded:
        kept = unfolded
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in kept:
        right = is_number(table.data.schema.field(name).type)
        grid.add_column(
            _text(result.label(name)),
            justify="right" if right else "left",
            overflow="fold",
            width=kept[name] if max(map(cell_len, cells[name]), default=0) <= prose else None,
            min_width=kept[name],
        )
    for place, row in enumerate(rows):
        grid.add_row(*(Text(cells[n][place], "dim" if row[n] is None else "") for n in kept))
    total = table.total_rows or len(table)
    part = f"{len(rows):,} of {total:,}" if total > len(rows) else ""
    console.print()
    console.print(_text(table.title + (f" ({part})" if part and not layout.full else ""), "bold"))
    console.print(grid)
    if layout.full and part:
        hint = "" if key == next(iter(result.tables)) else f"--table {key} "
        console.print(_text(f"{part} rows. See more with {hint}--limit N.", "dim"))
    if layout.full and len(kept) < len(names):
        console.print(_text(f"More columns: --table {key} --output csv", "dim"))
    return not part and len(kept) == len(names)


def _fitting(widths: Mapping[str, int], room: int) -> dict[str, int]:
    """Returns the leading columns that fit. A number is never cut or wrapped to fit another."""
    kept: dict[str, int] = {}
    for name, width in widths.items():
        if kept and sum(kept.values()) + _GAP * len(kept) + width > room:
            break
        kept[name] = min(width, room)
    return kept


def _least_width(label: str, values: Sequence[str], prose: int) -> int:
    """Returns the width at which a heading takes at most two lines, and only prose wraps."""
    words = label.split()
    halves = [(" ".join(words[:at]), " ".join(words[at:])) for at in range(len(words) + 1)]
    heading = min(max(map(cell_len, pair)) for pair in halves)
    return max(heading, min(max(map(cell_len, values), default=0), prose))
