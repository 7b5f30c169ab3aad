"""The questions that `sync` asks of Slurm. None of them changes anything."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.sources.live.commands import Commands

# Each is asked for only if this Slurm's `sacct --helpformat` lists it.
FIELDS = (
    "JobID", "JobIDRaw", "User", "Account", "Partition", "QOS", "State", "ExitCode", "Submit",
    "Eligible", "Start", "End", "Elapsed", "Timelimit", "NNodes", "NCPUS", "NTasks", "NodeList",
    "ReqCPUS", "ReqNodes", "ReqMem", "ReqTRES", "AllocTRES", "TotalCPU", "MaxRSS", "AveRSS",
    "TRESUsageInTot", "TRESUsageInMax", "TRESUsageOutTot", "ConsumedEnergyRaw", "Constraints",
    "AdminComment", "JobName", "SubmitLine",
)  # fmt: skip
# sacct escapes nothing, and nobody types a unit separator into a name.
DELIMITER = "\x1f"
_IDS_PER_CALL = 1000
_JOB_ID = re.compile(r"[0-9]{1,9}([_+][0-9]{1,9})?")
_RANGE = re.compile(r"([0-9]{1,9})_\[")
_RECORD_START = re.compile(rf"^(?=[0-9]\S*{DELIMITER})", re.MULTILINE)


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _configured(text: str, name: str) -> str:
    found = re.search(rf"^{name}\s*=\s*(.*?)\s*$", text, re.MULTILINE)
    return found[1] if found else ""


class SlurmClient:
    """Fetches Slurm's own text, for the readers of files to parse.

    Each method raises `InputError` if its command fails.
    """

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    @cached_property
    def _config(self) -> str:
        return self._commands.text("scontrol", "show", "config")

    @cached_property
    def _sacct(self) -> list[str]:
        offered = set(self._commands.text("sacct", "--helpformat").lower().split())
        if "jobid" not in offered:
            raise InputError("`sacct --helpformat` listed no fields. Check slurm.prefix.")
        fields = ",".join(name for name in FIELDS if name.lower() in offered)
        return ["sacct", "-a", "-D", "-P", "--noconvert", f"--delimiter={DELIMITER}", "-o", fields]

    def cluster_name(self) -> str:
        """Returns the cluster's name, from the controller."""
        if not (name := _configured(self._config, "ClusterName")):
            raise InputError("`scontrol show config` named no cluster. Check slurm.prefix.")
        return name

    def hides_jobs(self) -> bool:
        """Returns whether PrivateData hides other users' jobs from the calling user."""
        configs = (self._config, self._commands.text("sacctmgr", "show", "config"))
        if not any("jobs" in _configured(text, "PrivateData").split(",") for text in configs):
            return False
        user = self._commands.text("id", "-un").strip()
        if user in ("root", _configured(self._config, "SlurmUser").partition("(")[0]):
            return False
        level = self._commands.text(
            "sacctmgr", "-nP", "show", "user", f"names={user}", "format=AdminLevel"
        )
        return not level.strip().lower().startswith(("admin", "operator"))

    def save_nodes(self, path: Path) -> None:
        """Saves the inventory."""
        self._commands.save(["scontrol", "-a", "-d", "show", "node"], path)

    def save_events(self, since: datetime, path: Path) -> None:
        """Saves the node events that were open at `since` or later."""
        which = ["Event=Node", f"Start={_clock(since)}", "format=NodeName,Start,End,State,Reason"]
        self._commands.save(["sacctmgr", "-P", "show", "event", *which], path)

    def job_details(self) -> str:
        """Returns the controller's account of its jobs, the only one that has GPU indices."""
        return self._commands.text("scontrol", "-a", "-d", "show", "job")

    def queued_ids(self) -> set[str]:
        """Returns the id of each job in the queue."""
        return set(self._commands.text("squeue", "-a", "-h", "-o", "%i").split())

    def ids_between(self, start: datetime, end: datetime, *, unfinished: bool) -> set[str]:
        """Returns the jobs that ended in a period, and on request those that outlast it.

        Their records are asked for by id, because sacct leaves out the steps that lie outside a
        period, and with them part of a job's CPU time and perhaps its peak memory.
        """
        ask = ["sacct", "-aDXnP", "-S", _clock(start), "-E", _clock(end), "-o", "JobID,End"]
        # A job that ended while it was held was never eligible, and only a state finds it.
        text = self._commands.text(*ask) + self._commands.text(*ask, "-s", "CA,DL")
        rows = (line.partition("|") for line in text.split())
        return {
            job
            for job, _, ended in rows
            if unfinished or (ended.isdecimal() and int(ended) <= end.timestamp())
        }

    def save_jobs(self, ids: Iterable[str], since: datetime | None, path: Path) -> None:
        """Saves these jobs with their steps. The time leaves out earlier uses of their ids."""
        wanted = set(ids)
        ask = [*self._sacct, *(["-S", _clock(since)] if since else [])]
        path.touch()
        for listed in _batches(filter(_JOB_ID.fullmatch, wanted)):
            self._commands.save(
                [*ask, *(["-n"] if path.stat().st_size else []), "-j", listed], path
            )
        # Tasks that have not started can be asked for only as their whole array.
        for listed in _batches({found[1] for found in map(_RANGE.match, wanted) if found}):
            text = self._commands.text(*ask, "-X", "-j", listed)
            header, *records = _RECORD_START.split(text)
            with path.open("a", encoding="utf-8", newline="") as saved:
                saved.write("" if saved.tell() else header)
                saved.writelines(filter(_RANGE.match, records))


def _batches(ids: Iterable[str]) -> Iterator[str]:
    ordered = sorted(ids)
    for first in range(0, len(ordered), _IDS_PER_CALL):
        yield ",".join(ordered[first : first + _IDS_PER_CALL])
