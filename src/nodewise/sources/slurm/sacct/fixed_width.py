"""Splits sacct's default, fixed-width text into cells."""

from collections.abc import Iterator

from nodewise.sources.slurm.accounting.cells import USED_COLUMNS, Cells
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.sacct.columns import ID_COLUMNS
from nodewise.sources.slurm.sacct.layout import HARD_SPACE, Layout
from nodewise.sources.slurm.sacct.parse_warnings import ParseWarnings
from nodewise.sources.slurm.sacct.repair import is_chatter
from nodewise.sources.slurm.sacct.sections import Section

_MOST_LINES = 8
_CUT_ID = "its id is truncated; dump the jobs with sacct -P, or widen the column with JobID%30"


def read_fixed_width(section: Section, records: Records, warnings: ParseWarnings) -> None:
    """Gives the records of a section to `records`."""
    layout = section.layout
    rows: list[tuple[int, list[str | None]]] = []
    job_above = ""
    for number, text, found in _records(section):
        line = section.first_line + number
        if found is None:
            if text.strip(" -=\t") and not is_chatter(text):
                records.reject(line, "it does not line up with the columns")
            continue
        cells: list[str | None] = [cell.strip(" ") for cell in found]
        if "+" in text:
            _forget_truncated(cells, found, layout, job_above, warnings)
        ids = [cells[layout.names.index(name)] for name in ID_COLUMNS if name in layout.names]
        if not any(ids):
            records.reject(line, _CUT_ID)
            continue
        if "." not in (shown := found[layout.id_index].strip()) and not shown.endswith("+"):
            job_above = shown
        rows.append((line, cells))
    records.add(Cells.of_rows(layout.names, rows))


def _records(section: Section) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yields each record's first line, its text, and its cells if it has any."""
    layout, data = section.layout, section.data.replace(b"\0", b"?")
    if layout.has_hard_spaces:
        data = data.replace(HARD_SPACE.encode(), b" ")
    lines = data.split(b"\n")
    number = 0
    while number < len(lines):
        line, length = lines[number], 1
        cells = _cells(line, layout)
        if line.strip() and not layout.is_whole(line):
            for last in range(number + 1, min(number + _MOST_LINES, len(lines))):
                if not lines[last] or _cells(lines[last], layout):
                    break
                if joined := _cells(b"\n".join(lines[number : last + 1]), layout):
                    cells, length = joined, last + 1 - number
                    break
        yield number, b"\n".join(lines[number : number + length]).decode(errors="replace"), cells
        number += length


def _cells(record: bytes, layout: Layout) -> list[str] | None:
    """Widths are in bytes, so a name that was re-encoded has moved what follows it."""
    width = layout.spans[-1][1]
    if layout.is_padded and len(record) < width:
        return None
    name = layout.names.index("JobName") if "JobName" in layout.names else len(layout.names)
    record = record.ljust(width)
    for shift in range(1 if record.isascii() else len(record) - width + 4):
        spans = layout.spans
        if shift:
            spans = tuple(
                (start + shift * (index > name), end + shift * (index >= name))
                for index, (start, end) in enumerate(spans)
            )
        if record[spans[-1][1] :].strip() or any(record[end : end + 1].strip() for _, end in spans):
            continue
        cells = [record[start:end].decode(errors="replace") for start, end in spans]
        job_id = cells[layout.id_index]
        if layout.is_id(job_id) or (job_id.endswith("+") and job_id[0].isdigit()):
            return cells
    return None


def _forget_truncated(
    cells: list[str | None],
    found: list[str],
    layout: Layout,
    job_above: str,
    warnings: ParseWarnings,
) -> None:
    for index, (name, cell) in enumerate(zip(layout.names, found, strict=True)):
        if not cell.endswith("+") or cell.startswith(" ") or name not in USED_COLUMNS:
            continue
        if name in ID_COLUMNS:
            # A step is still a step when its own name is cut, even down to nothing.
            is_step = ("." in cell and "[" not in cell) or cell[:-1] == job_above
            job = cell[:-1].partition(".")[0]
            cells[index] = f"{job}.{_step_name(cell, cells, layout)}" if is_step else None
        elif name != "State":
            cells[index] = None
            warnings.truncated[name] += 1


def _step_name(cut_id: str, cells: list[str | None], layout: Layout) -> str:
    start = cut_id[:-1].partition(".")[2]
    name = cells[layout.names.index("JobName")] if "JobName" in layout.names else None
    for whole in ("batch", "extern", "interactive"):
        if whole.startswith(start) and (start or name == whole):
            return whole
    return f"{start}+"
