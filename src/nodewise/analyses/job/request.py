"""What a job should request next time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nodewise.analyses.advice.changes import changed, raised, request_in
from nodewise.analyses.advice.current import current, site_of
from nodewise.analyses.advice.history import AMOUNTS, MEASURED, RAN_OUT, WHOLE_RUN, most_used
from nodewise.analyses.advice.rules import TIME_STEP_S
from nodewise.analyses.requests.offer import Offer, offer_of
from nodewise.domain.result import Row
from nodewise.domain.units import GIB
from nodewise.query.scope import Scope

_SINGLE_RUN_MARGIN = 2
# A kill only suggests a lack of memory, and a peak far below the request speaks against it.
_LACKED_MEMORY = f"(hit_mem AND ({RAN_OUT} OR coalesce(used_mem >= asked_mem / 4, TRUE)))"


@dataclass(frozen=True)
class Advice:
    """Advice for a job's next run.

    Attributes:
        basis: What the lines rest on, or why there are none.
        lines: The lines for its script.
        obstacle: What the cluster does not allow, and what to do instead.
    """

    basis: str
    lines: Sequence[str] = ()
    obstacle: str = ""


class NextRun:
    """The changes to one job's request, none of which goes below what its kind has used."""

    def __init__(self, scope: Scope, attempts: str) -> None:
        self._scope = scope
        self._attempts = f"(SELECT *, {AMOUNTS} FROM {attempts} j)"
        self._latest = scope.engine.row(f"""SELECT * FROM {self._attempts} j
            ORDER BY started_at DESC NULLS LAST, submitted_at DESC, job_id DESC LIMIT 1""")
        self._request = request_in(self._latest)

    @property
    def _offer(self) -> Offer:
        return offer_of(self._scope, self._latest["cluster"])

    @cached_property
    def _most(self) -> Row:
        return most_used(site_of(self._scope), self._attempts)

    def advice(self) -> Advice:
        """Returns more after a kill, else the advice for its kind, else a first guess."""
        latest, engine = self._latest, self._scope.engine
        stopped = engine.row(f"""
            SELECT max(CASE WHEN hit_time THEN coalesce(time_limit_s, elapsed_s) END) AS time,
                max(CASE WHEN {_LACKED_MEMORY} THEN coalesce(asked_mem, used_mem) END) AS mem,
                count(CASE WHEN hit_time OR {_LACKED_MEMORY} THEN 1 END) AS stops
            FROM {self._attempts} j""")
        if stopped["stops"]:
            return self._more({key: stopped[key] for key in ("mem", "time") if stopped[key]})
        if latest["interactive"]:
            return Advice("An interactive session gets no advice.")
        has_failed_step = latest["step_exit_code"] or latest["step_exit_signal"]
        if latest["state"] == "COMPLETED" and has_failed_step:
            return _none("a step failed, so its use may not be its need")
        if not any(latest[key] for key in ("time_limit_s", "mem_bytes", "cpu_used_s")):
            return _none("that needs its time limit, memory or CPU use")
        found = current(self._scope, self._attempts)
        kinds = engine.rows(f"SELECT * FROM {found.kinds} k ORDER BY runs DESC, kind_id LIMIT 1")
        if not kinds:
            return self.first_guess()
        change = found.change(kinds[0])
        if not change.lines:
            return _none(found.reason(kinds[0], change), change.obstacle)
        basis = "The lines rest on every run of this kind of job, not on this one alone."
        return Advice(basis, change.lines, change.obstacle)

    def _more(self, limits: dict[str, float]) -> Advice:
        if not limits:
            return _none("that needs its time limit or memory")
        change = raised(self._offer, self._request, limits, self._most)
        basis = (
            "Its need is unknown, as it was stopped. The lines are half as much again, or more if "
            "another run needed it, as far as the cluster allows."
        )
        return Advice(basis if change.lines else "", change.lines, change.obstacle)

    def first_guess(self, only: Collection[str] | None = None) -> Advice:
        """For a job that has seldom run, suggests twice the most that its kind has used."""
        if self._most["stops"]:
            return _none("another run of this job ran into a limit")
        tests = (f"bool_or({WHOLE_RUN} AND {t}) AS has_{key}" for key, t in MEASURED.items())
        known = self._scope.engine.row(f"SELECT {', '.join(tests)} FROM {self._attempts} j")

        def twice(use: str, step: int) -> int:
            return int(
                step * (math.floor(_SINGLE_RUN_MARGIN * self._most[f"most_{use}"] / step) + 1)
            )

        wanted: dict[str, dict[str, Any]] = {}
        for key, field, step in (
            ("mem", "mem_per_node_bytes", GIB),
            ("time", "time_limit_s", TIME_STEP_S),
        ):
            if known[f"has_{key}"] and twice(key, step) < (self._latest[f"asked_{key}"] or 0):
                wanted[key] = {field: twice(key, step)}
        if known["has_cores"]:
            wanted |= self._fewer_cores(twice("task_cores", 1))
        change = changed(self._offer, self._request, wanted, self._most, only)
        if not change.lines:
            return _none("this kind of job has completed too few runs", change.obstacle)
        return Advice(
            "This job has run too seldom for tested advice. The lines are a first guess, at twice "
            "what it has used, and hold only for the same input.",
            change.lines,
        )

    def as_serial(self) -> Sequence[str]:
        """Returns the lines for no more cores than its kind has kept busy."""
        if not (self._latest["knows_cores"] and self._most["most_tasks"] == 1):
            return ()
        wanted = self._fewer_cores(math.ceil(self._most["most_task_cores"]))
        return changed(self._offer, self._request, wanted, self._most).lines

    def on_fewer_nodes(self, nodes: int) -> Sequence[str]:
        """Returns the lines for the same cores, GPUs and RAM on fewer nodes."""
        latest, before = self._latest, self._request
        tasks = int(latest["used_tasks"] or 0)
        # Unless srun spread it, its launcher may name its nodes.
        if tasks < latest["hosts"] or not before.cpus:
            return ()
        joined = math.ceil(latest["hosts"] / nodes)
        mem = joined * max(latest["asked_mem"] or 0, self._most["most_mem"] or 0)
        before = replace(before, tasks=tasks, cpus_per_task=math.ceil(before.cpus / tasks))
        wanted = {
            "nodes": nodes,
            "tasks_per_node": math.ceil(tasks / nodes),
            "gpus_per_job": None,
            "gpus_per_node": math.ceil(before.gpus / nodes) or None,
            "gres_type": latest["gpu_model_requested"],
            "mem_per_node_bytes": mem or None,
        }
        return changed(self._offer, before, {"nodes": wanted}, self._most).lines

    def _fewer_cores(self, each: int) -> dict[str, dict[str, Any]]:
        latest, tasks = self._latest, int(self._most["most_tasks"])
        # Slurm counts a script as one task, though it may start one for each of its GPUs itself.
        is_told = latest["hosts"] == 1 and tasks >= (latest["gpus"] or 0)
        is_cut = tasks * each < (latest["asked_cores"] or 0)
        return {"cores": {"tasks": tasks, "cpus_per_task": each}} if is_told and is_cut else {}


def _none(why: str, obstacle: str = "") -> Advice:
    return Advice(f"No advice on its request: {why}.", (), obstacle)
