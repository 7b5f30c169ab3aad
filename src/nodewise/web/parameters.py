"""What each question takes. No parameter names a file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nodewise.domain.selection import FILTERS, Selection

Text = Annotated[str, Field(max_length=1000)]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Names = Annotated[list[Name], Field(max_length=500)]
Probability = Annotated[float, Field(ge=0, le=1)]
Breakdown = Literal["user", "account", "partition", "node", "gpu-model", "month", "cluster"]

MOST_ROWS = 10**9
LONGEST_SCRIPT = 256 * 1024


class Parameters(BaseModel):
    """None at all. Each attribute's docstring becomes its description in OpenAPI."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def stated(self, *names: str) -> dict[str, Any]:
        """Returns those of the named parameters that have a value."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Selected(Parameters):
    """A time window and filters."""

    since: Text | None = None
    """The start of the window: a date, a time, or a span before the data's end such as `30d`."""
    until: Text | None = None
    """The end of the window, itself excluded, in the same forms."""
    month: Text | None = None
    """A calendar month in place of those two: `2025-03`, or `last`."""
    cluster: Names = []
    """Keep these clusters. Repeat a filter to give several names."""
    partition: Names = []
    """Keep these partitions."""
    user: Names = []
    """Keep these users' jobs."""
    account: Names = []
    """Keep these accounts' jobs."""
    node: Names = []
    """Keep these nodes."""
    gpu_model: Names = []
    """Keep these GPU models, in any spelling."""

    def selection(self) -> Selection:
        """Returns the window and filters."""
        given = ("since", "until", "month", *FILTERS)
        return Selection(**{name: getattr(self, name) or None for name in given})


class Priced(Selected):
    """A selection whose GPU-hours have a cost."""

    gpu_price: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """The price of an hour on every GPU model, instead of the site's prices."""


class Judged(Selected):
    """A selection whose nodes are put in bands."""

    watch_probability: Probability | None = None
    """From this chance of a fault within 7 days, a node is in the band `watch`."""
    critical_probability: Probability | None = None
    """From this chance of a fault within 7 days, a node is in the band `critical`."""
    false_discovery_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of flagged nodes that may be healthy, on average."""


class Overview(Priced, Judged):
    """A selection with costs and bands."""


class BrokenDown(Priced):
    """A selection and its breakdown."""

    by: Breakdown | None = None
    """Break the result down by this."""


class Efficiency(BrokenDown):
    """A selection, its breakdown and a rule."""

    rule: Name | None = None
    """Check only this rule, such as `gpu_zero_use`."""


class Arranged(Parameters):
    """Which rows of a table to give."""

    where: Annotated[list[Name], Field(max_length=20)] = []
    """Keep the rows that meet these conditions, such as `gpu_hours>100`."""
    sort: Name | None = None
    """A column to sort by, highest first, or `COLUMN:asc`."""
    limit: Annotated[int, Field(ge=0, le=MOST_ROWS)] | None = None
    """The most rows to give; 0 for all."""
    offset: Annotated[int, Field(ge=0, le=MOST_ROWS)] = 0
    """How many rows to skip."""


class JobList(Priced, Arranged):
    """A search for jobs. The engine arranges the rows, as there may be millions."""

    state: Names = []
    """Keep jobs in these states, such as `FAILED`."""
    search: Text | None = None
    """Keep jobs with each of these words in an id, name, user, account, partition or node."""


class OneJob(Priced):
    """A job."""

    job_id: Name
    """The id as Slurm shows it, or the raw id."""


class SomeNodes(Judged):
    """A node, or several to compare."""

    name: Annotated[list[Name], Field(min_length=1, max_length=16)]
    """The node's name. Repeat it to compare several."""


class Placement(Judged):
    """What a job needs. `partition` and `gpu_model` are requirements too."""

    gpus: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """GPUs in all."""
    vram: Name | None = None
    """Memory of each GPU, such as `40G`."""
    cpus: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """Cores in all."""
    mem: Name | None = None
    """RAM on each node, such as `64G`."""
    nodes: Annotated[int, Field(ge=1, le=10**6)] = 1
    """How many nodes the job is spread over."""
    time: Name | None = None
    """Its run time in Slurm's forms, such as `4:00:00`. Default: a day."""
    top: Annotated[int, Field(ge=1, le=10**5)] = 5
    """How many of the best and the worst nodes to give."""
    weights: bool = False
    """Give `scontrol` weight lines in place of an exclude list."""


class Submission(Parameters):
    """A job about to be submitted, or a queued one."""

    script_text: Annotated[str, Field(max_length=LONGEST_SCRIPT)] | None = None
    """The text of a batch script. Only its `#SBATCH` lines are read, and nothing is run."""
    options: Text | None = None
    """Options as `sbatch` takes them, such as `--gpus=2 -t 60`. They override the script's."""
    job_id: Name | None = None
    """A queued job, instead of a script and options."""
    user: Name | None = None
    """Who submits it. For someone who sees only their own jobs, it is always they."""
    cluster: Name | None = None
    """The job's cluster."""
    partition: Name | None = None
    """The job's partition."""
    gpu_model: Name | None = None
    """The job's GPU model."""
    until: Text | None = None
    """Ask as of this moment."""


class Backtest(Selected):
    """A selection and its test period."""

    test_from: Name | None = None
    """The start of the test period. Default: the last 30%."""


class JobBacktest(Backtest):
    """A backtest of the job model."""

    protocol: Literal["submission", "running", "published"] = "submission"
    """Judge at submission, from telemetry so far, or in the published set-up with hindsight."""


class AdviceBacktest(Backtest, BrokenDown):
    """A backtest of the advice."""


class Inbox(Selected):
    """A selection of warnings."""

    all: bool = False
    """List all current warnings, not only those most worth attention."""


class Explained(Selected):
    """A node, a job or a warning to put into words."""

    kind: Literal["node", "job", "warning"]
    """What `name` names."""
    name: Name
    """The node's name, or the job's or warning's id."""
    reword: bool = False
    """Use the language model in the settings, if there is one. It may take a while."""


class Marking(Parameters):
    """Some warnings to take out of the inbox."""

    ids: Annotated[list[Name], Field(min_length=1, max_length=500)]
    """The warnings' ids."""
    note: Text | None = None
    """Kept with them, such as a ticket's number."""


class Acknowledgement(Marking):
    """Warnings that have been seen to."""

    undo: Annotated[bool, Field(strict=True)] = False
    """Take back an acknowledgement or a snooze instead."""


class Snooze(Marking):
    """Warnings that can wait."""

    duration: Name = "7d"
    """How long, as `12h`, `3d` or `2w`, from the end of the data."""


class Report(Priced):
    """A report. `user` or `account` makes it theirs; with neither it is the cluster's."""

    format: Literal["html", "pdf"] = "html"
    """The file's format."""
    short: bool = False
    """Only the summary, the cost and, for a cluster, the worst nodes."""


class Search(Parameters):
    """Part of a name."""

    q: Annotated[str, Field(max_length=200)] = ""
    """Part of a node's, user's, account's or job's name, or the start of a job's id."""
    top: Annotated[int, Field(ge=1, le=50)] = 5
    """The most matches of each kind."""
