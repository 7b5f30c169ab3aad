"""Finds a job's output files, and opens them without trusting the paths that its user chose."""

import os
import pwd
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from nodewise.domain.errors import InputError
from nodewise.sources.live.commands import Commands
from nodewise.sources.slurm.sacct.sealed import fresh_delimiter, split_records

_FIELDS = ("JobIDRaw", "Submit", "UID", "User", "JobName", "WorkDir")
# Slurm has SubmitLine from 21.08, and the others from 24.05.
_NEWER_FIELDS = ("SubmitLine", "StdOut", "StdErr")
_IDS_PER_CALL = 1000
_STREAMS = re.compile(r"^ {3}Std(?:Out|Err)=(.+)$", re.MULTILINE)
_OPTION = re.compile(r"(?:--(?:output|error)[= ]|-[oe] ?)(.+)", re.DOTALL)
_BARE = re.compile(r"-[A-Za-z]|--[\w-]+")
_NO_VALUE = re.compile(r"-|.*\.(?:sh|bash|sbatch|slurm|py)$")
_NO_TASK = "4294967294"
# A file server's clock may be off, and epilogs write after a job has ended.
_SLACK_S, _EPILOG_S = 60, 600
_MOST_LINKS = 8
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW

Job = Mapping[str, Any]


@dataclass(frozen=True)
class Places:
    """Where a job's output may be, and the user who must own it."""

    uid: int
    paths: Sequence[str]


class UnreadError(InputError):
    """A file may be a job's log, and was not read. The message says why, and names no path."""


def locate(commands: Commands, jobs: Sequence[Job], patterns: Sequence[str]) -> list[Places | None]:
    """Returns the places of each row of `jobs`, or None if Slurm does not know that attempt.

    Raises:
        InputError: sacct failed.
    """
    ids = sorted({job["job_id_raw"] for job in jobs if _is_number(job["job_id_raw"])})
    if not ids:
        return [None] * len(jobs)
    records = {(each["JobIDRaw"], each["Submit"]): each for each in _records(commands, ids)}
    in_controller: list[str] = []
    with suppress(InputError):
        in_controller = commands.text("squeue", "-a", "-h", "-t", "all", "-o", "%A").split()

    def places(job: Job) -> Places | None:
        submitted = job["submitted_at"] and f"{job['submitted_at'].timestamp():.0f}"
        if not (record := records.get((job["job_id_raw"], submitted))):
            return None
        stated = [record[name] for name in ("StdOut", "StdErr") if record.get(name)]
        if not record.get("StdOut") and job["job_id_raw"] in in_controller:
            with suppress(InputError):
                stated += _streams(commands, job["job_id_raw"])
        default = "slurm-%A_%a.out" if "_" in job["job_id"] else "slurm-%j.out"
        names = [*stated, *_in_submit_line(record.get("SubmitLine", "")), *patterns, default]
        paths = (PurePosixPath(record["WorkDir"], _expanded(n, job, record)) for n in names)
        found = dict.fromkeys(str(path) for path in paths if path.is_absolute())
        return Places(int(record["UID"]), list(found)) if _is_number(record["UID"]) else None

    return list(map(places, jobs))


def places_without_slurm(job: Job, patterns: Sequence[str]) -> Places | None:
    """Returns the places that the site's absolute patterns give, if this machine knows the user."""
    record = {"User": job["user_name"] or "", "JobName": job["job_name"] or ""}
    paths = [_expanded(pattern, job, record) for pattern in patterns if pattern.startswith("/")]
    try:
        return Places(pwd.getpwnam(record["User"]).pw_uid, paths) if paths else None
    except (KeyError, ValueError):
        return None


def _is_number(text: str | None) -> bool:
    return bool(re.fullmatch("[0-9]{1,10}", text or ""))


