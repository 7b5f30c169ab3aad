"""The questions that are asked of a live Slurm. None of them changes anything."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.domain.sacct_fields import Use, fields
from nodewise.sources.base import InputFile, Source
from nodewise.sources.live.commands import Commands, TooWideError
from nodewise.sources.live.gpu_indices import Holding, holdings
from nodewise.sources.live.run import LiveIntake
from nodewise.sources.slurm import associations, events, limits, nodes, sacct
from nodewise.sources.slurm.queue import add_queue, squeue_words
from nodewise.sources.slurm.sacct.sealed import fresh_delimiter, split_records

_SHORTEST_PERIOD = timedelta(minutes=1)
_MOST_JOBS_ASKED_ALONE = 100
_IDS_PER_CALL = 1000
_JOB_ID = re.compile(r"[0-9]{1,9}([_+][0-9]{1,9})?")
_MAINTENANCE = re.compile(r" StartTime=([0-9]{1,10}) .* Flags=\S*MAINT")
_RANGE = re.compile(r"([0-9]{1,9})_\[")


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _configured(text: str, name: str) -> str:
    """Joins the values with commas, as sacctmgr prints slurm.conf's and then slurmdbd's."""
    return ",".join(re.findall(rf"^{name} *= *(.*?)\s*$", text, re.MULTILINE))


class SlurmClient:
    """Has the readers of files parse Slurm's own text, as answers of the live source `name`.

    Each method raises `InputError` if its command fails.
    """

    def __init__(self, commands: Commands, name: str) -> None:
        self._commands, self._name = commands, name
        self._longest_period = timedelta.max
        self._numbers = itertools.count()

    @contextmanager
    def _answer(self, intake: LiveIntake, source: Source, title: str) -> Iterator[Path]:
        """Yields where to save an answer, which `source` then reads."""
        file = InputFile(title, intake.scratch / f"answer-{next(self._numbers)}")
        file.path.touch()
        yield file.path
        # A header alone is an empty answer.
        if len(file.head_lines) > 1:
            intake.begin(file, self._name)
            source.read([file], intake)

    @cached_property
    def _config(self) -> str:
        return self._commands.text("scontrol", "show", "config")

    @cached_property
    def _fields(self) -> list[str]:
        offered = set(self._commands.text("sacct", "--helpformat").lower().split())
        if "jobid" not in offered:
            raise InputError("`sacct --helpformat` listed no fields. Check slurm.prefix.")
        # Without Cluster, the rows take the name that the workspace has for it.
        return [n for n in fields(Use.SYNCED) if n.lower() in offered and n != "Cluster"]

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

    def add_nodes(self, intake: LiveIntake) -> None:
        """Hands over the inventory."""
        with self._answer(intake, nodes.SOURCE, "scontrol show node") as path:
            self._commands.save(["scontrol", "-a", "-d", "show", "node"], path)

    def add_limits(self, intake: LiveIntake) -> None:
        """Hands over the settings of the cluster, of its partitions and of its QOS."""
        asked = (("scontrol", "-a", "show", "partition"), ("sacctmgr", "-P", "show", "qos"))
        text = "\n".join([self._config, *(self._commands.text(*words) for words in asked)])
        if limits.limit_rows(text):
            with self._answer(intake, limits.SOURCE, "Slurm's limits") as path:
                path.write_text(text, encoding="utf-8")

    def add_accounts(self, intake: LiveIntake) -> None:
        """Hands over the accounts of this cluster, with their parents and GrpTRESMins."""
        which = [*associations.ASSOCIATIONS, f"cluster={self.cluster_name()}"]
        with self._answer(intake, associations.SOURCE, "sacctmgr show assoc") as path:
            self._commands.save(["sacctmgr", *which], path)

    def add_events(self, intake: LiveIntake, since: datetime) -> None:
        """Hands over the node events that were open at `since` or later."""
        which = ["Event=Node", f"Start={_clock(since)}", "format=NodeName,Start,End,State,Reason"]
        with self._answer(intake, events.SOURCE, "sacctmgr show event") as path:
            self._commands.save(["sacctmgr", "-P", "show", "event", *which], path)

    def gpu_holdings(self) -> list[Holding]:
        """Returns the GPUs that jobs hold, which only the controller knows."""
        listed = set(self._commands.text("squeue", "-a", "-h", "-t", "all", "-o", "%A").split())
        show = ("scontrol", "-a", "-d", "show", "job")
        held, doubted = holdings(self._commands.text(*show), listed)
        # Asked for alone, a job is out of the reach of other users' text.
        for job in sorted(doubted)[:_MOST_JOBS_ASKED_ALONE]:
            with suppress(InputError):
                alone, _ = holdings(self._commands.text(*show, job), listed)
                held += [holding for holding in alone if holding.job_id_raw == job]
        return held

    def add_queue(self, intake: LiveIntake, now: datetime) -> InputFile:
        """Hands over the pending jobs with the controller's reasons, and returns their file."""
        intake.begin(file := InputFile("squeue", intake.scratch), self._name)
        text = self._commands.text(*squeue_words(fresh_delimiter()))
        # squeue has the excluded nodes only in its older format, which lacks other fields.
        mark = fresh_delimiter()
        barred = self._commands.text("squeue", "-a", "-h", "-t", "PD", "-o", f"%A{mark}%x{mark}")
        *cells, _ = map(str.strip, barred.split(mark))
        starts = []
        if "Reserved for maintenance" in text:
            reserved = self._commands.text("scontrol", "-o", "show", "reservation")
            starts = [int(start) for start in _MAINTENANCE.findall(reserved)]
        add_queue(
            intake,
            file,
            text,
            seen_at=now,
            excluded=dict(zip(cells[::2], cells[1::2], strict=False)),
            maintenance_s=min((start for start in starts if start > now.timestamp()), default=None),
        )
        return file

    def queued_ids(self) -> set[str]:
        """Returns the id of each job in the queue."""
        return set(self._commands.text("squeue", "-a", "-h", "-o", "%i").split())

    def ids_between(self, start: datetime, end: datetime, *, unfinished: bool) -> set[str]:
        """Returns the jobs that ended in a period, and on request those that outlast it.

        Their records are asked for by id, because sacct leaves out the steps that lie outside a
        period, and with them part of a job's CPU time and perhaps its peak memory.
        """
        rows = (line.partition("|") for line in self._ids_and_ends(start, end))
        return {
            job
            for job, _, ended in rows
            if unfinished or (ended.isdecimal() and int(ended) <= end.timestamp())
        }

    def _ids_and_ends(self, start: datetime, end: datetime) -> Iterator[str]:
        """Asks in parts where MaxQueryTimeRange demands it. A query by id has no such limit."""
        while start < end:
            until = start + min(end - start, self._longest_period)
            ask = ["sacct", "-aDXnP", "-S", _clock(start), "-E", _clock(until), "-o", "JobID,End"]
            try:
                # A job that ended while it was held was never eligible, and only a state finds it.
                text = self._commands.text(*ask) + self._commands.text(*ask, "-s", "CA,DL")
            except TooWideError:
                if until - start <= _SHORTEST_PERIOD:
                    raise
                self._longest_period = (until - start) / 2
                continue
            yield from text.split()
            start = until

    def add_jobs(self, intake: LiveIntake, ids: Iterable[str], since: datetime | None) -> None:
        """Hands over these jobs with their steps. The time leaves out earlier uses of their ids."""
        wanted = set(ids)
        with self._answer(intake, sacct.SOURCE, "sacct") as path:
            for listed in _batches(filter(_JOB_ID.fullmatch, wanted)):
                self._commands.save(self._sacct(listed, since, fresh_delimiter()), path)
            # Tasks that have not started can be asked for only as their whole array.
            for listed in _batches({found[1] for found in map(_RANGE.match, wanted) if found}):
                delimiter = fresh_delimiter()
                text = self._commands.text(*self._sacct(listed, since, delimiter), "-X")
                records = split_records(text, delimiter, len(self._fields))
                with path.open("a", encoding="utf-8", newline="") as saved:
                    saved.writelines([*records[:1], *filter(_RANGE.match, records)])

    def _sacct(self, ids: str, since: datetime | None, delimiter: str) -> list[str]:
        """Each call has its own delimiter, because `ps` shows it to other users."""
        form = ["-p", "--noconvert", f"--delimiter={delimiter}", "-o", ",".join(self._fields)]
        return ["sacct", "-a", "-D", *form, *(["-S", _clock(since)] if since else []), "-j", ids]


def _batches(ids: Iterable[str]) -> Iterator[str]:
    ordered = sorted(ids)
    for first in range(0, len(ordered), _IDS_PER_CALL):
        yield ",".join(ordered[first : first + _IDS_PER_CALL])
