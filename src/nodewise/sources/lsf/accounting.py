"""LSF's lsb.acct: a JOB_FINISH record for each run, whose fields are told by their place.

Lists of hosts and of other things lie between them, each after its length. Later versions only add
fields at the end, so a record is read as far as it goes.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.batch.logs import (
    CUT_SHORT,
    Block,
    Flags,
    Ints,
    add_jobs,
    append,
    first_problem,
    parsed_blocks,
)
from nodewise.sources.lsf import jobs

_RECORD = re.compile(rb'(?m)^"(JOB_FINISH|JOB_RESIZE|EVENT_ADRSV_FINISH)" "[0-9.]+" [0-9]+ ')
_QUOTE = ord('"')
_NUMBERS = {"ended": 2, "id": 3, "options": 5, "slots": 6, "submitted": 7, "started": 10}
_TEXTS = {"user_name": 11, "queue": 12, "from_host": 16}
_REQUIREMENT, _ASKED_HOSTS = 13, 22
# From jStatus, which follows the hosts.
_NAME, _USER_TIME, _PROJECT, _EXIT_STATUS, _TIME_EVENT = 2, 4, 24, 25, 28
_INDEX, _PEAK, _EXIT_INFO, _EXTENSIONS = 29, 30, 38, 53
# From runLimit, which follows the use of each host.
_MEAN, _EFFECTIVE, _RUN_TIME = 2, 3, 13
_EXIT, _DONE, _INTERACTIVE = 32, 64, 0x4000000
_MODEL = r'GPU_MODELS=""(?P<model>[\w .-]+?)-(?P<mib>[0-9]{1,7})\{'
_MOST_ITEMS = 10**7


class _Records:
    """The fields of a block's records. A place is an array, with a number for each record."""

    def __init__(self, block: Block) -> None:
        self._block = block
        data, starts = block.data, block.starts
        in_quotes = np.logical_xor.accumulate(data == _QUOTE)
        # A quote in a text is doubled, so no line of a text can begin as a record does.
        after = data.take(starts[:-1] + 1, mode="clip")
        begins = (data[starts[:-1]] == _QUOTE) & (after >= ord("A")) & (after <= ord("Z"))
        before = np.append(False, in_quotes[starts[1:] - 1])
        latest = np.maximum.accumulate(np.where(begins, np.arange(len(begins)), 0))
        stays_open = before[1:] ^ before[latest]
        self.rows = np.flatnonzero(begins | ~np.append(False, stays_open[:-1] & ~block.is_cut[:-1]))
        edges = np.append(starts[self.rows], len(data))
        last = np.append(self.rows[1:], len(begins)) - 1
        self.is_cut, self.is_open = block.is_cut[last], stays_open[last]
        self.is_blank, self.is_record = np.diff(edges) == 1, begins[self.rows]
        if before[self.rows].any():
            in_quotes ^= np.repeat(before[self.rows], np.diff(edges))
        ends = (data == ord(" ")) & ~in_quotes
        ends[edges[1:] - 1] = True
        self._offsets = np.append(0, np.flatnonzero(ends) + 1)
        self._words = block.between(self._offsets)
        bounds = self._offsets.searchsorted(edges)
        self.first, self.end = bounds[:-1], bounds[1:]

    def keep(self, which: Flags) -> None:
        """Leaves out the other records."""
        self.first, self.end = self.first[which], self.end[which]

    def is_text(self, at: Ints) -> Flags:
        """Returns whether each field is quoted."""
        start = self._offsets.take(at, mode="clip")
        return np.asarray((at < self.end) & (self._block.data.take(start, mode="clip") == _QUOTE))

    def text(self, at: Ints) -> pa.Array:
        """Returns the fields without their quotes."""
        words = self._words.take(pa.array(at, mask=~self.is_text(at)))
        return pc.replace_substring(pc.utf8_slice_codeunits(words, 1, -2), '""', '"')

    def number(self, at: Ints, end: Ints | None = None) -> np.ndarray:
        """Returns the fields as numbers, and -1, as LSF does, for what is none."""
        words = self._words.take(pa.array(at, mask=at >= (self.end if end is None else end)))
        words = pc.ascii_rtrim_whitespace(words)
        try:
            numbers = words.cast(pa.float64())
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(words, r"^-?[0-9]+(\.[0-9]*)?$")
            numbers = pc.if_else(is_number, words, None).cast(pa.float64())
        found = numbers.fill_null(-1).to_numpy()
        return np.where(np.abs(found) < 1e15, found, -1)

    def whole(self, at: Ints) -> Ints:
        """Returns the fields as whole numbers."""
        return self.number(at).astype(np.int64)

    def past(self, at: Ints, width: int = 1) -> Ints:
        """Returns the place after a list whose length is `at`."""
        after: Ints = at + 1 + width * self.whole(at).clip(0, _MOST_ITEMS)
        return np.minimum(after, self.end)

    def past_usage(self, at: Ints) -> Ints:
        """The same for the hosts' usage: five fields for each, and a list of pairs."""
        left, at = self.whole(at), at + 1
        while len(going := np.flatnonzero((left > 0) & (at < self.end))):
            pairs = self.number(at[going] + 5, self.end[going]).clip(0, _MOST_ITEMS)
            at[going] += 6 + 2 * pairs.astype(np.int64)
            left[going] -= 1
        return at

    def texts(self, start: Ints, stop: Ints) -> pa.Array:
        """Returns lists of the fields between two places."""
        sizes = (stop - start).clip(0)
        offsets = np.append(0, sizes.cumsum())
        words = self._words.take(np.arange(offsets[-1]) + np.repeat(start - offsets[:-1], sizes))
        return pa.LargeListArray.from_arrays(offsets, pc.ascii_trim(words, '" \n'))

    def rest(self, at: Ints) -> pa.Array:
        """Returns all the text from each place on."""
        return self._block.slices(self._offsets[np.minimum(at, self.end)], self._offsets[self.end])


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return bool(_RECORD.search(file.head[: 2**14]))


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    for rows in parsed_blocks(intake, files, "LSF's lsb.acct", lambda it: _fields(it, intake)):
        append(intake, "lsf_jobs", rows, _jobs)
    same = "job_id, submitted_at, started_at, ended_at, user_name, state"
    ((repeated,),) = intake.db.execute(f"""
        DELETE FROM lsf_jobs WHERE rowid IN (
            SELECT rowid FROM lsf_jobs WHERE _problem IS NULL AND hash({same}) IN (
                SELECT hash({same}) FROM lsf_jobs GROUP BY ALL HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY _file, {same} ORDER BY _line) > 1
        )""").fetchall()
    if repeated:
        intake.note(files[0], f"Left out {count(repeated, 'record')} of a run that it already has.")
    add_jobs(intake, files, "FROM lsf_jobs")
    intake.db.execute("DROP TABLE lsf_jobs")


