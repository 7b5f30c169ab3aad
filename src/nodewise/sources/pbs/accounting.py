"""PBS's accounting log: a record when a job is queued (Q), starts (S), is deleted (D) and ends (E).

A run that will be repeated ends with R. Only a job's last Q or S is read, and only if nothing
follows it. Those records wait in a table of their own, which is no longer than the queue.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.sql import literal
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.batch.logs import CUT_SHORT, Block, Flags, add_jobs, append, blocks
from nodewise.sources.pbs import jobs
from nodewise.sources.raw import provided
from nodewise.sources.times import in_zone

_RECORD = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d);[A-Za-z];[^;]*;")
_KIND_AT, _ID_AT = 20, 22
_MARKS = {2: "/", 5: "/", 13: ":", 19: ";", 21: ";"}
# The first part of a record has the texts that a user chooses, and PBS does not escape them.
_NAMES = (
    r'user=(\S*)(?: group=(\S*))?(?: account="?(.*?)"?)?(?: project="?(.*?)"?)?'
    r"(?: accounting_id=.*?)??(?: jobname=(.*?))?(?: Exit_status=(-?[0-9]+))?$"
)
_QUOTED = r"""=("[^"]* [^"]*"|'[^']* [^']*')"""
_ONLY_ONCE = ("ctime", "start", "end", "Exit_status", "exec_host")
_LONGEST_NAME_BYTES = 256
_TABLES = ("pbs_ended", "pbs_open", "pbs_deleted", "pbs_bad")


def _detect(file: InputFile, options: ReadOptions) -> bool:
    lines = [line for line in file.head_lines[:20] if line.strip()]
    found = [line for line in lines if _RECORD.match(line)]
    # The server's own log begins in the same way, with a number in place of the letter.
    return 2 * len(found) >= len(lines) > 0


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    files = sorted(files, key=_first_time)
    for block in blocks(intake, files, "a PBS accounting log"):
        _read_block(intake, block)
    intake.db.execute(f"CREATE TEMP TABLE pbs_ends AS {_deletions(intake)}")
    add_jobs(intake, files, _jobs(intake))
    intake.db.execute("; ".join(f"DROP TABLE {table}" for table in (*_TABLES, "pbs_ends")))


def _first_time(file: InputFile) -> tuple[str, ...]:
    found = next(filter(None, map(_RECORD.match, file.head_lines)), None)
    return found.group(3, 1, 2, 4) if found else ()


def _read_block(intake: Intake, block: Block) -> None:
    starts, lengths = block.starts[:-1], np.diff(block.starts)

    def byte(at: int) -> np.ndarray:
        return np.where(lengths > at, block.data.take(starts + at, mode="clip"), 0)

    is_record = np.all([byte(at) == ord(mark) for at, mark in _MARKS.items()], axis=0)
    kind = byte(_KIND_AT) * is_record

    def is_of(letters: str) -> Flags:
        return np.isin(kind, list(letters.encode()))

    lines = block.between(block.starts)
    id_end = pc.find_substring(pc.utf8_slice_codeunits(lines, _ID_AT, 200), ";").to_numpy()
    has_names = block.data.take(starts + _ID_AT + id_end + 1, mode="clip") == ord("u")
    is_broken = is_of("QSER") & has_names & (pc.find_substring(lines, " queue=").to_numpy() < 0)
    # A line break in a name would make the rest of that name pass for records.
    broken_to = np.maximum.accumulate(np.where(is_broken & ~block.is_cut, block.starts[1:], -999))
    problems = {
        CUT_SHORT: block.is_cut,
        "it breaks off before its queue": is_broken,
        "it follows a record that breaks off, and may be part of a name there": starts
        < broken_to + _LONGEST_NAME_BYTES,
        "it is not a record of PBS": (lengths > 1) & (~is_record | (id_end < 0)),
    }
    problem = np.select(list(problems.values()), range(len(problems)), -1)
    # Torque's Q record has nothing but the queue.
    kind = kind * (problem < 0) * (has_names | ~is_of("Q"))

    def heads(which: Flags) -> dict[str, pa.Array]:
        at = starts[which]
        return {
            "_file": pa.array(block.files[which]),
            "_line": pa.array(block.lines[which]),
            "_time": block.slices(at, at + _KIND_AT - 1),
            "id": block.slices(at + _ID_AT, at + _ID_AT + id_end[which]),
        }

    bad = problem >= 0
    places = {"_file": block.files[bad], "_line": block.lines[bad]}
    reasons = pa.array(list(problems)).take(problem[bad])
    # Other records can hold a job's environment.
    text = pc.if_else(np.isin(byte(_KIND_AT), list(b"QSER"))[bad], pa.scalar(None, pa.string()), "")
    append(
        intake, "pbs_bad", pa.table(places | {"_problem": reasons, "_text": text}), "FROM {}".format
    )

    deleted = is_of("DA")
    by = "regexp_extract(line, ';requestor=([^@\\s]*)', 1) AS ended_by"
    rows = pa.table(heads(deleted) | {"line": lines.filter(deleted)})
    append(intake, "pbs_deleted", rows, f"SELECT * EXCLUDE (line), {by} FROM {{}}".format)

    moves = is_of("QSERM")
    ids = heads(moves)["id"].dictionary_encode()
    last = np.zeros(len(ids.dictionary), np.int64)
    last[ids.indices.to_numpy()] = np.flatnonzero(moves)
    is_open = np.isin(np.arange(len(kind)), last) & is_of("QS")
    for table, which in {"pbs_ended": is_of("ER"), "pbs_open": is_open}.items():
        if table == "pbs_open":
            _forget_followed(intake, ids.dictionary)
        kinds = pa.array(["PENDING", "RUNNING", "E", "R"]).take(
            np.select([kind[which] == letter for letter in b"QSER"], range(4))
        )
        body = block.slices((starts + _ID_AT + id_end + 1)[which], block.starts[1:][which] - 1)
        rows = pa.table(heads(which) | {"kind": kinds} | _attributes(body))
        append(intake, table, jobs.with_requests(rows), _parsed)


def _forget_followed(intake: Intake, ids: pa.Array) -> None:
    if intake.db.execute("FROM duckdb_tables() WHERE table_name = 'pbs_open'").fetchall():
        with provided(intake, pa.table({"id": ids})) as later:
            intake.db.execute(f"DELETE FROM pbs_open WHERE id IN (FROM {later})")


def _attributes(bodies: pa.Array) -> dict[str, pa.Array]:
    """Returns the `names` before a record's last ` queue=`, and the values from there on."""
    halves = pc.split_pattern(bodies, " queue=", max_splits=1, reverse=True)
    edges = halves.offsets.to_numpy()
    names, rest = halves.values.take(edges[:-1]), halves.values.take(edges[1:] - 1)
    has_quotes = pc.or_(pc.match_substring(rest, '"'), pc.match_substring(rest, "'"))
    if pc.any(has_quotes).as_py():
        plain = pc.replace_substring_regex(rest.filter(has_quotes), _QUOTED, "=")
        rest = pc.replace_with_mask(rest, has_quotes, plain)
    words = pc.split_pattern(rest, " ")
    pairs = pc.split_pattern(words.values, "=", max_splits=1)
    at, firsts = pairs.offsets.to_numpy(), words.offsets.to_numpy()
    keys = pa.array(jobs.ATTRIBUTES, pa.large_string())
    key = pc.index_in(pairs.values.take(at[:-1]), keys).fill_null(-1).to_numpy()
    wanted = np.flatnonzero((key >= 0) & (np.diff(at) == 2))
    cell = key[wanted] * len(bodies) + firsts.searchsorted(wanted, side="right") - 1
    found = np.full((len(keys), len(bodies)), -1)
    found.ravel()[cell] = at[wanted] + 1
    found[jobs.ATTRIBUTES.index("queue")] = at[firsts[:-1]]
    counts = np.bincount(cell, minlength=found.size).reshape(found.shape)
    is_doubled = counts[[jobs.ATTRIBUTES.index(name) for name in _ONLY_ONCE]].max(axis=0) > 1
    values = {
        name: pairs.values.take(pa.array(places, mask=places < 0))
        for name, places in zip(jobs.ATTRIBUTES, found, strict=True)
    }
    return values | {"names": names, "is_doubled": pa.array(is_doubled)}


