"""A job's or an array's story in sentences, and the notes that qualify it."""

import math
import re
import shlex

from nodewise.analyses.job.lookup import Found
from nodewise.analyses.runs.chains import Chain
from nodewise.analyses.runs.suspects import blame
from nodewise.analyses.schedulers import how_to_get
from nodewise.domain import states
from nodewise.domain.causes import MEANINGS
from nodewise.domain.job_corrections import SLURM_GPU_COUNTERS
from nodewise.domain.jobs import OUT_OF_MEMORY_SIGNAL
from nodewise.domain.result import Row, Table
from nodewise.domain.units import count, display, duration, money, percent
from nodewise.query.scope import Scope
from nodewise.sources.scheduler import Scheduler

_SLURM_ID = re.compile(r"\d+(?:_(?P<task>\d+))?", re.ASCII)
_TASKS_NAMED = 5
_BY_A_USER = "A user cancelled it: its owner, or an operator other than root."
_RUNAWAY = "It is long past its time limit, so {} has probably lost the record of its end.{}"


def opening(latest: Row, attempts: int) -> str:
    """Returns a sentence on the state of a job's latest attempt."""
    ran = latest["started_at"] and latest["elapsed_s"] is not None
    return "".join(
        [
            _whose(latest),
            f" {'ended as' if latest['state'] in states.FINISHED else 'is'} {latest['state']}",
            f" after {duration(latest['elapsed_s'])}" if ran else "",
            f", on attempt {attempts}." if attempts > 1 else ".",
        ]
    )


def held(figures: Row, currency: str) -> str:
    """Returns a sentence on a job's hours and cost."""
    on_gpus = figures["gpus"] or figures["gpu_hours"]
    key, noun = ("gpu_hours", "GPU-hour") if on_gpus else ("core_hours", "core-hour")
    if figures[key] is None or figures["cost"] is None:
        return "Its hours are unknown."
    return f"It held {count(figures[key], noun)}, costing {money(figures['cost'], currency)}."


def idle_gpus(scope: Scope, rows: str, *, is_array: bool) -> str:
    """Returns a sentence on GPUs that are idle now, or else on those that were hardly used."""
    limits = scope.settings.efficiency
    use = "coalesce(gpu_util, gpu_util_peak)"
    idle_s = f"coalesce(gpu_idle_s, CASE WHEN {use} = 0 THEN elapsed_s END)"
    least_s = max(limits.gpu_idle_now.min_idle_minutes * 60, 1)
    now = f"state = 'RUNNING' AND {idle_s} >= {least_s}"
    for test in (now, f"{use} < {limits.gpu_low_use.max_share} AND elapsed_s >= {least_s}"):
        found = scope.engine.row(f"""
            SELECT count(*) AS tasks, sum(gpus) AS gpus, min({idle_s}) AS idle_s,
                max({use}) AS most_use FROM {rows} j WHERE recency = 1 AND gpus > 0 AND {test}""")
        if not found["tasks"]:
            continue
        gpus = count(found["gpus"], "GPU")
        whose = f"the {gpus} of {count(found['tasks'], 'task')}" if is_array else f"its {gpus}"
        if test == now:
            return (
                f"Idle now: {whose}, for {duration(found['idle_s'])}. Cancel it if it has stalled."
            )
        if found["most_use"]:
            return f"Mostly idle: {whose}, at no more than {percent(found['most_use'])} use."
        return f"Never used: {whose}."
    return ""


def circumstances(scheduler: Scheduler, latest: Row) -> list[str]:
    """Returns what the state alone does not tell: a failed step, who cancelled, where to look."""
    state, sentences = latest["state"], []
    signal, code = latest["step_exit_signal"], latest["step_exit_code"]
    went_on = " The script went on, so its work may be undone." * (state == "COMPLETED")
    if restarts := latest["restarts"]:
        why = "ran out of memory" if signal == OUT_OF_MEMORY_SIGNAL else f"gave exit code {code}"
        last = f" One {why}." if signal or code else ""
        sentences.append(f"Its containers restarted {count(restarts, 'time')}.{last}")
    elif signal == OUT_OF_MEMORY_SIGNAL and state != "OUT_OF_MEMORY":
        sentences.append(f"One of its steps ran out of memory.{went_on}")
    elif state in ("COMPLETED", "FAILED") and (signal or code):
        how = f"signal {signal}" if signal else f"exit code {code}"
        sentences.append(f"One of its srun steps ended with {how}.{went_on}")
    if latest["is_runaway"]:
        sentences.append(_RUNAWAY.format(scheduler.name, scheduler.runaway_note))
    if state == "CANCELLED":
        by_root = latest["cancelled_by_root"]
        if by_root is not None:
            sentences.append("Root cancelled it." if by_root else _BY_A_USER)
        if latest["submitted_at"] and not latest["started_at"] and not latest["elapsed_s"]:
            also = ", as happens when a dependency cannot be met" * (by_root is not False)
            sentences.append(f"It never started{also}.")
    if latest["started_at"] and (latest["cause"] or sentences) and state != "CANCELLED":
        sentences.append(_output_file(scheduler, latest))
    return list(filter(None, sentences))


