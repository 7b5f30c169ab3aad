"""The questions that `sync` asks of Slurm. None of them changes anything."""

import re
from collections.abc import Iterable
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
# sacct escapes nothing, and nobody types unit separators into a name.
DELIMITER = "\x1f;\x1f"
_IDS_PER_CALL = 1000
_JOB_ID = re.compile(r"[0-9]{1,9}([_+][0-9]{1,9})?")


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
        """Returns the raw id of each job in the queue."""
        return set(self._commands.text("squeue", "-a", "-h", "-o", "%A").split())

    def save_period(self, start: datetime, end: datetime, path: Path) -> None:
        """Saves the jobs that were eligible or running in a period, with their steps."""
        self._commands.save([*self._sacct, "-S", _clock(start), "-E", _clock(end)], path)

    def never_eligible_ids(self, start: datetime, end: datetime) -> set[str]:
        """Returns the jobs that ended in a period while still held, which only a state finds."""
        which = ["-S", _clock(start), "-E", _clock(end), "-s", "CA,DL"]
        text = self._commands.text("sacct", "-aDXnP", *which, "-o", "JobIDRaw,Eligible")
        rows = (line.partition("|") for line in text.splitlines())
        return {
            job
            for job, _, eligible in rows
            if not eligible.isdigit() or int(eligible) >= end.timestamp()
        }

    def save_jobs(self, ids: Iterable[str], ended_after: datetime | None, path: Path) -> None:
        """Saves these jobs. The time leaves out earlier uses of their ids."""
        valid = sorted(filter(_JOB_ID.fullmatch, ids))
        after = ["-S", _clock(ended_after)] if ended_after else []
        path.touch()
        for first in range(0, len(valid), _IDS_PER_CALL):
            listed = ",".join(valid[first : first + _IDS_PER_CALL])
            self._commands.save(
                [*self._sacct, *after, *(["-n"] if first else []), "-j", listed], path
            )