def _records(commands: Commands, ids: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yields each job's latest attempt, which alone may still have its log."""
    offered = commands.text("sacct", "--helpformat").lower().split()
    fields = [*_FIELDS, *(name for name in _NEWER_FIELDS if name.lower() in offered)]
    for first in range(0, len(ids), _IDS_PER_CALL):
        seal, listed = fresh_delimiter(), ",".join(ids[first : first + _IDS_PER_CALL])
        form = ("-n", "-p", f"--delimiter={seal}", "-o", ",".join(fields))
        text = commands.text("sacct", "-a", "-X", *form, "-j", listed)
        for record in split_records(text, seal, len(fields)):
            yield dict(zip(fields, record.split(seal), strict=False))


def _streams(commands: Commands, raw_id: str) -> list[str]:
    """An array's own id shows all its tasks. A user can forge lines, but not own others' files."""
    records = commands.text("scontrol", "show", "job", raw_id).split("\n\nJobId=")
    own = (r for r in records if r.removeprefix("JobId=").startswith(f"{raw_id} "))
    return _STREAMS.findall(next(own, ""))[-2:]


def _in_submit_line(line: str) -> list[str]:
    """Slurm joins the words with spaces, and quotes none."""
    words, named = line.split()[:0:-1], []
    # The options that follow the program or --wrap are the program's own.
    while words and words[-1].startswith("-") and not words[-1].startswith("--wrap"):
        option = words.pop()
        # After a switch, such as --parsable, only its ending tells a script from a value.
        if _BARE.fullmatch(option) and words and not _NO_VALUE.match(words[-1]):
            option += f" {words.pop()}"
        named += [found[1]] if (found := _OPTION.fullmatch(option)) else []
    return named[:2]


def _expanded(pattern: str, job: Job, record: Mapping[str, str]) -> str:
    """Fills in a file name as sbatch does."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    array, _, task = job["job_id"].partition("_")
    raw = job["job_id_raw"] or job["job_id"]
    values = {
        "%": "%", "A": array if task else raw, "a": task or _NO_TASK, "b": (task or "0")[-1],
        "J": raw, "j": raw, "N": (job["nodes"] or [""])[0].partition(".")[0], "n": "0",
        "s": "batch", "t": "0", "u": record["User"], "x": record["JobName"],
    }  # fmt: skip

    def value(found: re.Match[str]) -> str:
        text: str = values.get(found[2], found[0])
        return text.zfill(min(int(found[1] or 0), 10)) if found[2] in "AaJjnt" else text

    return re.sub(r"%([0-9]{0,3})(.)", value, pattern)


def read_end(
    path: str, job: Job, uid: int, most_bytes: int, *, is_own: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Yields the last bytes of a job's log in blocks, each with its offset.

    Only the job's user may own it, and only the job may have written it last. A link is followed
    only if root made it, or if `is_own` says that the caller is that user.

    Raises:
        FileNotFoundError: There is no such file.
        UnreadError: There is, and it may not or cannot be read.
    """
    # Under a name without the job's id, whatever comes later may be the next job's.
    ids = filter(None, (job["job_id_raw"], job["job_id"].partition("_")[0]))
    is_named = any(re.search(f"(?<![0-9])0*{re.escape(it)}(?![0-9])", path) for it in ids)
    checked_size = partial(_checked_size, job, uid, _EPILOG_S if is_named else _SLACK_S)
    try:
        with ExitStack() as stack:
            file = _open(os.path.realpath(path) if is_own else path, stack, checked_size)
            size = checked_size(os.fstat(file))
            for offset in range(max(size - most_bytes, 0), size, 2**21):
                yield offset, os.pread(file, min(2**21, size - offset), offset)
    except FileNotFoundError:
        raise
    except (OSError, ValueError) as error:
        is_denied = isinstance(error, PermissionError)
        raise UnreadError("permission is denied" if is_denied else "it cannot be opened") from None


def _open(path: str, stack: ExitStack, check: Callable[[os.stat_result], object]) -> int:
    """Opens one part at a time, each in the folder before it, so that none can be swapped."""

    def opened(name: str, flags: int, within: int | None) -> int:
        file = os.open(name, flags, dir_fd=within)
        stack.callback(os.close, file)
        return file

    *folders, name = PurePosixPath(path).parts
    folder, links = None, 0
    while folders:
        part = folders.pop(0)
        if not stat.S_ISLNK((found := os.lstat(part, dir_fd=folder)).st_mode):
            folder = opened(part, _FOLDER, folder)
            continue
        # As /home often is: root's own link, where nobody else can replace it.
        above, links = os.fstat(folder or 0), links + 1
        if found.st_uid or above.st_uid or above.st_mode & 0o022 or links > _MOST_LINKS:
            raise UnreadError("its path holds a link")
        folders[:0] = PurePosixPath(os.readlink(part, dir_fd=folder)).parts
    # Merely to open a pipe, a device or a file on tape has effects.
    check(os.lstat(name, dir_fd=folder))
    return opened(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, folder)


def _checked_size(job: Job, uid: int, after_s: float, found: os.stat_result) -> int:
    if not stat.S_ISREG(found.st_mode):
        raise UnreadError("it is a link" if stat.S_ISLNK(found.st_mode) else "it is no plain file")
    if found.st_uid != uid:
        raise UnreadError("another user owns it")
    start_s, end_s = job["started_at"].timestamp(), job["ended_at"].timestamp()
    if not start_s - _SLACK_S <= found.st_mtime <= end_s + after_s:
        raise UnreadError("it was last written at another time than the job ran")
    return found.st_size
