"""Which jobs match? A list that is searched, filtered, sorted and paged in the engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from nodewise.analyses.caveats import no_jobs
from nodewise.analyses.prices import price_notes
from nodewise.domain import states
from nodewise.domain.arrange import parse_condition, parse_sort
from nodewise.domain.causes import CAUSE
from nodewise.domain.errors import ArgumentError, require_choice
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.sql import identifier, is_in, literal
from nodewise.domain.units import count, display, label_of, unit_of
from nodewise.marts.ledger import JOB_HOURS, with_ledger
from nodewise.marts.per_job import Divisible, divisible
from nodewise.marts.queueing import WAIT
from nodewise.query.facts import any_job
from nodewise.query.scope import Scope

TITLE = "Jobs"
_COLUMNS = f"""cluster, job_id, job_id_raw, family_id, job_name, user_name, account,
    partition_name, qos, state, outcome, exit_code, exit_signal, {CAUSE} AS cause,
    submitted_at, started_at, ended_at,
    {WAIT} AS wait_s, elapsed_s, time_limit_s, nodes, node_count, cpus, mem_bytes, gpus,
    coalesce(gpu_model, gpu_key) AS gpu_model, gpu_util, gpu_util_peak, cpu_used_s, mem_peak_bytes,
    gpu_mem_peak_bytes, gpu_hours, core_hours, cost, wasted_cost"""
_SEARCHED = ("job_id", "job_id_raw", "job_name", "user_name", "account", "partition_name")
_AMOUNTS = ("gpu_hours", "core_hours", "cost", "wasted_cost")
_MOST_TIMES_NAMED = 500
_TIME = "coalesce(submitted_at, started_at, ended_at)"
_NEWEST_FIRST = (
    f"{_TIME} DESC NULLS LAST, cluster, length(job_id) DESC, job_id DESC, job_id_raw DESC, "
    "started_at DESC NULLS LAST, state"
)


@dataclass(frozen=True)
class _Order:
    column: str | None = None
    ascending: bool = False

    @property
    def key(self) -> str:
        return identifier(self.column) if self.column else _TIME

    @property
    def first(self) -> str:
        return f"{self.key} {'ASC' if self.ascending else 'DESC'} NULLS LAST"

    @property
    def clause(self) -> str:
        return _NEWEST_FIRST if self.key == _TIME else f"{self.first}, {_NEWEST_FIRST}"


def jobs(
    scope: Scope,
    *,
    state: Sequence[str] = (),
    search: str | None = None,
    where: Sequence[str] = (),
    behind: str | None = None,
    sort: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> Result:
    """Returns one page of the selected attempts, newest first, and the totals of all that match."""
    if offset < 0 or (limit is not None and limit < 0):
        raise ArgumentError("The limit and the offset cannot be negative.")
    measure = divisible()[require_choice("figure", behind, divisible())] if behind else None
    listed = _listed(scope, measure)
    schema = scope.engine.table(f"SELECT * FROM {listed} j LIMIT 0").schema
    tests = [_in_states(state), _found(search), *(_test(scope, text, schema) for text in where)]
    matching = f"{listed} j WHERE {' AND '.join(tests)}"
    if measure and not (sort or measure.is_count):
        sort = "cost" if measure.weight else measure.name
    order = _order(sort, schema)
    if search or where or measure:
        totals, keys = _read_once(scope, matching, order, measure)
    else:
        totals, keys = JOB_HOURS.total(scope, ("jobs", *_AMOUNTS), _in_states(state)), matching
    if limit and totals["jobs"]:
        matching += f" AND {_within_first(scope, keys, order, min(offset + limit, totals['jobs']))}"
    page = f"LIMIT {min(limit or totals['jobs'], totals['jobs'])} OFFSET {min(offset, 2**53)}"
    columns = ", ".join(name for name in schema.names if name != "own_weight")
    page_rows = scope.engine.table(
        f"SELECT {columns} FROM {matching} ORDER BY {order.clause} {page}"
    )
    shown = [
        *(("job_id", "cluster") if len(scope.clusters) > 1 else ("job_id",)),
        *("user_name", "state", "submitted_at", "elapsed_s"),
        *filter(None, [order.column]),
        *("gpus" if totals["gpu_hours"] else "cpus", "cost", "wasted_cost", "job_name"),
        *(["cause"] if state and page_rows["cause"].null_count < len(page_rows) else []),
    ]
    table = Table(
        "Matching jobs" if sort else "Newest first",
        page_rows,
        shown=tuple(dict.fromkeys(shown)),
        total_rows=totals["jobs"],
    )
    if not totals["jobs"]:
        narrowed = state or search or where or behind
        summary = ["No jobs match the search."] if narrowed else no_jobs(scope, TITLE).summary
        return Result(TITLE, summary, totals, {"jobs": table})
    hours = [
        count(totals[key], noun)
        for key, noun in (("gpu_hours", "GPU-hour"), ("core_hours", "core-hour"))
        if totals[key]
    ]
    notes = price_notes(scope) if totals["cost"] else []
    if any(scope.window) or scope.selection.node or scope.selection.gpu_model:
        notes.append("Hours and cost count only the part of each job that the selection covers.")
    if offset:
        notes.append(f"The list skips the first {count(offset, 'row')}.")
    summary = [f"{count(totals['jobs'], 'job')}{' held ' * bool(hours)}{' and '.join(hours)}."]
    if measure:
        name, currency = measure.name, scope.settings.prices.currency
        amount = display(totals[name], unit_of(name), currency, scope.zone)
        summary.insert(0, f"{label_of(name)}: {amount}, from the jobs below.")
    return Result(
        TITLE,
        summary=summary,
        figures=totals,
        tables={"jobs": table},
        notes=notes,
        labels={"job_id": "Job", "job_name": "Name"},
    )


def _listed(scope: Scope, measure: Divisible | None) -> str:
    """Returns the selected attempts, or else those behind a measure with their part of it."""
    if measure is None:
        return f"(SELECT {_COLUMNS} FROM {with_ledger(scope, scope.jobs, metered=False)} j)"
    slices = scope.slices("cluster")
    # The ledger's working columns would clash with the measure's own.
    kept = scope.engine.table(f"SELECT * FROM {slices} j LIMIT 0").column_names
    priced = with_ledger(scope, slices, metered=False)
    jobs = f"(SELECT {', '.join(kept)}, wasted_cost FROM {priced} j)"
    own = f", own_value AS {measure.name}" * (measure.name not in _AMOUNTS)
    return f"(SELECT {_COLUMNS}{own}, own_weight FROM {measure.of(scope, jobs)} j)"


def _read_once(
    scope: Scope, matching: str, order: _Order, measure: Divisible | None
) -> tuple[Row, str]:
    """Returns the totals, and a narrow copy of the matching jobs to find a page in."""
    sums = {measure.name: measure.total} if measure else {}
    read = [*sums, *_AMOUNTS, *["own_weight"] * bool(measure), *filter(None, [order.column])]
    read += ["submitted_at", "started_at", "ended_at"]
    keys = scope.engine.keep(f"SELECT {', '.join(dict.fromkeys(read))} FROM {matching}")
    sums |= {"jobs": "count(*)", **{amount: f"sum({amount})" for amount in _AMOUNTS}}
    named = ", ".join(f"{sql} AS {name}" for name, sql in sums.items())
    return scope.engine.row(f"SELECT {named} FROM {keys} j"), f"{keys} j"


def _in_states(names: Sequence[str]) -> str:
    given = [name.strip().upper() for text in names for name in text.split(",")]
    wanted = [require_choice("state", states.CODES.get(n, n), states.STATES) for n in given]
    return is_in("state", wanted) if wanted else "TRUE"


def _found(search: str | None) -> str:
    """Returns a condition that each word of `search` is in a job's ids, names or nodes."""
    fields = [*_SEARCHED, "array_to_string(nodes, ' ')"]
    tests = [
        " OR ".join(f"instr(lower({field}), lower({literal(word)})) > 0" for field in fields)
        for word in (search or "").split()
    ]
    return " AND ".join(f"({test})" for test in tests) or "TRUE"