def _fields(block: Block, intake: Intake) -> pa.Table:
    records = _Records(block)
    is_finish = pc.equal(records.text(records.first), "JOB_FINISH").fill_null(False)
    is_finish = is_finish.to_numpy(zero_copy_only=False)
    wanted = is_finish | records.is_cut | ~(records.is_record | records.is_blank)
    records.keep(wanted)
    first, rows = records.first, records.rows[wanted]
    hosts = records.past(first + _ASKED_HOSTS)
    at = records.past(hosts)
    # OpenLava has no timeEvent.
    later = at - ~records.is_text(at + _TIME_EVENT)
    limit = records.past_usage(records.past(later + _EXTENSIONS, 2))
    limit = np.where(records.is_text(limit + _EFFECTIVE), limit, records.end)
    effective, asked = records.text(limit + _EFFECTIVE), records.text(first + _REQUIREMENT)
    needs = pc.if_else(pc.match_substring(effective, "[").fill_null(False), effective, asked)
    numbers = {name: records.whole(first + place) for name, place in _NUMBERS.items()}
    status, waited = records.whole(at), records.whole(at + _EXIT_STATUS)
    problems = {
        CUT_SHORT: records.is_cut[wanted],
        "it is not a record of LSF": ~is_finish[wanted],
        "a quote in it is not closed": records.is_open[wanted],
        "it lacks fields, or has them in other places": ~records.is_text(at + _PROJECT)
        | (later + _PEAK >= records.end)
        | (np.min(list(numbers.values()), axis=0) < 0),
        "its status is neither DONE nor EXIT": (status < 0) | (status & (_DONE | _EXIT) == 0),
    }
    user_s, system_s = (records.number(at + _USER_TIME + n) for n in (0, 1))
    gpu = pc.extract_regex(records.rest(limit + _RUN_TIME + 2), _MODEL).flatten()
    run_s = records.whole(limit + _RUN_TIME)
    table = pa.table(
        {
            "_file": block.files[rows],
            "_line": block.lines[rows],
            "_problem": first_problem(problems),
            **numbers,
            **{name: records.text(first + place) for name, place in _TEXTS.items()},
            "hosts": records.texts(hosts + 1, at),
            "status": pc.if_else(status & _DONE > 0, "DONE", "EXIT"),
            "name": records.text(at + _NAME),
            "cpu_s": np.where(user_s < 0, -1, user_s + system_s.clip(0)),
            "project": records.text(at + _PROJECT),
            # It is the status that wait(2) gives.
            "code": pa.array(waited >> 8 & 0xFF, mask=waited < 0),
            "signal": pa.array(waited & 0x7F, mask=waited < 0),
            "task": records.whole(later + _INDEX),
            "peak_kib": records.whole(later + _PEAK),
            "why": records.whole(later + _EXIT_INFO),
            "limit_s": records.whole(limit),
            "mean_kib": records.whole(limit + _MEAN),
            "run_s": pa.array(run_s, mask=run_s <= 0),
            "interactive": numbers["options"] & _INTERACTIVE > 0,
            "model": gpu[0],
            "vram_mib": gpu[1].cast(pa.int64()),
            "needs": needs,
        }
    )
    return jobs.with_needs(table, intake.settings)


def _jobs(rows: str) -> str:
    # A record holds its job's whole script, so a bad one is not saved as it is.
    text = "CASE WHEN _problem IS NOT NULL THEN concat_ws(' ', nullif(id, -1), user_name) END"
    return jobs.jobs(f"(SELECT *, {text} AS _text FROM {rows})")


SOURCE = Source("lsf", _detect, _read)
