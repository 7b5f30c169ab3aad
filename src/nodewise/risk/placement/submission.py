"""The job that is to be placed, and the line that submits it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from math import ceil

from nodewise.analyses.requests.fit import Fit, fit, with_amount
from nodewise.analyses.requests.lines import spelled
from nodewise.analyses.requests.offer import Offer
from nodewise.domain.errors import ArgumentError
from nodewise.domain.hosts import host_list
from nodewise.domain.request import Request
from nodewise.domain.selection import Selection
from nodewise.domain.units import size_bytes
from nodewise.sources.scheduler import Scheduler
from nodewise.sources.slurm.options import options, size_text

ANY_SCRIPT = "job.sh"
# A --gres on the command line would not replace these, but clash with them.
_OTHER_GPU_OPTIONS = re.compile(r"--(?:gpus-per-[ns]|ntasks-per-g|tres-per-t)")
_EXCLUDES_BY_FILE = re.compile(r"(?<!\S)(?:--exclud?e?[= ]|-x)\s*\S*/")


@dataclass(frozen=True)
class Submission:
    """A job as it was given.

    Attributes:
        request: All that it needs, without the selection's partitions and GPU models.
        script: Its script's text.
        script_name: That script's path, if it came from a file.
        words: The options of sbatch that were given with it.
        wants_no_gpu: It is known to need none.
    """

    scheduler: Scheduler
    request: Request
    script: str | None = None
    script_name: str | None = None
    words: tuple[str, ...] = ()
    wants_no_gpu: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether nothing describes a job, so that the question is about any job."""
        return self.request == Request() and not self.wants_no_gpu

    @property
    def excludes_by_file(self) -> bool:
        """Whether it takes its exclude list from a file, which another list would replace."""
        return self._states(_EXCLUDES_BY_FILE)

    def _states(self, option: re.Pattern[str]) -> bool:
        own = [line for line in (self.script or "").splitlines() if line.startswith("#SBATCH")]
        return any(map(option.search, [*own, " ".join(self.words)]))

    def options_for(self, offer: Offer, way: Fit, barred: Sequence[str]) -> list[str] | None:
        """Returns the options that send it one way and off some nodes; None if none can.

        They are read back as sbatch would read them, and must fit.
        """
        given = self.scheduler.read_request(self.script, self.words)
        stays = self.request.partitions and way.partition in given.partitions
        wanted = replace(self.request, partitions=way.request.partitions)
        if (way.request.gpu_model, wanted.vram_bytes) != (given.gpu_model, None):
            wanted = replace(wanted, gpu_model=way.request.gpu_model)
            if not self._states(_OTHER_GPU_OPTIONS):
                wanted = _naming_its_gpus(offer, wanted)
            elif wanted.gres_type != given.gres_type:
                return None
        elif stays and fit(offer, self.request).fits:
            wanted = self.request
        changes = [option for option in options(wanted) if option not in options(given)]
        words = [*self.words, *shlex.split(" ".join(changes))]
        plain = self.scheduler.read_request(self.script, words)
        reached = fit(offer, replace(plain, partitions=way.request.partitions))
        # Where no type or feature tells the right GPUs from the others, the list does.
        if strays := set(reached.nodes) - set(way.nodes):
            barred = [*barred, *strays]
        elif not way.nodes and wanted.gpu_model and not (plain.gpu_model or plain.constraint):
            return None
        if barred and self.excludes_by_file:
            return None
        words += [f"--exclude={host_list([*given.exclude, *barred])}"] if barred else []
        return words if fit(offer, self.scheduler.read_request(self.script, words)).fits else None

    def line(self, words: Sequence[str]) -> str:
        """Returns the command that submits it with these options, quoted for a shell."""
        name = self.script_name or ANY_SCRIPT
        path = f"./{name}" if name.startswith("-") else name
        return self.scheduler.submit_line(self.script, path, words)


def submission(
    scheduler: Scheduler,
    script: str | None,
    script_name: str | None,
    words: str | Sequence[str],
    selection: Selection,
    *,
    nodes: int | None,
    gpus: float | None,
    vram: str | float | None,
    cpus: int | None,
    mem: str | float | None,
    time: str | int | timedelta | None,
) -> Submission:
    """Returns a script and sbatch's options, overridden by the options of `place`.

    Raises:
        ArgumentError: A value cannot be read, or they contradict each other.
    """
    for option, value, least in (("nodes", nodes, 1), ("gpus", gpus, 0), ("cpus", cpus, 1)):
        if value is not None and not least <= value < 1e9:
            raise ArgumentError(f"--{option} must be a number from {least} up, not {value}.")
    given = scheduler.read_request(script, words)
    words = tuple(shlex.split(words) if isinstance(words, str) else words)
    is_sbatch = script is not None or bool(words)
    needs_gpu = vram is not None or bool(selection.gpu_model)
    if gpus == 0 and (needs_gpu or given.gpus):
        raise ArgumentError("The rest of the request needs a GPU. Leave out --gpus 0.")
    stated = {
        "account": selection.account[0] if len(selection.account) == 1 else None,
        "nodes": nodes or (1 if gpus and not is_sbatch else None),
        # Over a range of nodes, only a total says how many GPUs it gets.
        "gpus": ceil(gpus) if gpus and (given.gpus or (given.most_nodes and not nodes)) else None,
        "mem": None if mem is None else size_text(_size("mem", mem, "M")),
        "time": ceil(time / timedelta(minutes=1)) if isinstance(time, timedelta) else time,
    }
    if stated["gpus"] and given.gres_type:
        stated["gpus"] = f"{given.gres_type}:{stated['gpus']}"
    words += tuple(f"--{name}={value}" for name, value in stated.items() if value is not None)
    request = scheduler.read_request(script, words)
    if (gpus or needs_gpu) and not request.gpus:
        request = with_amount(request, "gpus_per_node", (gpus or 1) / request.node_count)
    if selection.gpu_model and request.gpu_model not in selection.gpu_model:
        request = replace(request, gres_type=None)
    if cpus:
        request = with_amount(request, "cpus_per_task", cpus / request.task_count)
    request = replace(request, vram_bytes=None if vram is None else _size("vram", vram, "G"))
    wants_no_gpu = gpus == 0 or (is_sbatch and not request.gpus)
    return Submission(scheduler, request, script, script_name, words, wants_no_gpu)


def _naming_its_gpus(offer: Offer, request: Request) -> Request:
    """Returns a request with the type or feature of its GPUs, if that changes nothing else."""
    named = spelled(offer, request)
    if named is None or named.partitions != request.partitions:
        return request
    return named if request.constraint in (None, named.constraint) else request


def _size(option: str, value: str | float, usual_unit: str) -> float:
    if (size := size_bytes(str(value), usual_unit)) is None:
        raise ArgumentError(f"{value!r} is not a size for --{option}. Write 40G or 512M.")
    return size