def _parsed(rows: str) -> str:
    # One published log has the status among the names.
    return jobs.parsed(f"""(
        SELECT * REPLACE (coalesce(Exit_status, CASE WHEN kind = 'E'
                THEN nullif(named.status, '') END) AS Exit_status),
            {", ".join(f'named."{name}"' for name in jobs.NAMES)},
            CASE WHEN is_doubled OR contains(names, ' ctime=') OR contains(names, ';user=')
                THEN 'it has a field twice: it is two records, or a name imitates one'
                END AS _problem
        FROM (SELECT *, regexp_extract(names, '{_NAMES}', {[*jobs.NAMES, "status"]}) AS named
              FROM {rows}))""")


def _deletions(intake: Intake) -> str:
    """A D record has only the server's clock. Other records show how that stands to UTC."""
    clock = "try_strptime(_time, '%m/%d/%Y %H:%M:%S')"
    return f"""
        WITH hours AS (
            SELECT {clock} AS since, round((epoch(since) - moment) / 900) * 900 AS east_s FROM (
                SELECT min(_time) AS _time, arg_min(moment, _time) AS moment FROM (
                    SELECT _time, ended AS moment FROM pbs_ended WHERE _problem IS NULL
                    UNION ALL SELECT _time, coalesce(started, submitted) FROM pbs_open)
                GROUP BY left(_time, 13))
            WHERE abs(east_s) <= 14 * 3600)
        SELECT _file, _line, id, ended_by, CAST(coalesce(
                epoch(wall) - coalesce(east_s, (SELECT arg_min(east_s, since) FROM hours)),
                epoch({in_zone("wall", intake.options.timezone)})) AS BIGINT) AS deleted
        FROM (SELECT *, {clock} AS wall FROM pbs_deleted) ASOF LEFT JOIN hours ON wall >= since"""


