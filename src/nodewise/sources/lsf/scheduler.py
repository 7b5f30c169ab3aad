"""LSF's own words, and its scripts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from nodewise.domain.request import Request
from nodewise.domain.text import printable
from nodewise.domain.units import MIB
from nodewise.sources.batch.scripts import BatchScheduler, Options, array_of, own_id
from nodewise.sources.lsf.requirements import needs_of, request_of
from nodewise.sources.scheduler import Need, shell

if TYPE_CHECKING:
    from nodewise.sources.live.run import LiveRun

_LIFTS = {"StartTime=now": "-bn", "Dependency=": "-wn"}
_HOST = r"[\w.-]+"


class _Lsf(BatchScheduler):
    key, name, directive, submit = "lsf", "LSF", "#BSUB", "bsub"
    switches = ("B", "H", "I", "Ip", "Is", "K", "N", "Ne", "r", "rn", "x", "XF", "ar", "ti", "tty")
    data: ClassVar[Mapping[Need, str]] = {
        **dict.fromkeys(("jobs", "state", "times", "user", "job_nodes"), "LSF's lsb.acct"),
        **dict.fromkeys(("gpus", "time_limit", "cpu_use", "ram_use"), "LSF's lsb.acct"),
        "nodes": "`bhosts -json -o all`",
        "node_events": "a table of outages",
        "queue": "`bjobs -u all -json -o all`",
        "vram_use": "GPU telemetry",
    }
    hints: ClassVar[Mapping[str, str]] = {
        "rusage[mem": "The rusage line replaces your own mem. If you set -M, change it too.",
        "-gpu ": "The -gpu line replaces yours: keep its other settings.",
    }

    def sync(self, run: "LiveRun") -> None:
        from nodewise.sources.batch.sync import sync_present
        from nodewise.sources.lsf import bjobs, hosts

        sync_present(
            run,
            self.name,
            (hosts.add_nodes, [["bhosts", "-json", "-o", fields] for fields in hosts.FIELDS]),
            (bjobs.add_jobs, [["bjobs", "-a", "-u", "all", "-json", "-o", bjobs.FIELDS]]),
            "lsb.acct",
        )

    def request_of(self, given: Options) -> Request:
        last, requirement = dict(given), _requirement(given)
        slots = re.fullmatch(r"([1-9][0-9]{0,6})(,[0-9]+)?", last.get("n", "1"))
        limit = re.fullmatch(r"(?:([0-9]{1,6}):)?([0-9]{1,9})(/\S+)?", last.get("W", "0"))
        if not slots or not limit:
            wrong, example = ("W", "12:00, in hours and minutes") if slots else ("n", "8")
            raise ValueError(
                f"-{wrong} {last[wrong]} cannot be read. Write it like -{wrong} {example}."
            )
        needs = needs_of(requirement, last.get("gpu", "") or "-" * ("gpu" in last))
        name, _, array = last.get("J", "").partition("[")
        notes = []
        if needs.mem and not (needs.mem_unit and needs.mem_per):
            unit, per = needs.mem_unit or "M", needs.mem_per or "host"
            notes.append(
                f"mem is taken to be in {unit}B for each {per}. If your site differs, write it "
                "like mem=4GB/task."
            )
        hosts = last.get("m", "").split()
        return replace(
            request_of(needs, int(slots[1])),
            partitions=tuple(last.get("q", "").split()),
            account=last.get("P") or None,
            job_name=name or None,
            time_limit_s=(int(limit[1] or 0) * 60 + int(limit[2])) * 60 or None,
            exclusive="x" in last,
            # Several hosts are a choice, where a node list asks for them all.
            nodelist=tuple(hosts) if len(hosts) == 1 else (),
            exclude=tuple(re.findall(rf"""\bhname\s*!=\s*['"]?({_HOST})""", requirement)),
            notes=tuple(notes),
            **array_of(array.replace("]", "")) if array else {},
        )

    def options_of(self, request: Request) -> list[str]:
        nodes, cores = request.node_count, request.cpus
        mib = math.ceil((request.mem_per_cpu_bytes or (request.mem_bytes or 0) / nodes) / MIB)
        mem = (f"{mib}MB" if mib % 1024 else f"{mib // 1024}GB") + (
            "/task" if request.mem_per_cpu_bytes else "/host"
        )
        span = "hosts=1" if nodes == 1 else f"ptile={math.ceil(request.cpu_count / nodes)}"
        is_per_task = request.gpus_per_task and not request.cpus_per_task
        gpus = f"{request.gpus_per_task}/task" if is_per_task else math.ceil(request.gpus / nodes)
        minutes = math.ceil((request.time_limit_s or 0) / 60)
        barred = " && ".join(f"hname!='{it}'" for it in request.exclude if re.fullmatch(_HOST, it))
        values = [
            ("-q", " ".join(request.partitions)),
            ("-P", request.account),
            ("-n", cores or (nodes > 1 and nodes)),
            (
                "-R",
                request.cpu_count > 1 and (request.nodes or not request.tasks) and f"span[{span}]",
            ),
            ("-R", mib and f"rusage[mem={mem}]"),
            (
                "-gpu",
                gpus
                and f"num={gpus}" + (f":gmodel={request.gres_type}" if request.gres_type else ""),
            ),
            ("-W", minutes and f"{minutes // 60}:{minutes % 60:02}"),
            ("-m", " ".join(request.nodelist)),
            ("-R", barred and f"select[{barred}]"),
        ]
        words = [f"{option} {_quoted(str(value))}" for option, value in values if value]
        return words + ["-x"] * request.exclusive

    def submit_line(self, script: str | None, path: str, options: Sequence[str]) -> str:
        before, after = self.read_request(script), self.read_request(script, options)
        changes = self.request_options(before, after)
        # Any -R on the command line takes the place of all those in the script.
        if any(option.startswith("-R ") for option in changes):
            own = "" if before.refusals else _requirement(self.given_in(script or ""))
            kept = re.sub(r"\bmem=[^]:,]*[:,]?|span\s*\[[^]]*\]", "", own)
            kept = re.sub(r"rusage\s*\[\s*\]", "", re.sub(r"[:,]\]", "]", kept)).strip()
            changes = [it for it in changes if not it.startswith("-R ")]
            changes += [it for it in self.options_of(after) if it.startswith("-R ")]
            changes += [f"-R {shell(kept)}"] if kept else []
        # bsub reads the directives only of a script on its standard input.
        return " ".join([self.submit, *changes, "<", shell(path)])

    def drain(self, node: str, reason: str, cluster: str | None = None) -> str:
        return shell("badmin", "hclose", "-C", reason, node)

    def resume(self, node: str, cluster: str | None = None) -> str:
        return shell("badmin", "hopen", node)

    def cancel(self, jobs: Sequence[str], cluster: str | None = None) -> str:
        return shell("bkill", *map(own_id, jobs))

    def release(self, job: str, setting: str | None, cluster: str | None = None) -> str | None:
        if not setting:
            return shell("bresume", own_id(job))
        return shell("bmod", _LIFTS[setting], own_id(job)) if setting in _LIFTS else None

    def alter(
        self, job: str, before: Request, after: Request, cluster: str | None = None
    ) -> str | None:
        changes = self.request_options(before, after)
        # The others would replace more than they state.
        if len(changes) != 1 or changes[0][:3] not in ("-q ", "-W "):
            return None
        return f"bmod {changes[0]} {shell(own_id(job))}"

    def rerun_tasks(self, ranges: Sequence[str]) -> str:
        return f'#BSUB -J "NAME[{",".join(ranges)}]"'

    def output_file(self, job: str) -> str:
        return f"`{shell('bhist', '-l', own_id(job))}` shows its output file."


def _requirement(given: Options) -> str:
    return " ".join(text for name, text in given if name == "R")


def _quoted(text: str) -> str:
    """A directive is not read by a shell, and takes only one kind of quote around a value."""
    is_plain = re.fullmatch(r"[^\"$`\\]*", text) and "'" in text
    return f'"{printable(text)}"' if is_plain else shell(text)


SCHEDULER = _Lsf()