def of_its_run(chain: Chain) -> str:
    """Returns a sentence on the training run that a job is part of."""
    suspect = blame(chain).suspect
    broken = f", which {suspect.node} may be breaking" if suspect else ""
    return (
        f"It is part of a training run of {count(len(chain), 'attempt')}{broken}. See "
        f"`nodewise run {shlex.quote(chain[0].job_id)}`."
    )


def array_summary(figures: Row, noun: str, by_state: Table, failed_ids: list[str]) -> list[str]:
    """Returns sentences on an array's tasks, which name the first that failed or timed out."""
    each = ", ".join(f"{row['tasks']:,} {row['state']}" for row in by_state.rows)
    sentences = [f"{_whose(figures, noun)} has {count(figures['tasks'], 'task')}: {each}."]
    if failed_ids:
        more = figures["failed_tasks"] + figures["timed_out_tasks"] - _TASKS_NAMED
        named = ", ".join(failed_ids[:_TASKS_NAMED]) + f" and {more:,} more" * (more > 0)
        sentences.append(f"Failed or timed out: {named}.")
    if figures["cause"] not in (None, "unknown"):
        sentences.append(f"Commonest cause: {figures['cause']}. {MEANINGS[figures['cause']]}")
    return sentences


def rerun_line(scheduler: Scheduler, failed_ids: list[str]) -> str | None:
    """Returns the line that runs these tasks of an array again."""
    found = [_SLURM_ID.fullmatch(job_id) for job_id in failed_ids]
    tasks = sorted(int(each["task"]) for each in found if each and each["task"])
    if not tasks or len(tasks) < len(failed_ids):
        return None
    chosen = set(tasks)
    firsts = [task for task in tasks if task - 1 not in chosen]
    lasts = [task for task in tasks if task + 1 not in chosen]
    ranges = (f"{a}-{z}" if a < z else str(a) for a, z in zip(firsts, lasts, strict=True))
    return scheduler.rerun_tasks(list(ranges))


def notes(scope: Scope, found: Found, figures: Row) -> list[str]:
    """Returns what qualifies a job's figures."""
    said = []
    if found.others:
        others = "; ".join(
            f"{cluster}, {display(moment, 'plain', '', scope.zone)}"
            for cluster, moment in found.others[:5]
        )
        said.append(
            "This is the latest job with that id. It also names "
            f"{count(len(found.others), 'other')} ({others}): choose with --cluster, --since or "
            "--until."
        )
    if figures["tasks"] > 1:
        said.append(
            "Efficiencies are the tasks' means, weighted by run time, and peaks their highest."
        )
    if any(scope.window) or scope.selection.node or scope.selection.gpu_model:
        said.append("Attempts, hours and cost cover only the part of the job in the selection.")
    sources = {
        "cpu_efficiency": f"CPU use ({how_to_get(scope, 'cpu_use')})",
        "ram_efficiency": f"RAM use ({how_to_get(scope, 'ram_use')})",
        **(
            {"gpu_util": f"mean GPU use ({how_to_get(scope, 'gpu_use')})"}
            if figures["gpus"]
            else {}
        ),
    }
    if figures["ram_may_be_cache"]:
        sources["ram_efficiency"] = "RAM use (its peak may be mostly the cache of its files)"
    if (figures["reporting_nodes"] or math.inf) < (figures["node_count"] or 0):
        unseen = (
            f"Slurm saw work on {figures['reporting_nodes']} of its {figures['node_count']} nodes"
        )
        sources |= {"cpu_efficiency": "CPU use", "ram_efficiency": f"RAM use ({unseen})"}
    gaps = [source for key, source in sources.items() if figures[key] is None]
    if figures["started_at"] and gaps:
        said.append(f"Unmeasured: {', '.join(gaps)}.")
    if figures["slurm_gpu_scope"] and all(figures[peak] is None for peak in SLURM_GPU_COUNTERS):
        said.append(
            "Slurm's GPU counters are left out. Before 24.05.1 they cover only a node's last GPU."
            if figures["slurm_gpu_scope"] == "unclear"
            else "Slurm's GPU counters seem not to have worked then: check AutoDetect in gres.conf."
        )
    if figures["allocated_vram_inferred"] and figures["allocated_vram_efficiency"] is not None:
        said.append("Its GPU comes in several sizes; the smallest that fits is assumed.")
    return said


def _whose(job: Row, noun: str = "job") -> str:
    return f"{job['user_name']}'s {noun}" if job["user_name"] else f"The {noun}"


def _output_file(scheduler: Scheduler, latest: Row) -> str:
    has_none = latest["interactive"] or latest["cause"] in ("could not launch", "node failure")
    if has_none or latest["log_cause"]:
        return ""
    return scheduler.output_file(latest["job_id"]) or ""