def _jobs(intake: Intake) -> str:
    first = "SELECT id, min(deleted) AS deleted, arg_min(ended_by, deleted) AS ended_by"
    ended = """(
        SELECT job.*, CASE WHEN kind = 'E' THEN ended_by END AS ended_by
        FROM pbs_ended job LEFT JOIN (SELECT id, max(deleted) AS deleted,
            arg_max(ended_by, deleted) AS ended_by FROM pbs_ends GROUP BY id) gone
            ON job.id = gone.id AND deleted BETWEEN submitted AND ended + 1)"""
    # A job that is deleted while it waits gets no E record.
    left = f"""(
        SELECT job.* REPLACE (if(deleted IS NULL, kind, 'E') AS kind,
            CASE WHEN deleted IS NOT NULL THEN greatest(deleted, submitted) END AS ended), ended_by
        FROM pbs_open job LEFT JOIN ({first} FROM pbs_ends GROUP BY id) gone
            ON job.id = gone.id AND kind = 'PENDING' AND deleted >= submitted)"""
    given = literal(intake.options.cluster)
    waited_before = f"""
        SELECT _file, _line, {jobs.cluster("id")} AS cluster, job_id, job_id_raw, submitted_at,
            'CANCELLED' AS state, to_timestamp(deleted) AS ended_at
        FROM (SELECT id, min(_file) AS _file, min(_line) AS _line, min(deleted) AS deleted
              FROM pbs_ends ANTI JOIN pbs_open USING (id) ANTI JOIN pbs_ended USING (id)
              GROUP BY id)
        JOIN (SELECT job_id, job_id_raw, submitted_at FROM {intake.known("jobs")} stored
              WHERE state = 'PENDING' AND coalesce(stored.cluster = {given}, TRUE))
            ON split_part(job_id, '[', 1) = {jobs.job_id("id")}
                AND epoch(submitted_at) <= deleted"""
    rows = jobs.jobs(
        f"(SELECT * EXCLUDE (_time) FROM (FROM {ended} UNION ALL BY NAME FROM {left}))", "NULL"
    )
    return f"({rows}) UNION ALL BY NAME ({waited_before}) UNION ALL BY NAME FROM pbs_bad"


SOURCE = Source("pbs", _detect, _read)
