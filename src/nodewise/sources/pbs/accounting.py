"""PBS's accounting log: a record when a job is queued (Q), starts (S), is deleted (D) and ends (E).

A run that will be repeated ends with R. Only a job's last Q or S is read, and only if nothing
follows it. Those records wait in a table of their own, which is no longer than the queue. Torque's
R is empty, so the S before it is read too. That R and a D name only an id: one whose job is not in
the same load is kept for later loads, so that days may come in any order.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.domain.sql import literal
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
from nodewise.sources.pbs import endings, jobs
from nodewise.sources.raw import provided
from nodewise.sources.times import in_zone

_RECORD = re.compile(rb"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d);[A-Za-z];[^;\n]*;")
_KIND_AT, _ID_AT = 20, 22
_EMPTY_R = b"*"
_MARKS = {2: "/", 5: "/", 13: ":", 19: ";", 21: ";"}
# The first part of a record has the texts that a user chooses, and PBS does not escape them.
_NAMES = (
    r'user=(?P<u>\S*)(?: group=(?P<g>\S*))?(?: account="?(?P<a>.*?)"?)?'
    r'(?: project="?(?P<p>.*?)"?)?(?: accounting_id=.*?)?(?: jobname=(?P<n>.*?))?'
    r"(?: Exit_status=(?P<s>-?[0-9]+))?$"
)
# Torque may write these last. The pattern steps over what other fields have in quotes.
_LATE_NAMES = ("account", "project")
_LATE = r"""^(?:[^"']|"[^"]*"|'[^']*')*? {}="?(?P<it>.*?)"?(?: [\w.]+=|$)"""
_QUOTED = r"""=("[^"]* [^"]*"|'[^']* [^']*')"""
_ONLY_ONCE = ("ctime", "start", "end", "Exit_status", "exec_host")
_LONGEST_NAME_BYTES = 256
_TABLES = ("bad", "deleted", "ended", "last", "begun", "open", "ends")
_ENDS_MARK, _MOST_ENDS_KEPT = "pbs_ends", 5_000


def starts_as_log(file: InputFile) -> bool:
    """Returns whether the first line is a record. The server's own log has a number for a kind."""
    return bool(_RECORD.match(file.head))


def _detect(file: InputFile, options: ReadOptions) -> bool:
    lines = file.head[: 2**14].split(b"\n")[:3]
    return any(map(_RECORD.match, lines))


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    files = sorted(files, key=_first_time)
    for tables, followed in parsed_blocks(intake, files, "a PBS accounting log", _records):
        append(intake, "pbs_bad", tables["bad"])
        append(intake, "pbs_deleted", tables["deleted"])
        append(intake, "pbs_ended", tables["ended"], _parsed)
        append(intake, "pbs_last", tables["last"][:0])
        append(intake, "pbs_begun", tables["begun"])
        intake.db.execute("""INSERT INTO pbs_begun FROM pbs_last
            WHERE kind = 'RUNNING' AND id IN (SELECT id FROM pbs_deleted WHERE is_rerun)""")
        with provided(intake, pa.table({"id": followed})) as later:
            intake.db.execute(f"DELETE FROM pbs_last WHERE id IN (FROM {later})")
        append(intake, "pbs_last", tables["last"])
    intake.db.execute(f"CREATE TEMP TABLE pbs_open AS {_parsed('pbs_last')}")
    intake.db.execute(f"CREATE TEMP TABLE pbs_ends AS {_deletions(intake)}")
    add_jobs(intake, files, _jobs(intake), _carry_ends_over(intake))
    intake.db.execute("; ".join(f"DROP TABLE pbs_{table}" for table in _TABLES))


def _first_time(file: InputFile) -> tuple[bytes, ...]:
    found = _RECORD.search(file.head)
    return found.group(3, 1, 2, 4) if found else ()


def _records(block: Block) -> tuple[dict[str, pa.Table], pa.Array]:
    """Returns a block's records by their use, and the ids of the jobs that have moved on."""
    starts, ends = block.starts[:-1], block.starts[1:] - 1

    def byte(at: Ints) -> np.ndarray:
        return np.where(at < ends, block.data.take(at, mode="clip"), 0)

    marks, queues = block.find(";"), np.append(-1, block.find(" queue=", 1))
    body = marks.take(marks.searchsorted(starts + _ID_AT), mode="clip") + 1
    queue = queues[queues.searchsorted(ends) - 1]
    shape = [byte(starts + at) == ord(mark) for at, mark in _MARKS.items()]
    is_record = np.all(shape, axis=0) & (body <= ends)
    kind = byte(starts + _KIND_AT) * is_record
    kind[(kind == ord("R")) & (body == ends)] = ord(_EMPTY_R)
    is_of_run, has_names = np.isin(kind, list(b"QSER")), byte(body) == ord("u")
    is_broken = is_of_run & (queue < body) & (has_names | (kind != ord("Q")))
    # A line break in a name would make the rest of that name pass for records.
    doubted_to = np.where(is_broken & ~block.is_cut, ends + _LONGEST_NAME_BYTES, 0)
    problems = {
        CUT_SHORT: block.is_cut,
        "it breaks off before its queue": is_broken,
        "it may be part of a name in the record before": starts < np.maximum.accumulate(doubted_to),
        "it is not a record of PBS": (ends > starts) & ~is_record,
    }
    bad = np.any(list(problems.values()), axis=0)
    # Torque's Q record has nothing but the queue.
    kind = kind * ~bad * (has_names | (kind != ord("Q")))

    def is_of(letters: bytes) -> Flags:
        return np.isin(kind, list(letters))

    def places(which: Flags) -> dict[str, object]:
        return {"_file": block.files[which], "_line": block.lines[which]}

    def ids(which: Flags) -> pa.Array:
        return block.slices(starts[which] + _ID_AT, body[which] - 1)

    def heads(which: Flags) -> dict[str, object]:
        time = block.slices(starts[which], starts[which] + _KIND_AT - 1)
        return places(which) | {"_time": time, "id": ids(which)}

    def runs(which: Flags) -> pa.Table:
        kinds = np.select([kind[which] == letter for letter in b"QSER"], range(4))
        names = block.slices(body[which], queue[which])
        values = _attributes(block.slices(queue[which] + 1, ends[which]))
        named = {"kind": pa.array(["PENDING", "RUNNING", "E", "R"]).take(kinds), **_names(names)}
        for name in _LATE_NAMES:
            named[name] = pc.if_else(pc.equal(named[name], ""), values.pop(name), named[name])
        return jobs.with_requests(pa.table(heads(which) | named | values))

    deleted, moves = is_of(b"DA" + _EMPTY_R), is_of(b"QSERM" + _EMPTY_R)
    moved, is_rerun = ids(moves).dictionary_encode(), is_of(_EMPTY_R)
    of_rerun = np.zeros(len(kind), bool)
    of_rerun[moves] = np.isin(moved.indices.to_numpy(), moved.indices.filter(is_rerun[moves]))
    last = np.zeros(len(moved.dictionary), np.int64)
    last[moved.indices.to_numpy()] = np.flatnonzero(moves)
    by = pc.extract_regex(block.slices(body[deleted], ends[deleted]), r"^requestor=(?P<by>[^@\s]*)")
    # Other records can hold a job's environment, so their text is not saved.
    text = pc.if_else(is_of_run[bad], pa.scalar(None, pa.string()), "")
    reasons = first_problem(problems).filter(bad)
    tables = {
        "bad": pa.table(places(bad) | {"_problem": reasons, "_text": text}),
        "deleted": pa.table(
            heads(deleted)
            | {"ended_by": by.flatten()[0].fill_null(""), "is_rerun": is_rerun[deleted]}
        ),
        "begun": runs(of_rerun & is_of(b"S")),
        "ended": runs(is_of(b"ER")),
        "last": runs(np.isin(np.arange(len(kind)), last) & is_of(b"QS")),
    }
    return tables, moved.dictionary


def _names(texts: pa.Array) -> dict[str, pa.Array]:
    """Reads what comes before a record's last ` queue=`."""
    kinds = texts.dictionary_encode()
    found = pc.extract_regex(kinds.dictionary, _NAMES).flatten()
    found.append(pc.match_substring_regex(kinds.dictionary, " ctime=|;user="))
    names = (*jobs.NAMES, "early_status", "is_joined")
    return {name: it.take(kinds.indices) for name, it in zip(names, found, strict=True)}


def _attributes(texts: pa.Array) -> dict[str, pa.Array]:
    """Reads the rest of a record."""
    data, whole = np.frombuffer(texts.buffers()[2] or b"", np.uint8), texts
    names = (*jobs.ATTRIBUTES, *_LATE_NAMES)
    if (data == ord('"')).any() or (data == ord("'")).any():
        texts = pc.replace_substring_regex(texts, _QUOTED, "=")
    words = pc.split_pattern(texts, " ")
    pairs = pc.split_pattern(words.values, "=", max_splits=1)
    at, firsts = pairs.offsets.to_numpy(), words.offsets.to_numpy()
    keys = pa.array(names, pa.large_string())
    key = pc.index_in(pairs.values.take(at[:-1]), keys).fill_null(-1).to_numpy()
    wanted = np.flatnonzero((key >= 0) & (np.diff(at) == 2))
    cell = key[wanted] * len(texts) + np.repeat(np.arange(len(texts)), np.diff(firsts))[wanted]
    found = np.full(len(keys) * len(texts), -1)
    found[cell] = at[wanted] + 1
    counts = np.bincount(cell, minlength=found.size).reshape(len(keys), len(texts))
    is_doubled = counts[[jobs.ATTRIBUTES.index(name) for name in _ONLY_ONCE]].max(axis=0) > 1
    cells = pairs.values.take(pa.array(found, mask=found < 0))
    values = {name: cells.slice(n * len(texts), len(texts)) for n, name in enumerate(names)}
    for name in _LATE_NAMES:
        if (is_there := values[name].is_valid()).true_count:
            having = pc.if_else(is_there, whole, None)
            values[name] = pc.extract_regex(having, _LATE.format(name)).flatten()[0]
    return values | {"is_doubled": pa.array(is_doubled)}


def _parsed(rows: str) -> str:
    # Some logs have the status among the names.
    return jobs.parsed(f"""(
        SELECT * REPLACE (coalesce(Exit_status, CASE WHEN kind = 'E'
                THEN nullif(early_status, '') END) AS Exit_status),
            CASE WHEN is_doubled OR is_joined
                THEN 'it has a field twice: it is two records, or a name imitates one'
                WHEN "user" IS NULL THEN 'it names no user' END AS _problem
        FROM {rows})""")


def _deletions(intake: Intake) -> str:
    """A D or an empty R has only the server's clock. Other records show how that stands to UTC."""
    clock = "try_strptime(_time, '%m/%d/%Y %H:%M:%S')"
    return f"""
        WITH hours AS (
            SELECT {clock} AS since, round((epoch(since) - moment) / 900) * 900 AS east_s FROM (
                SELECT min(_time) AS _time, arg_min(moment, _time) AS moment FROM (
                    SELECT _time, ended AS moment FROM pbs_ended WHERE _problem IS NULL
                    UNION ALL SELECT _time, coalesce(started, submitted) FROM pbs_open
                    UNION ALL SELECT _time, started FROM ({_parsed("pbs_begun")}))
                GROUP BY left(_time, 13))
            WHERE abs(east_s) <= 14 * 3600)
        SELECT _file, _line, id, ended_by, is_rerun, CAST(coalesce(
                epoch(wall) - coalesce(east_s, (SELECT arg_min(east_s, since) FROM hours)),
                epoch({in_zone("wall", intake.options.timezone)})) AS BIGINT) AS deleted
        FROM (SELECT *, {clock} AS wall FROM pbs_deleted) ASOF LEFT JOIN hours ON wall >= since"""


def _carry_ends_over(intake: Intake) -> list[int]:
    """Keeps the ends that have no job here, and returns the `_file` of each.

    Those that earlier loads kept join `pbs_ends`, without a `_file`.
    """
    # Of who deleted a job, only these two tell anything.
    loose = intake.db.execute("""
        SELECT _file, concat_ws(' ', id, deleted, is_rerun,
            if(ended_by IN ('root', 'Scheduler'), ended_by, 'user'))
        FROM pbs_ends it
        ANTI JOIN (SELECT id FROM pbs_ended WHERE kind = 'E' UNION ALL
            SELECT id FROM pbs_open WHERE kind = 'PENDING') job ON job.id = it.id AND NOT is_rerun
        ANTI JOIN pbs_begun run ON run.id = it.id AND is_rerun
            AND (run._file, run._line) < (it._file, it._line)
        WHERE deleted IS NOT NULL AND regexp_full_match(it.id, '[0-9][!-~]{0,255}')
        ORDER BY deleted""").fetchall()
    # Two clusters' servers may have one name, and so the same ids.
    marks, own = intake.marks_at_start, f"{_ENDS_MARK} {intake.options.cluster or ''}".strip()
    every = [name for name in marks if name.startswith(_ENDS_MARK)]
    names = (own, _ENDS_MARK) if intake.options.cluster else every
    if kept := [end for name in names for end in marks.get(name, [])]:
        intake.db.execute(
            """INSERT INTO pbs_ends BY NAME SELECT it[1] AS id, it[-3] AS deleted,
                it[-2] AS is_rerun, it[-1] AS ended_by
            FROM (SELECT string_split(unnest(?), ' ') AS it)""",
            [kept],
        )
    if loose:
        ends = dict.fromkeys([*(end for _, end in loose), *marks.get(own, [])])
        intake.new_marks[own] = list(ends)[:_MOST_ENDS_KEPT]
    return [place for place, _ in loose]


def _jobs(intake: Intake) -> str:
    ended = """(
        SELECT job.*, CASE WHEN kind = 'E' THEN ended_by END AS ended_by
        FROM pbs_ended job LEFT JOIN (SELECT id, max(deleted) AS deleted,
            arg_max(ended_by, deleted) AS ended_by FROM pbs_ends WHERE NOT is_rerun GROUP BY id) it
            ON job.id = it.id AND deleted BETWEEN submitted AND ended + 1)"""
    # A job that is deleted while it waits gets no E record.
    left = """(
        SELECT job.* REPLACE (if(deleted IS NULL, kind, if(is_rerun, 'R', 'E')) AS kind,
            deleted AS ended), ended_by
        FROM pbs_open job LEFT JOIN pbs_ends it ON job.id = it.id
            AND is_rerun = (kind = 'RUNNING') AND deleted >= if(is_rerun, started + 1, submitted)
        QUALIFY row_number() OVER (PARTITION BY job.id ORDER BY deleted) = 1)"""
    # Each empty R ends the run that began last before it.
    rerun = f"""(
        FROM (SELECT job.* REPLACE ('R' AS kind, greatest(deleted, started) AS ended)
              FROM ({_parsed("pbs_begun")}) job JOIN pbs_ends it ON job.id = it.id AND is_rerun
                  AND it._file IS NOT NULL AND (job._file, job._line) < (it._file, it._line)
              QUALIFY row_number() OVER (PARTITION BY it._file, it._line ORDER BY started DESC) = 1)
        ANTI JOIN pbs_ended USING (id, started)
        QUALIFY row_number() OVER (PARTITION BY id, started ORDER BY ended) = 1)"""
    every = " UNION ALL BY NAME ".join(f"FROM {it}" for it in (ended, left, rerun))
    rows = jobs.jobs(f"(SELECT * EXCLUDE (_time) FROM ({every}))", "NULL")
    parts = (rows, _ends_of_stored(intake), "FROM pbs_bad")
    return " UNION ALL BY NAME ".join(f"({it})" for it in parts)


def _ends_of_stored(intake: Intake) -> str:
    """Returns a query for what this load's D and empty R records tell of an earlier load's jobs."""
    killed = endings.ended_state(
        "NULL", "started_at", "elapsed_s >= time_limit_s", ended_by="ended_by"
    )
    # A job that has ended was stored without its D. What is observed after its end corrects that.
    return f"""
        SELECT _file, _line, {jobs.cluster("id")} AS cluster, job_id, job_id_raw, submitted_at,
            started_at, if(is_rerun, 'REQUEUED', {killed}) AS state,
            coalesce(ended_at, to_timestamp(deleted)) AS ended_at, exit_code, exit_signal,
            CASE WHEN NOT is_rerun AND {killed} = 'CANCELLED' THEN ended_by = 'root' END
                AS cancelled_by_root,
            stored.ended_at + INTERVAL 61 SECOND AS observed_at
        FROM (SELECT *, epoch(started_at) AS started FROM {intake.known("jobs")}
              WHERE coalesce(cluster = {literal(intake.options.cluster)}, TRUE)) stored
        JOIN pbs_ends it ON split_part(job_id, '[', 1) = {jobs.job_id("id")} AND _file IS NOT NULL
        WHERE epoch(submitted_at) <= deleted AND CASE
            WHEN is_rerun THEN state = 'RUNNING' AND started < deleted
                AND (id, started) NOT IN (SELECT (id, started) FROM pbs_ended)
            WHEN id IN (SELECT id FROM pbs_ended) THEN FALSE
            WHEN state IN ('FAILED', 'CANCELLED') THEN deleted BETWEEN started AND epoch(ended_at)
                AND state <> {killed}
            ELSE state = 'PENDING' AND id NOT IN (SELECT id FROM pbs_open) END
        QUALIFY row_number() OVER (PARTITION BY id, job_id, started_at ORDER BY deleted) = 1"""


SOURCE = Source("pbs", _detect, _read)
