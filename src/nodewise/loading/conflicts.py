"""Keeps a load from counting stored jobs again, or from changing how they ended, unasked."""

from datetime import timedelta
from typing import Literal

from nodewise.domain import states
from nodewise.domain.errors import InputError
from nodewise.domain.jobs import JOBS, STATED_USER
from nodewise.domain.result import Row
from nodewise.domain.sql import is_in, literal, seconds
from nodewise.domain.tables import TIME
from nodewise.domain.units import count, duration
from nodewise.loading.staging import ORIGIN, Staging
from nodewise.store.attempts import is_of_jobs
from nodewise.store.contradictions import Contradiction
from nodewise.store.span import within_span
from nodewise.store.transaction import Transaction, is_among

# A sync is `prevail`: it replaces without stopping, but leaves corrections alone.
OnConflict = Literal["refuse", "replace", "other jobs", "prevail"]

_FURTHEST_ZONES = timedelta(hours=26)
_TIMES = ("submitted_at", "started_at", "ended_at")
# What `gpu_coverage` shows to have come from samples, which were matched to jobs by time.
_SAMPLED = [name for name in JOBS.types if name.startswith(("gpu_util", "gpu_mem_"))]
_SAMPLED += ["gpu_coverage", "gpu_idle_s", "gpu_energy_j"]


def settle_lookalikes(staging: Staging, change: Transaction, policy: OnConflict) -> list[str]:
    """Looks for known jobs under another cluster's name or time zone, and returns notes.

    If they are to be replaced, the stored ones take the new name and times, and so will merge.
    """
    engine, incoming = staging.engine, staging.incoming["jobs"]
    with_jobs = [tally for tally in staging.files.values() if tally.rows["jobs"]]
    if policy == "other jobs" or (change.is_empty("jobs") and len(with_jobs) < 2):
        return []
    stored = within_span(engine, change.rows("jobs"), incoming, "submitted_at", _FURTHEST_ZONES)
    if not (found := engine.rows(_lookalikes(stored, incoming))):
        return []
    in_the_load = [each for each in found if each["known_in"] >= 0]
    if policy == "refuse" or (in_the_load and policy == "replace"):
        raise InputError(_refusal(staging, (in_the_load or found)[0]))
    notes = []
    for each in (each for each in found if each["known_in"] < 0):
        moved = _move(change, incoming, each)
        notes.append(f"Replaced {count(moved, 'job')} that had been stored {_difference(each)}.")
    return notes


def settle_contradiction(staging: Staging, found: Contradiction, policy: OnConflict) -> str:
    """Returns a note on the finished jobs that a load overturns."""
    (was, now), (earlier, later) = found.values, map(staging.name_of, found.origins)
    jobs, within = count(found.jobs, "finished job"), found.origins[0] == found.origins[1]
    example = f"job {found.job_id} has {found.column} {was!r}"
    if policy in ("replace", "prevail"):
        return (
            f"Replaced what was known of {jobs}: job {found.job_id} has {found.column} {now!r}, "
            f"not {was!r}."
        )
    is_sacct = any(
        it.number == found.origins[1] and it.format == "sacct" for it in staging.files.values()
    )
    if within:
        fix = (
            "A line break in a job's name can make such a row, so dump the jobs with the README's "
            "command. Else delete"
            if is_sacct
            else "Delete"
        )
        raise InputError(
            f"{later} contradicts itself about {jobs}, so nothing was loaded: {example} in one "
            f"row and {now!r} in another. {fix} the wrong row or, if you have checked "
            "that the later one is right, add --replace."
        )
    clipped = " A dump made with sacct -T cuts runs short." * (
        is_sacct and found.column == "ended_at"
    )
    raise InputError(
        f"{later} contradicts {earlier} about {jobs}, so nothing was loaded: {example} in "
        f"{earlier} and {now!r} in {later}.{clipped} If {later} is right, add --replace. If "
        "these are another cluster's jobs, add --cluster NAME --other-jobs."
    )