def _test(scope: Scope, condition: str, schema: pa.Schema) -> str:
    column, comparison, value = parse_condition(condition, schema, scope.zone)
    if value == "" and comparison == "=":
        return f"coalesce({identifier(column)}, '') = ''"
    return f"{identifier(column)} {comparison} {literal(value)}"


def _order(sort: str | None, schema: pa.Schema) -> _Order:
    if not sort:
        return _Order()
    sortable = [field.name for field in schema if not pa.types.is_nested(field.type)]
    return _Order(*parse_sort(sort, sortable))


def _within_first(scope: Scope, keys: str, order: _Order, rows: int) -> str:
    """Returns a condition that the first `rows` pass, as sorting a few columns is far cheaper.

    Where it tests `submitted_at`, the engine skips the files that hold none of them.
    """
    unsubmitted = " OR submitted_at IS NULL" * any_job(scope.engine, "unsubmitted")
    if rows <= _MOST_TIMES_NAMED:
        times = scope.engine.column(
            f"SELECT {_TIME} FROM {keys} ORDER BY {order.first}, 1 DESC NULLS LAST LIMIT {rows}"
        )
        return f"({is_in('submitted_at', sorted(set(times) - {None}))}{unsubmitted})"
    last = scope.engine.value(
        f"SELECT {order.key} FROM {keys} ORDER BY {order.first} LIMIT 1 OFFSET {rows - 1}"
    )
    if last is None:
        return "TRUE"
    if order.key == _TIME:
        return f"(submitted_at >= {literal(last)}{unsubmitted})"
    return f"{order.key} {'<=' if order.ascending else '>='} {literal(last)}"
