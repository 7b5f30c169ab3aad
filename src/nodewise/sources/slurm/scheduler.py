"""Slurm's own words."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from nodewise.domain.hosts import host_list
from nodewise.domain.request import Request
from nodewise.domain.result import Row
from nodewise.domain.settings.live import Slurm
from nodewise.domain.text import printable
from nodewise.domain.units import MIB
from nodewise.sources.scheduler import Need, Scheduler, shell
from nodewise.sources.slurm.options import options as options_of
from nodewise.sources.slurm.script import read_request

if TYPE_CHECKING:
    from nodewise.sources.live.job_logs import Places
    from nodewise.sources.live.run import LiveRun

_SLURM_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf")
_HINTS = {
    "--mem": "--mem is per node, and replaces --mem-per-cpu and --mem-per-gpu.",
    "--gres": "--gres replaces --gpus, and any constraint on the GPU.",
    "--ntasks": "If mpirun starts more tasks than --ntasks says, divide the cores among them.",
}
# What `scontrol update` calls the options that it can change.
_SETTINGS = {
    "--partition": "Partition", "--time": "TimeLimit", "--mem": "MinMemoryNode", "--gres": "Gres",
}  # fmt: skip


class _Slurm(Scheduler):
    key, name, directive, submit = "slurm", "Slurm", "#SBATCH", "sbatch"
    avoid_note = " (merge it with any --exclude in the script: only the last counts)"
    runaway_note = " `sacctmgr show runawayjobs` lists and mends such jobs."
    weight_note = "`scontrol reconfigure` resets weights. Put them in slurm.conf to keep them."
    data: ClassVar[Mapping[Need, str]] = {
        "jobs": "sacct",
        "nodes": "`scontrol show node`",
        "node_events": "`sacctmgr -P show event`",
        "queue": "`squeue -o %r`",
        "state": "sacct's State",
        "times": "sacct's Submit and End",
        "user": "sacct's User, or PAI's job table",
        "job_nodes": "sacct's NodeList",
        "allocation": "sacct's AllocTRES and Elapsed, or PAI's task table",
        "gpus": "sacct's AllocTRES, while AccountingStorageTRES in slurm.conf lists gres/gpu",
        "gpu_use": "Prometheus, or Jobstats summaries in AdminComment",
        "time_limit": "sacct's Timelimit",
        "cpu_use": "sacct's TotalCPU",
        "ram_use": "sacct's MaxRSS, with job steps",
        "vram_use": "Prometheus, Jobstats, or gres/gpumem in sacct's TRESUsageInTot",
    }

    def sync(self, run: "LiveRun") -> None:
        from nodewise.sources.slurm.sync import SlurmSync

        SlurmSync(run).read()

    def locate_log(
        self, job: Row, target: Slurm, *, was_read: bool, patterns: Sequence[str]
    ) -> "Places | None":
        from nodewise.sources.live.commands import Commands
        from nodewise.sources.live.job_logs import locate

        # Slurm's commands may be installed where no cluster is.
        is_set_up = (
            target.prefix
            or was_read
            or "SLURM_CONF" in os.environ
            or any(Path(folder, "slurm.conf").exists() for folder in _SLURM_FOLDERS)
        )
        commands = Commands(target)
        return locate(commands, [job], patterns)[0] if is_set_up and commands.installed else None

    def read_script(self, script: str) -> Request:
        return read_request(script)

    def read_request(self, script: str | None, options: str | Sequence[str] = ()) -> Request:
        return read_request(script, options)

    def request_options(self, before: Request, after: Request) -> list[str]:
        return [option for option in options_of(after) if option not in options_of(before)]

    def lines_notes(self, lines: Sequence[str]) -> list[str]:
        options = {line.removeprefix("#SBATCH ").partition("=")[0] for line in lines}
        return [hint for option, hint in _HINTS.items() if option in options]

    def avoid_advice(self, nodes: Sequence[str]) -> dict[str, str]:
        return {"Add to sbatch or srun": f"--exclude={shlex.quote(host_list(nodes))}"}

    def submit_line(self, script: str | None, path: str, options: Sequence[str]) -> str:
        is_wrapped = any(word.startswith("--wrap") for word in options)
        return " ".join(["sbatch", *map(_quoted, [*options, *([] if is_wrapped else [path])])])

    def drain(self, node: str, reason: str, cluster: str | None = None) -> str:
        return _update(cluster, NodeName=node, State="DRAIN", Reason=reason)

    def resume(self, node: str, cluster: str | None = None) -> str:
        return _update(cluster, NodeName=node, State="RESUME")

    def cancel(self, jobs: Sequence[str], cluster: str | None = None) -> str:
        return _command("scancel", cluster, *jobs)

    def release(self, job: str, setting: str | None, cluster: str | None = None) -> str:
        job = re.sub(r"%\d+", "", job)
        if not setting:
            return _command("scontrol", cluster, "release", job)
        job = job.partition("_")[0] if setting.startswith("Array") else job
        # The setting is quoted already.
        return f"{_command('scontrol', cluster, 'update', f'JobId={job}')} {setting}"

    def alter(
        self, job: str, before: Request, after: Request, cluster: str | None = None
    ) -> str | None:
        (name, _, value), *more = (it.partition("=") for it in self.request_options(before, after))
        if more or name not in _SETTINGS or (name == "--mem" and before.mem_per_gpu_bytes):
            return None
        # Slurm accepts another type of GPU, and the job may then never start.
        if before.gres_type != after.gres_type:
            return None
        if name == "--mem":
            value = f"{(after.mem_per_node_bytes or 0) / MIB:.0f}"
        return self.release(job, f"{_SETTINGS[name]}={value}", cluster)

    def why_waits(self, job: str) -> str:
        return f"`squeue -j {job} -o %r`"

    def fill_last(self, nodes: str, weight: int, cluster: str | None = None) -> str:
        return _update(cluster, NodeName=nodes, Weight=str(weight))

    def rerun_tasks(self, ranges: Sequence[str]) -> str:
        return f"#SBATCH --array={','.join(ranges)}"

    def output_file(self, job: str) -> str | None:
        if not re.fullmatch(r"[0-9]+(_[0-9]+)?", job):
            return None
        return (
            f"Unless its script names another file, its output is slurm-{job}.out, in the folder "
            "that it was submitted from."
        )


def _command(program: str, cluster: str | None, *words: str) -> str:
    return shell(program, *(["-M", cluster] if cluster else []), *words)


def _update(cluster: str | None, **settings: str) -> str:
    pairs = (f"{key}={shlex.quote(printable(value))}" for key, value in settings.items())
    return " ".join([_command("scontrol", cluster, "update"), *pairs])


def _quoted(word: str) -> str:
    name, equals, value = printable(word).partition("=")
    return shlex.quote(name) + (equals and f"={shlex.quote(value)}")


SCHEDULER = _Slurm()
