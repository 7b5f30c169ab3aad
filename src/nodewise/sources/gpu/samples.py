"""A table of GPU samples, with a row for each GPU and time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

from nodewise.domain.errors import InputError
from nodewise.domain.sql import is_in, literal, lookup
from nodewise.domain.units import MIB, count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.gpu.columns import METRICS, VOCABULARY, is_nvidia_smi
from nodewise.sources.gpu.usage import add_samples
from nodewise.sources.gpu.usage.origins import FIRST_ROWS, origin_of
from nodewise.sources.gpu.usage.values import (
    SAMPLE_TYPES,
    impossible_reason,
    is_impossible,
    unless_blank,
)
from nodewise.sources.tables.quantities import NO_VALUE, UNITS
from nodewise.sources.tables.typed import TypedTable, typed_table
from nodewise.sources.times import time_problem, time_reader

# Names the node of a file whose rows name none, or returns None.
NodeOfFile = Callable[[InputFile], str | None]

_SUFFIXES = {
    "util": {"%": 0.01},
    "power": {"w": 1.0},
    "temp": {"c": 1.0, "\u00b0c": 1.0},
    **{metric: UNITS["size"] for metric in METRICS.values() if metric.startswith("mem")},
}
_SUFFIX = " ?[a-z%\u00b0]+$"
# nvidia-smi lists a node's GPUs within this time.
_SWEEP_MS = 400
_CELLS = "(SELECT *, unnest(cells, recursive := true) FROM _gpu_lines WHERE _problem IS NULL)"
_IMPOSSIBLE = is_impossible("metric", "value")


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if (layout := VOCABULARY.layout(file, options)) is None or is_nvidia_smi(layout.names):
        return False
    found = VOCABULARY.found_in(layout.names, options)
    return "sampled_at" in found and bool(found & METRICS.keys())


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    read_samples(files, intake, lambda file: intake.options.node)


def read_samples(files: Sequence[InputFile], intake: Intake, node_of: NodeOfFile) -> None:
    """Reads the files as one series, so that a job on several nodes is seen whole."""
    columns = ", ".join(f"{name} {kind}" for name, kind in SAMPLE_TYPES.items())
    intake.db.execute(f"CREATE OR REPLACE TEMP TABLE _gpu_samples ({columns})")
    origins: list[str] = []
    credited, before = files[0], 0
    for file in files:
        if VOCABULARY.layout(file, intake.options) is None:
            raise InputError(
                f"{file.name} has no header of GPU samples. Name its columns with --columns, such "
                "as timestamp,node,gpu,gpu_util."
            )
        with typed_table(file, intake, VOCABULARY) as typed:
            _read_table(typed, node_of)
        origins.append(_take_samples(intake, len(origins) + 1))
        ((held,),) = intake.db.execute("SELECT count(*) FROM _gpu_samples").fetchall()
        if before:
            intake.count(file, held - before)
        else:
            credited = file
        before = held
    if len(files) > 1:
        intake.note(
            credited, f"Its rows include those of {count(len(files) - 1, 'other file')} of samples."
        )
    add_samples(intake, credited, "_gpu_samples", origins=origins)
    intake.db.execute("DROP TABLE _gpu_samples")


def _read_table(typed: TypedTable, node_of: NodeOfFile) -> None:
    file, intake, cells = typed.file, typed.intake, typed.texts
    numbers = [column for column in cells if column in METRICS]
    if "sampled_at" not in cells or not numbers:
        raise InputError(
            f"{file.name} needs a time and a figure in each row. Add timestamp and utilization.gpu "
            "to nvidia-smi's --query-gpu, or name the columns with --map THEIRS=sampled_at and "
            "--map THEIRS=gpu_util."
        )
    node = cells.get("node") or literal(node_of(file))
    if node == "NULL" and "job_id" not in cells:
        raise InputError(
            f"{file.name} names neither a node nor a job. Pass --node, or name that column with "
            "--map THEIRS=node or --map THEIRS=job_id."
        )
    values = ", ".join(
        f"{{'metric': '{METRICS[it]}', 'text': {cells[it]}, 'value': {_value(typed, it)}}}"
        for it in numbers
    )
    _make_rows(typed, node, f"[{values}]")
    intake.reject(
        file,
        f"""SELECT _line, _problem FROM _gpu_lines WHERE _problem IS NOT NULL
        UNION ALL SELECT _line, min(CASE WHEN isnan(value)
            THEN '''' || left(text, 60) || ''' is not a number, so that value is left out'
            ELSE {impossible_reason("metric", "left(text, 60)")} END)
        FROM {_CELLS} WHERE {_IMPOSSIBLE} GROUP BY _line""",
    )


def _take_samples(intake: Intake, number: int) -> str:
    """Moves `_gpu_lines` into `_gpu_samples` as those of file `number`, and returns its origin."""
    first = intake.db.execute(f"""
        SELECT at_ms, node, gpu, job, CAST(stamp AS VARCHAR), [cell.text FOR cell IN cells]
        FROM _gpu_lines WHERE _problem IS NULL ORDER BY _line LIMIT {FIRST_ROWS}""").fetchall()
    intake.db.execute(f"""INSERT INTO _gpu_samples SELECT {", ".join(SAMPLE_TYPES)} FROM (
        SELECT * REPLACE (CASE WHEN NOT {_IMPOSSIBLE} THEN value END AS value), {number} AS origin
        FROM {_CELLS})""")
    intake.db.execute("DROP TABLE _gpu_lines")
    return origin_of([row[1:] for row in first], first[0][0] if first else 0)


def _make_rows(typed: TypedTable, node: str, values: str) -> None:
    """Makes `_gpu_lines`: each row with its labels, its time, and a list of its values."""
    intake, cells = typed.intake, typed.texts
    # nvidia-smi's own spelling is rewritten first, because ISO times are read far faster.
    dated = rf"""(SELECT *, regexp_replace({cells["sampled_at"]}, '^(\d{{4}})/(\d\d)/(\d\d) ',
        '\1-\2-\3 ') AS stamp FROM {typed.rows})"""
    times = time_reader(intake, typed.file, dated, ["stamp"])
    if typed.meanings["sampled_at"].unit == "utc":
        times = replace(times, zone=ZoneInfo("UTC"))

    def label(name: str) -> str:
        cell = f"CAST({cells.get(name, 'NULL')} AS VARCHAR)"
        whole = rf"regexp_replace({cell}, '^(\d+)\.0$', '\1')"
        return f"CASE WHEN NOT {_is_absent(cell)} THEN {whole} END" if name in cells else cell

    timed = _with_time(
        f"""SELECT _line, stamp, {label("cluster")} AS cluster, CAST({node} AS VARCHAR) AS node,
        {label("gpu" if "gpu" in cells else "gpu_uuid")} AS given_gpu, {label("job_id")} AS job,
        {label("gpu_model")} AS model, {label("mig_instance")} AS mig_instance,
        {label("mig_profile")} AS mig_profile, {label("gpu_uuid")} AS uuid, {values} AS cells,
        {times.parse("stamp", earlier=True)} AS early, {times.parse("stamp")} AS late
        FROM {dated}"""
    )
    if "gpu" in cells or "gpu_uuid" in cells:
        gpu = r"regexp_replace(given_gpu, '(?i)^(?:gpu|nvidia|cuda)[ :_]?(\d+)$', '\1')"
    else:
        place = "node, CASE WHEN node IS NULL THEN job END"
        timed = f"""SELECT *, sum(new_sweep) OVER (PARTITION BY {place} ORDER BY _line) AS sweep
            FROM (SELECT *, CAST(coalesce(abs(at_ms - lag(at_ms) OVER (PARTITION BY {place}
                ORDER BY _line)) > {_SWEEP_MS}, TRUE) AS INTEGER) AS new_sweep FROM ({timed}))"""
        gpu = f"CAST(row_number() OVER (PARTITION BY {place}, sweep ORDER BY _line) - 1 AS VARCHAR)"
    intake.db.execute(f"""CREATE OR REPLACE TEMP TABLE _gpu_lines AS
        SELECT *, CASE WHEN node IS NULL THEN job || '/' ELSE '' END || {gpu} AS gpu,
            CASE WHEN at_ms IS NULL
                THEN coalesce({time_problem("the time", "stamp", "at_ms")}, 'it has no time')
            WHEN at_ms NOT BETWEEN 0 AND 4102444800000 THEN 'its time is not between 1970 and 2100'
            WHEN node IS NULL AND job IS NULL THEN 'it names no node'
            WHEN gpu IS NULL THEN 'it names no GPU' END AS _problem
        FROM ({timed})""")


def _with_time(rows: str) -> str:
    """When clocks go back, a time is the second of its two once the log has stepped backwards."""
    night = "PARTITION BY node, given_gpu, job, epoch_ms(early) // 86400000 ORDER BY _line"
    return f"""
        WITH lines AS MATERIALIZED ({rows}), repeated AS (
            SELECT _line, bool_or(back) OVER ({night}) AS is_second
            FROM (SELECT *, lag(early) OVER ({night}) > early + INTERVAL 2 SECOND AS back
                FROM lines WHERE early <> late))
        SELECT * EXCLUDE (early, late, is_second),
            epoch_ms(CASE WHEN is_second THEN late ELSE early END) AS at_ms
        FROM lines LEFT JOIN repeated USING (_line)"""


def _is_absent(cell: str) -> str:
    """nvidia-smi writes what it cannot read in brackets: `[N/A]`, `[GPU is lost]`."""
    return f"(starts_with({cell}, '[') OR {is_in(f'lower({cell})', [*sorted(NO_VALUE), 'err!'])})"


def _value(typed: TypedTable, column: str) -> str:
    """Returns SQL for a cell in base units: null if it is blank, and NaN if it is no number."""
    cell, metric, unit = typed.texts[column], METRICS[column], typed.meanings[column].unit
    mark = typed.decimal_mark
    digits = f"regexp_replace(regexp_replace(lower({cell}), '{_SUFFIX}', ''), '[ \u00a0]', '', 'g')"
    thousands = "," if mark == "." else "."
    bare = f"TRY_CAST(replace(replace({digits}, '{thousands}', ''), ',', '.') AS DOUBLE)"
    suffix = f"trim(regexp_extract(lower({cell}), '{_SUFFIX}'))"
    scale = 1.0
    if metric == "util" and unit in (None, "share"):
        plain = f"(SELECT {bare} AS v FROM {typed.rows} WHERE NOT contains({cell}, '%'))"
        scale = _share_scale(typed, column, plain)
    elif metric == "util":
        scale = UNITS["share"].get(unit or "", 1.0)
    elif metric.startswith("mem"):
        scale = UNITS["size"].get(unit or "", MIB)
        if unit is None and typed.survey(f"bool_or({suffix} = '')"):
            name = typed.names[column]
            typed.intake.note(typed.file, f"{name} names no unit, and was read as MiB.")
    factor = lookup(suffix, {"": float(scale), **_SUFFIXES.get(metric, {})})
    flag = f"CASE lower({cell}) WHEN 'yes' THEN 1 WHEN 'no' THEN 0 END"
    # Most cells are plain numbers, which need none of the dearer tests.
    simple = f"TRY_CAST({cell} AS DOUBLE)" if mark == "." else "CAST(NULL AS DOUBLE)"
    return f"""CASE WHEN {simple} IS NOT NULL THEN {unless_blank(simple)} * {literal(float(scale))}
        WHEN {cell} IS NULL OR {_is_absent(cell)} THEN NULL
        WHEN {bare} IS NULL OR {factor} IS NULL
            THEN coalesce({flag if metric == "remap_failure" else "NULL"}, 'nan'::DOUBLE)
        ELSE {unless_blank(bare)} * {factor} END"""


def _share_scale(typed: TypedTable, column: str, values: str) -> float:
    """Tells shares from percentages by the values, where the column's name does not."""
    intake, name, found = typed.intake, typed.names[column], typed.meanings[column]
    ((above, between),) = intake.db.execute(f"""SELECT count(*) FILTER (v > 1 AND v <= 100),
        count(*) FILTER (v > 0 AND v < 1) FROM {values}""").fetchall()
    # Our own name means a share, so there a few high values are bad rows.
    is_percent = above > between if found.unit else above > 0 or between == 0
    if not found.unit or is_percent:
        reading = "percentages" if is_percent else "shares of 1"
        intake.note(typed.file, f"{name} was read as {reading}, judging by its values.")
    return 0.01 if is_percent else 1.0


SOURCE = Source("gpu-samples", _detect, _read)
