"""Prints attempts as `sacct -P -D` does."""

from collections.abc import Callable

import numpy as np

from nodewise.domain.sacct_fields import Use, fields
from nodewise.simulator.arrays import Ints
from nodewise.simulator.attempts import NOT_AN_ARRAY, Attempts
from nodewise.simulator.clock import Period
from nodewise.simulator.hardware import CLUSTER_NAME, NODE_TYPES, RACK_SIZE, NodeType, host_list
from nodewise.simulator.kinds import Kinds
from nodewise.simulator.launches import Launches
from nodewise.simulator.text import (
    Text,
    cpu_time,
    duration,
    either,
    join,
    look_up,
    number,
    timestamp,
)
from nodewise.simulator.usage import Usage
from nodewise.simulator.users import Users
from nodewise.simulator.workload import State

_NOT_SIMULATED = ("Eligible", "TRESUsageOutTot")
COLUMNS = tuple(name for name in fields(Use.DUMPED) if name not in _NOT_SIMULATED)
HEADER = "|".join(COLUMNS) + "\n"

# Repeated by how common they are: an exception, bad usage, no such command, then signals.
FAILURE_CODES = ("1:0",) * 16 + ("2:0", "2:0", "127:0", "134:0", "137:0", "139:0", "0:11")
# A step that Slurm kills is CANCELLED, whatever becomes of its job.
_KILLED_STEP_CODES = {
    State.TIMEOUT: "0:15",
    State.CANCELLED: "0:15",
    State.PREEMPTED: "0:15",
    State.NODE_FAIL: "",
}
_STEP_STATES = ["CANCELLED" if state in _KILLED_STEP_CODES else state.name for state in State]
_STEP_CODES = [_KILLED_STEP_CODES.get(state, "") for state in State]
_SHELL_KIB = 11_512

Row = dict[str, Text]