def _lookalikes(stored: str, incoming: str) -> str:
    """Returns a query for each file and known cluster whose shared ids are mostly the same jobs.

    An id that recurs is no evidence, as a periodic job's runs look like each other. Nor is one
    that was submitted as its other run ended, which is when Slurm requeues it.
    """
    columns = f"cluster, job_id, {STATED_USER} AS user_name, state, {', '.join(_TIMES)}, elapsed_s"
    is_a_job = "state <> 'UNKNOWN' OR measured IS NULL"
    # In minutes, so that dropped seconds hide nothing.
    shifts = ", ".join(
        f"60 * (epoch_us(new.{it}) // 60000000 - epoch_us(old.{it}) // 60000000)" for it in _TIMES
    )
    requeues = ", ".join(
        f"abs({seconds(f'{later}.submitted_at')} - {seconds(f'{earlier}.ended_at')})"
        for earlier, later in (("old", "new"), ("new", "old"))
    )
    finished = is_in("old.state", states.FINISHED), is_in("new.state", states.FINISHED)
    return f"""
        WITH records AS NOT MATERIALIZED (
            SELECT {ORIGIN} AS origin, {columns} FROM {incoming} WHERE {is_a_job}
            UNION ALL SELECT -1, {columns} FROM {stored} WHERE {is_a_job}
        ), once AS MATERIALIZED (
            FROM records WHERE job_id IN (
                SELECT job_id FROM records GROUP BY job_id HAVING min(origin) < max(origin))
            QUALIFY count(*) OVER (PARTITION BY origin, cluster, job_id) = 1
        ), pairs AS (
            SELECT new.origin, new.cluster, old.origin AS known_in, old.cluster AS known_as,
                list_filter([{shifts}], lambda shift: shift IS NOT NULL) AS shifts,
                coalesce(shifts[1], 0) AS shift_s,
                abs(new.elapsed_s - old.elapsed_s) < 60 AND new.elapsed_s > 0 AS as_long,
                coalesce(new.user_name = old.user_name, TRUE) AND CASE
                    WHEN {" AND ".join(finished)} AND new.state <> old.state THEN FALSE
                    WHEN len(shifts) = 0 THEN as_long AND new.user_name = old.user_name
                    -- A clock change during the job moves its later times by another hour.
                    ELSE (len(shifts) > 1 OR as_long OR shift_s = 0)
                        AND list_bool_and(list_transform(shifts, lambda shift: shift = shift_s
                            OR (as_long AND abs(shift - shift_s) = 3600)) )
                        AND shift_s % 900 = 0 AND abs(shift_s) <> 86400
                        AND abs(shift_s) <= {_FURTHEST_ZONES.total_seconds()} END
                    AND (new.cluster <> old.cluster
                         OR list_bool_and(list_transform(shifts, lambda shift: shift <> 0)))
                    AS is_double
            FROM once new JOIN once old ON new.job_id = old.job_id AND old.origin < new.origin
            WHERE (new.cluster = old.cluster AND least({requeues}) < 60) IS NOT TRUE)
        SELECT origin, cluster, known_in, known_as, count_if(is_double) AS jobs,
            list_sort(list(DISTINCT shift_s) FILTER (is_double)) AS shifts_s
        FROM pairs GROUP BY ALL HAVING 2 * jobs > count(*) ORDER BY jobs DESC, origin, known_in"""


def _difference(found: Row) -> str:
    """Says how the known jobs differ from the new ones."""
    parts = [f"under cluster {found['known_as']}"] if found["known_as"] != found["cluster"] else []
    if shift_s := max(found["shifts_s"], key=abs):
        parts.append(f"{duration(abs(shift_s))} {'earlier' if shift_s > 0 else 'later'}")
    return " and ".join(parts)


def _refusal(staging: Staging, found: Row) -> str:
    name, known = staging.name_of(found["origin"]), staging.name_of(found["known_in"])
    options = [
        *(["--cluster"] if found["known_as"] != found["cluster"] else []),
        *(["--timezone"] if any(found["shifts_s"]) else []),
    ]
    option = " and ".join(options)
    ways = (
        f"If this load is right, add --replace; if not, correct its {option}."
        if found["known_in"] < 0
        else f"Load the files one at a time, each with its own {option}."
    )
    return (
        f"{name} would count {count(found['jobs'], 'job')} twice, so nothing was loaded: {known} "
        f"has them {_difference(found)}. {ways} If they really are other jobs, add --other-jobs."
    )


def _move(change: Transaction, incoming: str, found: Row) -> int:
    """Gives the stored doubles, recurring ones too, the new cluster's name and the new times."""
    engine, moved = change.engine, 0
    # By any one time, as the other record may lack the rest.
    minutes = f"""unnest([{", ".join(f"epoch_us({it}) // 60000000" for it in _TIMES)}]) AS minute,
        unnest([1, 2, 3]) AS place, coalesce({", ".join(_TIMES)}) IS NULL AS is_timeless"""
    for shift_s in map(int, found["shifts_s"]):
        doubles = engine.keep(f"""
            SELECT DISTINCT cluster, job_id, submitted_at, filename, file_row_number
            FROM (SELECT *, {minutes} FROM {change.every_row("jobs")}) old
            SEMI JOIN (SELECT job_id, {minutes} FROM {incoming}
                       WHERE {is_in("cluster", [found["cluster"]])}) new
                ON old.job_id = new.job_id AND old.place = new.place
                    AND old.minute + {shift_s // 60} IS NOT DISTINCT FROM new.minute
                    AND (old.minute IS NOT NULL OR old.is_timeless)
            WHERE {is_in("cluster", [found["known_as"]])}""")
        is_theirs = is_of_jobs(engine, doubles)
        values = {"cluster": literal(found["cluster"])}
        if shift_s:
            (change.delete if change.load else change.purge)("job_usage", is_theirs)
            times = (name for name, kind in JOBS.types.items() if kind == TIME)
            values |= {name: f"{name} + to_seconds({shift_s})" for name in times}
            values |= {it: f"CASE WHEN gpu_coverage IS NULL THEN {it} END" for it in _SAMPLED}
            values |= {"_progress": f"_progress + {shift_s}"}
        else:
            change.move("job_usage", is_theirs, values)
        moved += change.move("jobs", is_among(doubles), values)
    return moved
