"""Seeded kinds of job for the test cluster's nodes, as sacct prints them, with their true use."""

import random
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from nodewise.domain.units import size_bytes, time_s
from support.sacct import GIB, jobstats, parsable

# Each node's GPUs and their model. All have 16 cores and 125 GiB.
NODES = {"gpu01": (4, "a100"), "gpu02": (4, "a100"), "gpu03": (2, "v100"), "cpu01": (0, None)}
ACCOUNTS = {"alice": "ml", "bob": "physics"}
_START = datetime(2025, 3, 1, tzinfo=UTC)


@dataclass
class Kind:
    """A script, and the most that any of its runs needed. Amounts are per node or per task."""

    name: str
    user: str
    partition: str
    qos: str
    nodes: list[str]
    launch: str
    tasks: int
    cores: int
    gpus: int
    mem_gib: int
    hours: int
    need: dict = field(default_factory=lambda: dict.fromkeys(("mem", "time", "cores", "vram"), 0))
    asked_about: str = ""

    @property
    def options(self):
        model = NODES[self.nodes[0]][1]
        gpus = {"gres": f"gpu:{model}:{self.gpus}", "constraint": model} if self.gpus else {}
        return {
            "partition": self.partition, "qos": self.qos, "nodes": len(self.nodes),
            "ntasks": self.tasks * len(self.nodes), "cpus-per-task": self.cores,
            "mem": f"{self.mem_gib}G", "time": 60 * self.hours, **gpus,
        }  # fmt: skip


def draw_kinds(seed, count, partitions=("gpu",), qos=("normal",)):
    draw = random.Random(seed).choice
    kinds = []
    for number in range(count):
        nodes = draw([["gpu01"], ["gpu01"], ["gpu03"], ["gpu01", "gpu02"], ["cpu01"]])
        launch = draw(["srun", "srun", "ssh" if nodes[1:] else "script"])
        tasks = draw([1, 2, 4]) if launch == "srun" else 1
        kinds.append(
            Kind(
                f"k{seed}-{number}", draw(list(ACCOUNTS)),
                "cpu" if nodes == ["cpu01"] else draw(partitions), draw(qos), nodes, launch, tasks,
                cores=draw([4, 8, 16]) // tasks, gpus=min(NODES[nodes[0]][0], draw([1, 1, 2])),
                mem_gib=draw([16, 48, 60, 90, 125]), hours=draw([1, 3, 4, 7, 20, 40, 48]),
            )
        )  # fmt: skip
    return kinds


def write_runs(path, kinds, seed, leave_out=()):
    """Writes runs of the kinds, with rare peaks and kills, and notes what they needed."""
    rng, records = random.Random(seed), []
    for kind in kinds:
        usual, runs = rng.uniform(0.02, 0.3), rng.choice([1, 2, 14, 14, 25])
        stop = rng.choice([None, None, None, "TIMEOUT", "OUT_OF_MEMORY", "FAILED", "COMPLETED"])
        stopped = rng.choice([{0}, {runs - 1}, {runs - 1, runs - 2}]) if stop else set()
        has_summary = kind.gpus and rng.random() < 0.5
        for run in range(runs):
            job_id = str(len(records) + 1)
            if run in stopped or not run:
                kind.asked_about = job_id
            share = usual * (3 if run == 0 and rng.random() < 0.4 else rng.uniform(0.9, 1))
            ending = stop if run in stopped else None
            start = _START + timedelta(days=3 * run)
            records += _run(rng, kind, job_id, start, share, ending, has_summary)
    columns = dict.fromkeys(name for record in records for name in record if name not in leave_out)
    path.write_text(parsable(records, list(columns)))
    return path


