"""Works out a file's columns and delimiter, from its header or else from its rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nodewise.domain.jobs import JOBS
from nodewise.sources.base import ReadOptions
from nodewise.sources.slurm.sacct import columns
from nodewise.sources.slurm.sacct.columns import CUT, Shape

TABLE_DELIMITERS = (",", ";", "\t")
RULER = re.compile(r" *-+(?: +-+)* *")
HARD_SPACE = "\u00a0"
_USUAL_DELIMITERS = ("|", *TABLE_DELIMITERS, "\x1f")
_LONGEST_DELIMITER = 32
_LONGEST_HEADER = 10_000
_SAMPLE_LINES = 50
_FEW_LINES = 3
_ID_WIDTH = 12
_CLOSING = ""
_ONLY_OF_JOBS = frozenset({"JobName", "ExitCode", "Submit", "Elapsed", "AllocCPUS", "NCPUS"})
_RANDOM_DELIMITER = re.compile("<[0-9A-Za-z]{8}>")


@dataclass(frozen=True)
class Layout:
    """How the lines of a file are divided.

    Attributes:
        names: The columns. A closing delimiter, as `-p` prints, makes a last one without a name.
        delimiter: What separates them; empty for fixed width.
        spans: For fixed width, where each column starts and ends.
        is_padded: Delimited cells have spaces around them; fixed-width lines have their full width.
        is_quoted: Every text is in quotes, as some programs save it.
        has_hard_spaces: Fixed-width padding is no-break spaces, as in text copied from a page.
    """

    names: tuple[str, ...]
    delimiter: str = ""
    spans: tuple[tuple[int, int], ...] = ()
    is_padded: bool = False
    is_quoted: bool = False
    has_hard_spaces: bool = False

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """What each column's values look like."""
        closing = Shape(" *")
        return tuple(closing if n == _CLOSING else columns.shape_of(n) for n in self.names)

    @cached_property
    def patterns(self) -> tuple[re.Pattern[str], ...]:
        """Those shapes' patterns, compiled."""
        return tuple(re.compile(shape.pattern) for shape in self.shapes)

    @cached_property
    def id_index(self) -> int:
        """The position of the column by which a line is known to be a record."""
        return next(self.names.index(name) for name in columns.ID_COLUMNS if name in self.names)

    @cached_property
    def is_sealed(self) -> bool:
        """Whether records start with their id, and a random delimiter follows every cell."""
        is_random = bool(_RANDOM_DELIMITER.fullmatch(self.delimiter))
        return is_random and self.id_index == 0 and self.names[-1] == _CLOSING

    def is_whole(self, line: bytes) -> bool:
        """Returns whether a line is long enough to be a whole record."""
        if self.spans:
            return len(line) >= self.spans[-1][1]
        return line.count(self.delimiter.encode()) >= len(self.names) - 1

    def id_in(self, line: bytes) -> bytes:
        """Returns what stands in the place of a line's id."""
        if self.spans:
            return line[slice(*self.spans[self.id_index])]
        return b"".join(line.split(self.delimiter.encode())[self.id_index :][:1]).strip(b'"')

    def is_id(self, cell: str) -> bool:
        """Returns whether a cell can be a record's id."""
        return bool(self.patterns[self.id_index].fullmatch(cell))

    def fits(self, cells: Sequence[str]) -> bool:
        """Returns whether each cell has its column's shape."""
        return len(cells) == len(self.names) and all(
            pattern.fullmatch(cell) for pattern, cell in zip(self.patterns, cells, strict=True)
        )


@dataclass(frozen=True)
class Opening:
    """How a file begins. Unless it `is_surely_sacct`, it is better read as a plain job table."""

    layout: Layout
    skipped_lines: int
    is_surely_sacct: bool = True


def find_opening(lines: Sequence[str], options: ReadOptions) -> Opening | None:
    """Returns how the file with these first lines begins, or None if it is not sacct's text."""
    for number, line in enumerate(lines[:_SAMPLE_LINES]):
        following = lines[number + 1] if number + 1 < len(lines) else ""
        if layout := header_layout(line, following, options):
            if number and (earlier := _without_header(lines[:number], options)):
                return earlier
            skipped = number + 1 + bool(layout.spans)
            return Opening(layout, skipped, _is_surely_sacct(layout, line, options))
    return _without_header(lines[:_SAMPLE_LINES], options)


