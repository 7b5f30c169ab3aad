"""All that nodewise needs of a scheduler: how to read it, and its own words for advice.

A scheduler is a folder of `sources` whose module `scheduler` defines `SCHEDULER`, and a name in
`sources/schedulers.py`. The formats in that folder mark the clusters that they load as its own.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal

from nodewise.domain.errors import InputError
from nodewise.domain.request import Request
from nodewise.domain.result import Row
from nodewise.domain.settings.live import Slurm
from nodewise.domain.text import printable
from nodewise.sources.slurm.script import read_request

if TYPE_CHECKING:
    from nodewise.sources.live.job_logs import Places
    from nodewise.sources.live.run import LiveRun

# What an answer may lack: whole tables, and then columns of the jobs.
Need = Literal[
    "jobs", "nodes", "node_events", "queue",
    "state", "times", "user", "job_nodes", "allocation", "gpus", "time_limit",
    "cpu_use", "ram_use", "gpu_use", "vram_use",
]  # fmt: skip
_DCGM = "DCGM, through Prometheus and `nodewise sync`"


class Scheduler(ABC):
    """One kind of scheduler. Its lines are only ever printed, and None means that it has none.

    A method's `cluster` is None unless the workspace has several.

    Attributes:
        key: Its folder, and what settings and the table `clusters` call it.
        name: What a sentence calls it.
        directive: What begins a line that it reads in a script.
        submit: The command that takes a script.
        submit_title: The heading of `submit_line`.
        avoid_note: What to know when lines that avoid nodes join a script's own.
        runaway_note: How to mend a job whose end was never recorded.
        weight_note: How to make the weights of `fill_last` last, if it has them.
        data: Where each kind of data comes from, to follow "Load" or "It comes from".
        hints: How to apply the request lines that hold each of these texts.
    """

    key: ClassVar[str]
    name: ClassVar[str]
    directive: ClassVar[str]
    submit: ClassVar[str]
    data: ClassVar[Mapping[Need, str]]
    hints: ClassVar[Mapping[str, str]] = {}
    submit_title: ClassVar[str] = "To submit it"
    avoid_note: ClassVar[str] = ""
    runaway_note: ClassVar[str] = ""
    weight_note: ClassVar[str] = ""

    def sync(self, run: "LiveRun") -> None:
        """Reads what is new in a live cluster. Import the reader here: it is seldom needed."""
        raise InputError(f"{self.name} is not read live. Load its files with `nodewise ingest`.")

    def locate_log(
        self, job: Row, target: Slurm, *, was_read: bool, patterns: Sequence[str]
    ) -> "Places | None":
        """Asks where a job's log is, if the scheduler can tell. Raises `InputError`."""
        return None

    def how_to_get(self, need: Need) -> str:
        """Returns where some data comes from."""
        usual = {"allocation": self.data.get("gpus"), "gpu_use": _DCGM, "vram_use": _DCGM}
        return self.data.get(need) or usual.get(need) or "a job table of your own"

    def is_its_script(self, script: str) -> bool:
        """Returns whether a script is written for it."""
        return any(line.startswith(self.directive) for line in script.splitlines())

    @abstractmethod
    def read_script(self, script: str) -> Request:
        """Returns what a script asks for. Its faults are `refusals`, and raise nothing."""

    def read_request(self, script: str | None, options: str | Sequence[str] = ()) -> Request:
        """Returns a script's request, overridden by nodewise's options, which are sbatch's."""
        typed, blank = read_request(None, options), vars(Request())
        stated = {name: value for name, value in vars(typed).items() if value != blank[name]}
        return typed if script is None else replace(self.read_script(script), **stated)

    @abstractmethod
    def request_options(self, before: Request, after: Request) -> list[str]:
        """Returns the options that make one request into another, each quoted and on one line.

        It leaves out what it has no words for, such as nodes to `exclude`.
        """

    def request_lines(self, before: Request, after: Request) -> list[str]:
        """Returns the same as lines of a script."""
        return [f"{self.directive} {option}" for option in self.request_options(before, after)]

    def lines_notes(self, lines: Sequence[str]) -> list[str]:
        """Returns sentences on how to apply those of its request lines that need any."""
        return [hint for word, hint in self.hints.items() if any(word in line for line in lines)]

    def avoid_lines(self, nodes: Sequence[str]) -> list[str]:
        """Returns the lines that keep a job off some nodes, or none if it cannot be done."""
        return self.request_lines(Request(), Request(exclude=tuple(nodes)))

    def avoid_advice(self, nodes: Sequence[str]) -> dict[str, str]:
        """Returns the same for any job, as `Result.commands`."""
        return {"Add to the job": "\n".join(self.avoid_lines(nodes))}

    def submit_line(self, script: str | None, path: str, options: Sequence[str]) -> str:
        """Returns what submits the script at `path`, changed by nodewise's options."""
        changes = self.request_options(
            self.read_request(script), self.read_request(script, options)
        )
        return " ".join([self.submit, *changes, shell(path)])

    @abstractmethod
    def drain(self, node: str, reason: str, cluster: str | None = None) -> str:
        """Returns the command that keeps new jobs off a node, and records the reason."""

    @abstractmethod
    def resume(self, node: str, cluster: str | None = None) -> str:
        """Returns the command that puts a drained node back in service."""

    @abstractmethod
    def cancel(self, jobs: Sequence[str], cluster: str | None = None) -> str:
        """Returns the command that ends some jobs."""

    def release(self, job: str, setting: str | None, cluster: str | None = None) -> str | None:
        """Returns the command that lifts a job's hold, or else clears a `Reason.setting`."""
        return None

    def alter(
        self, job: str, before: Request, after: Request, cluster: str | None = None
    ) -> str | None:
        """Returns the command that changes the request of a job that waits."""
        return None

    def why_waits(self, job: str) -> str:
        """Returns the command, in backticks, that says why a job waits."""
        return self.how_to_get("queue")

    def fill_last(self, nodes: str, weight: int, cluster: str | None = None) -> str | None:
        """Returns the command that gives a host list this weight."""
        return None

    def rerun_tasks(self, ranges: Sequence[str]) -> str | None:
        """Returns the line of a script that runs only these tasks of its array: `3`, `5-9`."""
        return None

    def output_file(self, job: str) -> str | None:
        """Returns a sentence on where a job's output is."""
        return None


def shell(*words: str) -> str:
    """Returns words as one line for a shell, whatever they hold."""
    return shlex.join(map(printable, words))
