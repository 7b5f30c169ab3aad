"""sacct's columns: their names, and what their values look like."""

import re
from dataclasses import dataclass

from nodewise.domain.sacct_fields import KINDS
from nodewise.sources.base import ReadOptions
from nodewise.sources.slurm.accounting.cells import JOB_ID_PATTERN, USED_COLUMNS
from nodewise.sources.slurm.accounting.values import DURATION_PATTERN

# Delimiters are replaced by this before a line is split, so no pattern can match across one.
CUT = "\0"


@dataclass(frozen=True)
class Shape:
    """What a column's values look like. Patterns are valid for both Python and RE2.

    Attributes:
        pattern: Matches every value, or every part of a value that holds the delimiter.
        holds: The punctuation that a value can hold; None for any text, line breaks included.
        usual: For free text, matches the first part of nearly every value.
        rarely_split: Its values seldom hold a delimiter, so another column is the likelier.
    """

    pattern: str
    holds: str | None = ""
    usual: str = r"[^\x00]*"
    rarely_split: bool = False

    @property
    def is_free(self) -> bool:
        """Whether it is free text, which can hold anything."""
        return self.holds is None

    def can_hold(self, delimiter: str) -> bool:
        """Returns whether a value can hold `delimiter`."""
        return self.holds is None or (len(delimiter) == 1 and delimiter in self.holds)


def _maybe(pattern: str) -> str:
    return f" *(?:{pattern}|Unknown|None|INVALID|UNLIMITED|Partition_Limit|N/A)? *"


_ANY = r"[^\x00]*"
_ID = f" *{JOB_ID_PATTERN} *"
_BY_KIND = {
    "id": Shape(_ID, holds=","),
    "raw id": Shape(_ID),
    "word": Shape(r" *[^\s\x00]* *"),
    "state": Shape(r" *(?:[A-Za-z_]+(?: by -?[0-9]+)?\+?)? *"),
    "exit code": Shape(_maybe("[0-9]+(?::[0-9]+){0,2}")),
    "time": Shape(_maybe(r"[A-Za-z, ]{0,15}[0-9][0-9A-Za-z:/.,+ -]{7,40}|0")),
    "duration": Shape(_maybe(f"{DURATION_PATTERN}|[0-9]+")),
    "number": Shape(_maybe(r"-?[0-9][0-9.,-]*[KMGTPE]?[cn?]?")),
    "tres": Shape(_maybe(r"[A-Za-z][^\s\x00=]*=[^\s\x00]*"), holds=","),
    "hosts": Shape(r" *(?:None assigned|[^\s\x00=]*) *", holds=","),
    "list": Shape(r" *[^\s\x00=]* *", holds=","),
    "line": Shape(r"[^\n\x00]*"),
    "features": Shape(r"[^\n\x00=]*", holds="|,"),
    "text": Shape(_ANY, holds=None),
    "command": Shape(_ANY, None, usual=r"(?:[^\s\x00]*(?:sbatch|srun|salloc|scrontab)[^\x00]*)?"),
    "path": Shape(_ANY, None, usual=r"(?:/[^\x00]*)?", rarely_split=True),
    "remark": Shape(_ANY, holds=None, rarely_split=True),
}
_SHAPES = {name: _BY_KIND[kind] for name, kind in KINDS.items()}
_BY_LOWER_CASE = {name.lower(): name for name in _SHAPES}
# What --map may name on its right, besides sacct's own columns.
_FOR_OUR_COLUMN = {
    "job_id": "JobID", "job_id_raw": "JobIDRaw", "job_name": "JobName", "user_name": "User",
    "partition_name": "Partition", "exit_code": "ExitCode", "submitted_at": "Submit",
    "eligible_at": "Eligible", "started_at": "Start", "ended_at": "End", "elapsed_s": "Elapsed",
    "nodes": "NodeList", "node_count": "NNodes", "cpus": "NCPUS", "cpu_used_s": "TotalCPU",
}  # fmt: skip
ID_COLUMNS = ("JobID", "JobIDRaw")
# No other kind of job table has these.
TELLTALES = frozenset({"JobIDRaw", "MaxRSS", "TotalCPU", *(n for n in KINDS if KINDS[n] == "tres")})

DEFAULT = ("JobID", "JobName", "Partition", "Account", "AllocCPUS", "State", "ExitCode")
_XDMOD = (
    "JobID JobIDRaw Cluster Partition {} Account Group GID User UID Submit Eligible Start End "
    "Elapsed ExitCode State NNodes NCPUS ReqCPUS ReqMem {} Timelimit NodeList JobName"
)
# The layouts that are recognised without a header: Open XDMoD's, oldest first, and sacct's own.
# Of two that fit, the earlier is taken: every job has a ReqTRES, but few have a ReqGRES.
USUAL_LAYOUTS = (
    *(
        tuple(_XDMOD.format(qos, resources).split())
        for qos, resources in (
            ("", ""),
            ("", "ReqGRES ReqTRES"),
            ("", "ReqTRES AllocTRES"),
            ("QOS", "ReqTRES AllocTRES"),
        )
    ),
    DEFAULT,
)


def shape_of(name: str) -> Shape:
    """Returns what a column's values look like. An unknown column may hold anything."""
    return _SHAPES.get(name, _BY_KIND["remark"])


def is_known(name: str) -> bool:
    """Returns whether `name` is one of sacct's columns, as `column_named` spells it."""
    return name in _SHAPES


def column_named(label: str, options: ReadOptions, *, may_be_cut: bool = False) -> str:
    """Returns sacct's name for a header's label, or the label itself if it is not sacct's.

    A label may have any letter case, and a width as in `JobName%30`. In a fixed-width header it
    `may_be_cut`, as in `ConsumedEn`.
    """
    label = re.sub(r"%-?[0-9]+$", "", label.strip(" \t\"'\ufeff"))
    mapping = {theirs.lower(): ours for theirs, ours in options.mapping.items()}
    if ours := mapping.get(label.lower()):
        return _FOR_OUR_COLUMN.get(ours) or _BY_LOWER_CASE.get(ours.lower(), ours)
    key = re.sub("[ _-]", "", label.lower())
    if key not in _BY_LOWER_CASE and may_be_cut and len(key) > 3:
        longer = [name for name in _SHAPES if name.lower().startswith(key.rstrip("+"))]
        if len(longer) == 1 and longer[0] in USED_COLUMNS:
            return longer[0]
    return _BY_LOWER_CASE.get(key, label)