def lacks_only_ids(lines: Sequence[str], options: ReadOptions) -> bool:
    """Returns whether the header, or --columns, names fields of sacct's jobs and no id."""
    header, below, *_ = (*lines[:2], "", "")
    labels = options.columns or re.findall(r"\w+", _RANDOM_DELIMITER.sub("|", header))
    names = {columns.column_named(label, options) for label in labels}
    is_of_jobs = bool(names & _ONLY_OF_JOBS) and all(map(columns.is_known, names))
    # Labels with only spaces between them and no ruler below are --helpformat's list.
    is_list = not options.columns and re.fullmatch(r"[\w ]*", header) and not RULER.fullmatch(below)
    return is_of_jobs and not is_list and names.isdisjoint(columns.ID_COLUMNS)


def header_layout(line: str, following: str, options: ReadOptions) -> Layout | None:
    """Returns the layout that `line` is the header of, if it is one."""
    is_command = re.search(r"sacct\s|--format|\s-o\s", line)
    if len(line) > _LONGEST_HEADER or is_command or not (options.mapping or "job" in line.lower()):
        return None
    following = following.replace(HARD_SPACE, " ")
    if RULER.fullmatch(following) and " " in following.strip():
        spans = tuple(found.span() for found in re.finditer("-+", following))
        plain = line.replace(HARD_SPACE, " ")
        names = [columns.column_named(plain[a:b], options, may_be_cut=True) for a, b in spans]
        layout = Layout(
            _unique(names),
            spans=spans,
            is_padded=following.endswith(" "),
            has_hard_spaces=plain != line,
        )
        if _known(layout):
            return layout
    layouts = [_split_header(line, delimiter, options) for delimiter in _delimiters_in(line)]
    best = max(layouts, key=_known)
    if best.delimiter == " " and "  " in line:
        # Labels padded with spaces and no ruler below, as in --helpformat, divide no rows.
        return None
    return best if _known(best) > (len(best.names) > 1 or line.strip() != best.names[0]) else None


def _delimiters_in(header: str) -> Iterator[str]:
    """Yields the usual delimiters, then the texts on either side of the id's label."""
    yield from _USUAL_DELIMITERS
    if label := re.search("(?i)jobid(?:raw)?", header):
        before, after = header[: label.start()], header[label.end() :]
        for length in range(1, _LONGEST_DELIMITER + 1):
            yield from (text for text in (after[:length], before[-length:]) if text.strip())
        yield " "


def _split_header(line: str, delimiter: str, options: ReadOptions) -> Layout:
    labels = line.removeprefix("#").removeprefix(" ").split(delimiter)
    return Layout(
        _unique([columns.column_named(label, options) for label in labels]),
        delimiter,
        is_padded=any(label != label.strip() for label in (*labels[:-1], labels[-1].rstrip())),
        is_quoted=any(label.strip().startswith('"') for label in labels),
    )


def _unique(names: Sequence[str]) -> tuple[str, ...]:
    """A column that was asked for twice is read once; one without a label is not read."""
    last = len(names) - 1
    return tuple(
        f"({index + 1})" if name in names[:index] or (not name and index < last) else name
        for index, name in enumerate(names)
    )


def _known(layout: Layout) -> int:
    if not any(name in layout.names for name in columns.ID_COLUMNS):
        return 0
    return sum(map(columns.is_known, layout.names))


def unknown_columns(layout: Layout) -> list[str]:
    """Returns the labels that are not sacct's."""
    return [n for n in layout.names if n and not n.startswith("(") and not columns.is_known(n)]


def _is_surely_sacct(layout: Layout, header: str, options: ReadOptions) -> bool:
    unknown = unknown_columns(layout)
    is_sacct_spelling = "jobid" in header.lower()
    if any(name.lower() in JOBS.types for name in unknown):
        return False
    if layout.spans:
        return is_sacct_spelling or not unknown
    if len(unknown) > _known(layout):
        return False
    if columns.TELLTALES & set(layout.names):
        return not re.search("(?i)job_id_raw", header)
    if layout.delimiter in TABLE_DELIMITERS:
        return is_sacct_spelling and not unknown
    return is_sacct_spelling or (not unknown and "job_id" not in header.lower())