class SacctPrinter:
    """Turns batches of attempts into text."""

    def __init__(
        self,
        period: Period,
        users: Users,
        kinds: Kinds,
        launches: Launches,
        time_limit: Ints,
        *,
        steps: bool,
    ) -> None:
        self._period = period
        self._kinds = kinds
        self._launches = launches
        self._nodes_seen = np.where(launches.over_ssh, 1, kinds.node_count)
        self._time_limit = time_limit
        self._steps = steps
        self._job_text, self._text = _describe(users, kinds)

    def lines(self, attempts: Attempts, usage: Usage, comments: Text, sitting: Ints) -> Text:
        """Return one string per attempt: its line, followed by the lines of its steps."""
        job = self._job_row(attempts, usage, comments, sitting)
        if not self._steps:
            return _line(job)
        kinds, kind = self._kinds, attempts.kind
        srun = (kinds.uses_srun & ~self._launches.over_ssh)[kind]
        interactive = kinds.interactive[kind]
        step = self._working_step(job, attempts, usage)
        # Under srun the batch step is only a shell; otherwise it does the work itself.
        shell = {
            "TotalCPU": "00:00:00",
            "MaxRSS": either(usage.measured, f"{_SHELL_KIB}K"),
            "TRESUsageInTot": either(
                usage.measured, f"cpu=00:00:00,energy=0,mem={_SHELL_KIB}K", "energy=0"
            ),
            "TRESUsageInMax": "",
            "ConsumedEnergyRaw": "0",
            "State": look_up(_STEP_STATES, attempts.state),
            "ExitCode": _step_codes(job, attempts),
        }
        batch = {
            **_named(step, ".batch", "batch"),
            **{column: either(srun, value, step[column]) for column, value in shell.items()},
            "NNodes": "1",
            "NTasks": "1",
            "NCPUS": number(kinds.cores[kind]),
            "NodeList": _host_lists(attempts.rack, attempts.node_mask & -attempts.node_mask),
            "AllocTRES": look_up(self._text["batch_allocation"], kind),
        }
        launched = _named(
            step, look_up(self._text["step_suffix"], kind), look_up(self._text["step_name"], kind)
        )
        return join(
            _line(job),
            either(attempts.started & ~interactive, _line(batch)),
            either(attempts.started & (srun | interactive), _line(launched)),
        )

    def _job_row(self, attempts: Attempts, usage: Usage, comments: Text, sitting: Ints) -> Row:
        kind, state, period = attempts.kind, attempts.state, self._period
        pending = state == State.PENDING
        # The retries of one sitting hit the same bug, so they share an exit code.
        failure_code = look_up(FAILURE_CODES, sitting % len(FAILURE_CODES))
        return {
            **{column: look_up(values, kind) for column, values in self._job_text.items()},
            "JobID": _job_ids(attempts),
            "JobIDRaw": number(attempts.raw_id),
            "Cluster": CLUSTER_NAME,
            "State": either(
                state == State.CANCELLED,
                look_up(self._text["cancelled"], kind),
                look_up([each.name for each in State], state),
            ),
            "ExitCode": either(
                state == State.FAILED,
                either(attempts.ran_out, "1:0", failure_code),
                either(state == State.OUT_OF_MEMORY, "0:125", "0:0"),
            ),
            "Submit": timestamp(period, attempts.submit),
            "Start": either(
                attempts.started,
                timestamp(period, attempts.start * attempts.started),
                either(pending, "Unknown", "None"),
            ),
            "End": either(
                pending | (state == State.RUNNING), "Unknown", timestamp(period, attempts.end)
            ),
            "Elapsed": duration(attempts.elapsed),
            "Timelimit": duration(self._time_limit[kind]),
            "NodeList": _host_lists(attempts.rack, attempts.node_mask),
            "AllocTRES": either(attempts.started, look_up(self._text["allocation"], kind)),
            "TotalCPU": cpu_time(self._all_seen(usage.cpu_ms, attempts, usage)),
            "ConsumedEnergyRaw": number(usage.joules),
            "AdminComment": comments,
        }

    def _working_step(self, job: Row, attempts: Attempts, usage: Usage) -> Row:
        """Return the row of the step that does the job's work."""
        kind = attempts.kind
        nodes, tasks = self._nodes_seen[kind], self._launches.tasks[kind]
        gpus = self._kinds.gpus[kind] * nodes
        gpu_usage = join(
            ",gres/gpumem=",
            number(usage.vram_mib * gpus),
            "M,gres/gpuutil=",
            number(np.ceil(usage.gpu_peak * gpus * 100).astype(np.int64)),
        )
        all_usage = join(
            "cpu=",
            duration(self._all_seen(usage.cpu_ms, attempts, usage) // 1000),
            ",energy=",
            job["ConsumedEnergyRaw"],
            either(gpus > 0, gpu_usage),
            ",mem=",
            number(self._all_seen(usage.mem_kib, attempts, usage)),
            "K",
        )
        task_mem = join(number(-(-usage.mem_kib // tasks)), "K")
        largest = join("cpu=", duration(usage.cpu_ms // tasks // 1000), ",mem=", task_mem)
        inherited = (
            "JobID", "JobIDRaw", "Cluster", "Account", "Start", "End", "Elapsed", "NNodes",
            "NCPUS", "NodeList", "TotalCPU", "ConsumedEnergyRaw",
        )  # fmt: skip
        return {
            **{column: job[column] for column in inherited},
            "State": either(
                attempts.ran_out, "OUT_OF_MEMORY", look_up(_STEP_STATES, attempts.state)
            ),
            "ExitCode": either(attempts.ran_out, "0:125", _step_codes(job, attempts)),
            "NTasks": number(tasks * nodes),
            "Submit": job["Start"],
            "AllocTRES": look_up(self._text["step_allocation"], kind),
            "MaxRSS": either(usage.measured, task_mem),
            "TRESUsageInTot": either(usage.measured, all_usage, "energy=0"),
            "TRESUsageInMax": either(usage.measured & (tasks * nodes > 1), largest),
        }

    def _all_seen(self, first_node: Ints, attempts: Attempts, usage: Usage) -> Ints:
        """Return an amount's total over the nodes that Slurm sees at work."""
        others = (self._nodes_seen[attempts.kind] - 1) * usage.others_use
        return np.asarray(first_node + (first_node * others).astype(np.int64))


def _step_codes(job: Row, attempts: Attempts) -> Text:
    killed = np.isin(attempts.state, list(_KILLED_STEP_CODES))
    return either(killed, look_up(_STEP_CODES, attempts.state), job["ExitCode"])


def _line(row: Row) -> Text:
    *cells, last = (row.get(column, "") for column in COLUMNS)
    return join(*cells, join(last, "\n"), separator="|")


def _named(step: Row, suffix: Text, name: Text) -> Row:
    ids = {column: join(step[column], suffix) for column in ("JobID", "JobIDRaw")}
    return {**step, **ids, "JobName": name}


def _job_ids(attempts: Attempts) -> Text:
    job_id, task = number(attempts.job_id), number(attempts.task)
    tail = join("[", number(attempts.first_task), "-", task, "]")
    tasks = either(attempts.first_task < attempts.task, tail, task)
    return either(attempts.task == NOT_AN_ARRAY, job_id, join(job_id, "_", tasks))


def _host_lists(rack: Ints, mask: Ints) -> Text:
    distinct, index = np.unique(rack * 2**RACK_SIZE + mask, return_inverse=True)
    return look_up([host_list(*divmod(key, 2**RACK_SIZE)) for key in distinct.tolist()], index)


def _describe(users: Users, kinds: Kinds) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return what all jobs of a kind share, as one string per kind: cells, then other text."""

    def each(describe: Callable[[int], object]) -> list[str]:
        return [str(describe(kind)) for kind in range(len(kinds.user))]

    def hardware(kind: int) -> NodeType:
        return NODE_TYPES[int(kinds.node_type[kind])]

    def tres(kind: int, nodes: int, *, typed: bool = True) -> str:
        gpus = kinds.gpus[kind] * nodes
        model = f"gres/gpu:{hardware(kind).gpu_model}={gpus}," if typed else ""
        gres = f"{model}gres/gpu={gpus}," if gpus else ""
        return (
            f"cpu={kinds.cores[kind] * nodes},{gres}mem={kinds.mem_gib[kind] * nodes}G,node={nodes}"
        )

    def billed(kind: int, *, typed: bool) -> str:
        nodes = int(kinds.node_count[kind])
        billing = (kinds.cores[kind] + 10 * kinds.gpus[kind]) * nodes
        return f"billing={billing},{tres(kind, nodes, typed=typed)}"

    def step_name(kind: int) -> str:
        if kinds.interactive[kind]:
            return kinds.name[kind].rpartition("/")[2]
        return "python" if kinds.gpus[kind] else kinds.name[kind]

    job = {
        "User": each(lambda k: users.name[kinds.user[k]]),
        "Account": each(lambda k: users.account[kinds.user[k]]),
        "Partition": each(lambda k: hardware(k).partition),
        "QOS": each(lambda k: "preempt" if kinds.preemptible[k] else "normal"),
        "NNodes": each(lambda k: kinds.node_count[k]),
        "NCPUS": each(lambda k: kinds.cores[k] * kinds.node_count[k]),
        "ReqMem": each(lambda k: f"{kinds.mem_gib[k] * kinds.node_count[k]}G"),
        "ReqTRES": each(lambda k: billed(k, typed=bool(kinds.names_gpu[k]))),
        "Constraints": each(
            lambda k: f"vram{hardware(k).vram_gib}" if kinds.constrained[k] else ""
        ),
        "JobName": kinds.name,
    }
    return job, {
        "cancelled": each(lambda k: f"CANCELLED by {users.uid[kinds.user[k]]}"),
        "allocation": each(lambda k: billed(k, typed=True)),
        "batch_allocation": each(lambda k: tres(k, 1)),
        "step_allocation": each(lambda k: tres(k, int(kinds.node_count[k]))),
        "step_suffix": each(lambda k: ".interactive" if kinds.name[k] == "interactive" else ".0"),
        "step_name": each(step_name),
    }