def _run(rng, kind, job_id, start, share, ending, has_summary):
    nodes, ran_out = len(kind.nodes), ending not in (None, "TIMEOUT")
    seconds = kind.hours * 3600 if ending == "TIMEOUT" else int(share * kind.hours * 3600)
    # One task is the largest, by far or by little.
    parts = [1, *(rng.choice([0.1, 0.9]) for _ in range(kind.tasks * nodes - 1))]
    node_mem = kind.mem_gib * GIB * share
    task_mem = [int(node_mem * part / sum(parts[: kind.tasks])) for part in parts]
    task_cpu = [int(seconds * kind.cores * share * part) for part in parts]
    mem = [sum(task_mem[n * kind.tasks :][: kind.tasks]) for n in range(nodes)]
    vram = [int(40 * GIB * share * part) for part in (1, 0.1)[: kind.gpus]]
    # What a node that reports nothing needs, or one that ran out, may be all that it had.
    is_unseen = ran_out or (kind.launch == "ssh" and not has_summary)
    need = {
        "mem": kind.mem_gib * GIB if is_unseen else max(mem),
        "time": seconds,
        "cores": max(task_cpu) / seconds,
        "vram": max(vram, default=0),
    }
    kind.need = {key: max(amount, need[key]) for key, amount in kind.need.items()}

    def held(nodes):
        model = f",gres/gpu:{NODES[kind.nodes[0]][1]}={kind.gpus * nodes}" if kind.gpus else ""
        cores = kind.cores * kind.tasks * nodes
        return f"cpu={cores},mem={kind.mem_gib * nodes}G,node={nodes}{model}"

    def step(name, nodes, mem, cpu, is_killed):
        return {
            **shared, "JobID": f"{job_id}.{name}", "AllocTRES": held(nodes),
            "State": "OUT_OF_MEMORY" if is_killed else "COMPLETED", "NTasks": len(mem),
            "ExitCode": "0:125" if is_killed else "0:0", "MaxRSS": max(mem),
            "TotalCPU": _clock(sum(cpu)),
            "TRESUsageInTot": f"cpu={_clock(sum(cpu))},mem={sum(mem)}",
            "TRESUsageInMax": f"cpu={_clock(max(cpu))},mem={max(mem)}",
        }  # fmt: skip

    at = f"{start:%FT%T}"
    shared = {"Cluster": "testcl", "Submit": at, "Start": at, "Elapsed": _clock(seconds)}
    shared["End"] = f"{start + timedelta(seconds=seconds):%FT%T}"
    summary = {
        name: {
            "used_memory": used, "total_time": sum(task_cpu) / nodes,
            "gpu_used_memory": dict(enumerate(vram)),
            "gpu_utilization": dict.fromkeys(range(kind.gpus), 10),
        }
        for name, used in zip(kind.nodes, mem, strict=True)
    }  # fmt: skip
    job = {
        "JobID": job_id, **shared, "User": kind.user, "Account": ACCOUNTS[kind.user],
        "JobName": kind.name, "Partition": kind.partition, "QOS": kind.qos,
        "State": ending or "COMPLETED", "ExitCode": "1:0" if ending == "FAILED" else "0:0",
        "Timelimit": _clock(kind.hours * 3600), "NodeList": ",".join(kind.nodes),
        "AllocTRES": held(nodes), "Constraints": kind.options.get("constraint", ""),
        "AdminComment": jobstats({"nodes": summary}) if has_summary else "",
    }  # fmt: skip
    if kind.launch != "srun":
        return [job, step("batch", 1, task_mem[:1], task_cpu[:1], ran_out)]
    shell = step("batch", 1, [2**22], [0], is_killed=False)
    return [job, shell, step("0", nodes, task_mem, task_cpu, ran_out)]


def _clock(seconds):
    return f"{seconds // 86400}-{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def advised(workspace, kinds):
    """Yields each kind with the options that `advice` and `job` print for it, by their names."""
    by_name = {kind.name: kind for kind in kinds}
    found = [(by_name[row["job_name"]], row["sbatch"]) for row in workspace.advice().table().rows]
    for kind in kinds:
        found.append((kind, workspace.job(kind.asked_about).commands.get("Request next time", "")))
    for kind, lines in found:
        if options := dict(re.findall("^#SBATCH --([a-z-]+)=(.+)$", lines, re.MULTILINE)):
            assert len(options) == len(lines.splitlines())
            yield kind, options


def amounts(options):
    """Returns the RAM, time and cores for each task that some options state."""
    read = {"mem": size_bytes, "time": time_s, "cpus-per-task": int}
    return {name: parse(str(options[name])) for name, parse in read.items() if name in options}