def _without_header(lines: Sequence[str], options: ReadOptions) -> Opening | None:
    given = _unique([columns.column_named(label, options) for label in options.columns])
    choices = [(names, "|") for names in columns.USUAL_LAYOUTS]
    if _known(Layout(given)):
        choices = [(given, delimiter) for delimiter in _delimiters_among(lines)] + choices
    layouts = [
        Layout(names + closing, delimiter)
        for names, delimiter in choices
        for closing in ((), (_CLOSING,))
    ]
    layouts += [fixed for names in (given, columns.DEFAULT) if (fixed := _aligned(names, lines))]
    fitting = {layout: _fitting_lines(layout, lines) for layout in layouts}
    best = max(layouts, key=lambda layout: len(fitting[layout]))
    is_given = bool(given) and best.names[: len(given)] == given
    if not fitting[best] and _is_one_awkward_name(Layout(given, "|"), lines):
        layout = Layout(given, "|")
        return Opening(layout, 0, _is_surely_sacct(layout, ",".join(options.columns), options))
    if not fitting[best] or (not is_given and 2 * len(fitting[best]) < sum(map(bool, lines)) - 4):
        return None
    # What comes before the first record is a title, unless it is itself a damaged record.
    separator = best.delimiter or "  "
    skipped = next(n for n, line in enumerate(lines) if separator in line or n == fitting[best][0])
    is_sure = not is_given or _is_surely_sacct(best, ",".join(options.columns), options)
    return Opening(best, skipped, is_sure)


def _is_one_awkward_name(layout: Layout, lines: Sequence[str]) -> bool:
    """Returns whether a very short file fits once JobName may hold delimiters and line breaks.

    Where many rows all have spare delimiters, it is likelier that a column was not named.
    """
    if not _known(layout) or "JobName" not in layout.names or len(lines) > _FEW_LINES:
        return False
    name = layout.names.index("JobName")
    parts = "\n".join(lines).split(layout.delimiter)
    end = name + 1 + len(parts) - len(layout.names)
    is_anchored = not layout.shapes[-1].is_free
    return is_anchored and end > name and layout.fits([*parts[:name], "x", *parts[end:]])


def _delimiters_among(lines: Sequence[str]) -> list[str]:
    """Returns the usual delimiters, and how the runs of punctuation in a few lines begin."""
    runs = re.findall(r"[^\w\s]+|[\x1c-\x1f]", "\n".join(line[:500] for line in lines[:5]))
    starts = (run[:length] for run in runs for length in range(1, min(len(run), 8) + 1))
    return list(dict.fromkeys([*_USUAL_DELIMITERS, *starts]))[:100]


def _fitting_lines(layout: Layout, lines: Sequence[str]) -> list[int]:
    def cells(line: str) -> list[str]:
        if layout.spans:
            return [line[start:end] for start, end in layout.spans]
        return line.replace(CUT, "").split(layout.delimiter)

    def is_record(found: list[str]) -> bool:
        if layout.names[: len(columns.DEFAULT)] == columns.DEFAULT and len(found) > 6:
            return layout.fits(found) and ":" in found[6]
        return layout.fits(found)

    return [number for number, line in enumerate(lines) if is_record(cells(line))]


def _aligned(names: tuple[str, ...], lines: Sequence[str]) -> Layout | None:
    """Finds fixed-width columns from where values end: sacct aligns all but ids to the right."""
    rows = [line for line in lines if line.isascii() and line.endswith(" ")]
    width = max(map(len, rows), default=0)
    rows = [line for line in rows if len(line) == width]
    if not _known(Layout(names)) or width > _LONGEST_HEADER:
        return None
    rows = [re.sub("None assigned|CANCELLED by ", lambda m: "x" * len(m[0]), row) for row in rows]
    ink = "".join(" " if set(chars) == {" "} else "x" for chars in zip(*rows, strict=True))
    runs = list(re.finditer("x+", ink))
    if len(runs) != len(names):
        return None
    spans: list[tuple[int, int]] = []
    for name, run in zip(names, runs, strict=True):
        start = spans[-1][1] + 1 if spans else 0
        spans.append((start, max(run.end(), start + _ID_WIDTH * (name in columns.ID_COLUMNS))))
    return Layout(names, spans=tuple(spans), is_padded=True)
