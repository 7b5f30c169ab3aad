"""PBS's own words, and its scripts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from nodewise.domain.request import Request
from nodewise.domain.units import MIB
from nodewise.sources.batch.scripts import BatchScheduler, Options, array_of, own_id
from nodewise.sources.pbs import resources
from nodewise.sources.scheduler import Need, shell

if TYPE_CHECKING:
    from nodewise.sources.live.run import LiveRun


class _Pbs(BatchScheduler):
    key, name, directive, submit = "pbs", "PBS", "#PBS", "qsub"
    switches = tuple("fGhIVXxz")
    data: ClassVar[Mapping[Need, str]] = {
        **dict.fromkeys(("jobs", "state", "times", "user"), "PBS's accounting log"),
        "nodes": "`pbsnodes -av -F json`",
        "node_events": "a table of outages",
        "queue": "`qstat -f -t -F json`",
        "job_nodes": "PBS's exec_host",
        "gpus": "PBS's Resource_List.ngpus",
        "time_limit": "PBS's Resource_List.walltime",
        "cpu_use": "PBS's resources_used.cput",
        "ram_use": "PBS's resources_used.mem",
        "vram_use": "GPU telemetry",
    }
    hints: ClassVar[Mapping[str, str]] = {
        "select=": "The select line replaces yours: keep its other resources. On Torque, write it "
        "as nodes:ppn:gpus.",
        "gpu_type=": "Your site may have another name for gpu_type.",
    }

    def sync(self, run: "LiveRun") -> None:
        from nodewise.sources.batch.sync import sync_present
        from nodewise.sources.pbs import nodes, qstat

        ask = ["qstat", "-f", "-t", "-F", "json"]
        sync_present(
            run,
            self.name,
            (nodes.add_nodes, [["pbsnodes", "-av", "-F", "json"]]),
            # -x fails unless the server has job_history_enable.
            (qstat.add_jobs, [[*ask, "-x"], ask]),
            "its accounting log",
        )

    def given_in(self, script: str) -> Options:
        # A value may follow its letter without a space.
        return [(name[:1], name[1:] or value) for name, value in super().given_in(script)]

    def request_of(self, given: Options) -> Request:
        listed, last = _resource_list(given), dict(given)
        if "select" in listed and (
            both := sorted({"nodes", "ncpus", "mem", "ngpus"} & listed.keys())
        ):
            raise ValueError(f"qsub refuses -l {both[0]} beside select. Put it in the chunk.")
        request = resources.request_of(listed)
        queue, array = last.get("q", "").partition("@")[0], last.get("J") or last.get("t")
        return replace(
            request,
            partitions=(queue,) if queue else (),
            account=last.get("A") or last.get("P") or None,
            job_name=last.get("N") or None,
            **array_of(array) if array else {},
        )

    def options_of(self, request: Request) -> list[str]:
        return _options(request, {})

    def submit_line(self, script: str | None, path: str, options: Sequence[str]) -> str:
        before, after = self.read_request(script), self.read_request(script, options)
        listed = {} if before.refusals else _resource_list(self.given_in(script or ""))
        changes = [it for it in _options(after, listed) if it not in _options(before, listed)]
        return " ".join([self.submit, *changes, shell(path)])

    def drain(self, node: str, reason: str, cluster: str | None = None) -> str:
        return shell("pbsnodes", "-o", "-C", reason, node)

    def resume(self, node: str, cluster: str | None = None) -> str:
        return shell("pbsnodes", "-r", "-C", "", node)

    def cancel(self, jobs: Sequence[str], cluster: str | None = None) -> str:
        return shell("qdel", *map(own_id, jobs))

    def release(self, job: str, setting: str | None, cluster: str | None = None) -> str | None:
        command = {"": "qrls", "Dependency=": "qrls -h s"}.get(setting or "")
        return command and f"{command} {_whole_array(job)}"

    def alter(
        self, job: str, before: Request, after: Request, cluster: str | None = None
    ) -> str | None:
        whole, changes = _whole_array(job), self.request_options(before, after)
        if len(changes) != 1 or "select=" in changes[0]:
            return None
        is_move = changes[0].startswith("-q ")
        return f"qmove {changes[0][3:]} {whole}" if is_move else f"qalter {changes[0]} {whole}"

    def rerun_tasks(self, ranges: Sequence[str]) -> str | None:
        # -J takes one range, of at least two tasks.
        return f"#PBS -J {ranges[0]}" if len(ranges) == 1 and "-" in ranges[0] else None

    def output_file(self, job: str) -> str:
        return f"`{shell('qstat', '-fx', own_id(job))}` shows its Output_Path and Error_Path."


def _whole_array(job: str) -> str:
    return shell(re.sub(r"\[.*", "[]", own_id(job)))


def _resource_list(given: Options) -> dict[str, str]:
    pairs = (item.partition("=") for name, text in given if name == "l" for item in text.split(","))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _options(request: Request, listed: Mapping[str, str]) -> list[str]:
    """`listed` is the script's resource list, whose spelling and other resources are kept."""
    is_loose = bool(
        request.tasks and not request.nodes and (request.gpus_per_task or not request.gpus)
    )
    count = request.task_count if is_loose else request.node_count
    mib, is_old = math.ceil((request.mem_bytes or 0) / count / MIB), "nodes" in listed
    model_key = next(
        (it for it in resources.MODEL_KEYS if f"{it}=" in listed.get("select", "")), "gpu_type"
    )
    # Stored jobs on several nodes have a task for each core, which is only a guess.
    tasks = (
        math.ceil(request.task_count / count)
        if request.tasks_per_node or request.cpus_per_task
        else 1
    )
    amounts = {
        "ppn" if is_old else "ncpus": request.cpus and math.ceil(request.cpus / count),
        "mpiprocs": tasks > 1 and not is_old and tasks,
        "gpus" if is_old else "ngpus": math.ceil(request.gpus / count),
        "mem": not is_old and _size(mib),
        model_key: not is_old and request.gpus and request.gres_type,
    }
    others = resources.chunks(listed)[0].others
    chunk = "".join(f":{key}={it}" for key, it in amounts.items() if it) + "".join(
        f":{it}" for it in others
    )
    pieces = [f"{host}{chunk}" if is_old else f"1{chunk}:host={host}" for host in request.nodelist]
    pieces += [f"{count - len(pieces)}{chunk}"] if count > len(pieces) else []
    minutes = math.ceil((request.time_limit_s or 0) / 60)
    place = ["scatter"] * (count > 1 and not is_loose and not is_old) + ["excl"] * request.exclusive
    values = {
        "-q ": request.partition_name,
        "-A ": request.account,
        "-l nodes=" if is_old else "-l select=": (chunk or count > 1 or request.nodelist)
        and "+".join(pieces),
        "-l mem=": is_old and _size(mib * count),
        "-l place=": ":".join(place),
        "-l walltime=": minutes and f"{minutes // 60:02}:{minutes % 60:02}:00",
    }
    return [option + shell(str(value)) for option, value in values.items() if value]


def _size(mib: int) -> str | None:
    return f"{mib}mb" if mib % 1024 else f"{mib // 1024}gb" if mib else None


SCHEDULER = _Pbs()
