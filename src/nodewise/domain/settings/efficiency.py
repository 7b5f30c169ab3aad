"""Settings for the efficiency analyses."""

from typing import Annotated

from pydantic import Field

from nodewise.domain.settings.section import Amount, Count, Section, Share

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Exemptions(Section):
    """Jobs to leave out."""

    exempt_users: list[str] = Field(default_factory=list)
    """Leave out these users' jobs."""
    exempt_accounts: list[str] = Field(default_factory=list)
    """Leave out these accounts' jobs."""
    exempt_partitions: list[str] = Field(default_factory=list)
    """Leave out the jobs in these partitions."""
    exempt_qos: list[str] = Field(default_factory=list)
    """Leave out the jobs with these qualities of service."""


class Rule(Exemptions):
    """What every efficiency rule has."""

    enabled: bool = True
    """Whether the rule is checked."""
    min_hours: Amount = 100
    """List a user whose jobs reach this many of the hours that the rule counts."""


class GpuIdleNow(Rule):
    """A running job is not using its GPUs."""

    min_hours: Amount = 1
    """List a user whose running jobs have held this many idle GPU-hours."""
    min_idle_minutes: Amount = 60
    """How long a job's GPUs must have been idle. Loading data takes a while."""


class GpuZeroUse(Rule):
    """Jobs never used their GPUs."""

    min_hours: Amount = 24
    """List a user with this many GPU-hours at no use."""


class GpuLowUse(Rule):
    """A user's jobs use little of their GPUs."""

    max_share: Share = 0.15
    """List a user whose mean GPU use, weighted by GPU-hours, is under this."""


class GpuTooPowerful(Rule):
    """One-GPU jobs would have done as well on a smaller model."""

    min_hours: Amount = 24
    """List a user with this many GPU-hours in such jobs."""
    max_share: Share = 0.15
    """The job's GPU use is under this, and a smaller GPU of the site holds its peak VRAM."""


class GpuExcessCores(Rule):
    """GPU jobs hold more cores than go with their GPUs, and do not use them."""

    min_hours: Amount = 500
    """List a user with this many core-hours above the limit."""
    cores_per_gpu: Positive | None = None
    """The limit. Default: the cores per GPU of the job's nodes, from the inventory."""
    max_share: Share = 0.8
    """A job with this CPU efficiency or more needs its cores."""


class GpuExcessRam(Rule):
    """GPU jobs hold more RAM than goes with their GPUs, and do not use it."""

    min_hours: Amount = 24
    """List a user with this many GPU-hours in such jobs."""
    ram_gib_per_gpu: Positive | None = None
    """The limit. Default: the RAM per GPU of the job's nodes, from the inventory."""
    max_share: Share = 0.8
    """A job with this RAM efficiency or more needs its RAM."""


class GpuSpread(Rule):
    """GPU jobs are spread over more nodes than they need."""

    min_hours: Amount = 24
    """List a user with this many GPU-hours in such jobs."""
    gpus_per_node: Positive | None = None
    """What one node holds. Default: the mean of the job's nodes, from the inventory."""


class GpuTimeLimit(Rule):
    """A user's completed GPU jobs use little of their time limits."""

    min_hours: Amount = 1000
    """List a user who asked for this many GPU-hours more than they ran."""
    max_share: Share = 0.2
    """List a user whose jobs together ran for less than this share of their limits."""


class CpuZeroUse(Rule):
    """Jobs without GPUs never used their cores."""

    max_share: Share = 0.01
    """CPU efficiency under this counts as none, as even a waiting job uses some."""


class CpuLowUse(Rule):
    """A user's jobs without GPUs use little of their cores."""

    min_hours: Amount = 1000
    """List a user with this many idle core-hours."""
    max_share: Share = 0.5
    """List a user whose mean CPU efficiency, weighted by core-hours, is under this."""


class CpuExcessRam(Rule):
    """A user's jobs without GPUs use little of their RAM."""

    min_hours: Amount = 10_000
    """List a user with this many GiB-hours of RAM above their jobs' peaks."""
    max_share: Share = 0.2
    """List a user whose mean RAM efficiency, weighted by GiB-hours, is under this."""


class CpuSerial(Rule):
    """Jobs hold many cores and keep one busy."""

    min_cores: Count = 4
    """Only jobs with this many cores or more."""


class CpuSpread(Rule):
    """Jobs without GPUs are spread over more nodes than they need."""

    cores_per_node: Positive | None = None
    """What one node holds. Default: the mean of the job's nodes, from the inventory."""


class CpuTimeLimit(Rule):
    """A user's completed jobs without GPUs use little of their time limits."""

    min_hours: Amount = 10_000
    """List a user who asked for this many core-hours more than they ran."""
    max_share: Share = 0.2
    """List a user whose jobs together ran for less than this share of their limits."""


class Efficiency(Exemptions):
    """Thresholds of the efficiency, VRAM and hoarding analyses. `waste` ignores them."""

    min_minutes: Amount = 10
    """Rankings skip jobs that ran for less than this."""
    min_jobs: Count = 5
    """Rankings skip users with fewer jobs than this."""
    partition_vram_gib: dict[str, Positive] = Field(default_factory=dict)
    """The memory of one GPU in partitions that have a single size, as `{ superpod = 80 }`."""
    vram_margin_share: Share = 0.1
    """A job fits a smaller GPU if that holds its peak VRAM and this share more."""

    gpu_idle_now: GpuIdleNow = Field(default_factory=GpuIdleNow)
    gpu_zero_use: GpuZeroUse = Field(default_factory=GpuZeroUse)
    gpu_low_use: GpuLowUse = Field(default_factory=GpuLowUse)
    gpu_too_powerful: GpuTooPowerful = Field(default_factory=GpuTooPowerful)
    gpu_excess_cores: GpuExcessCores = Field(default_factory=GpuExcessCores)
    gpu_excess_ram: GpuExcessRam = Field(default_factory=GpuExcessRam)
    gpu_spread: GpuSpread = Field(default_factory=GpuSpread)
    gpu_time_limit: GpuTimeLimit = Field(default_factory=GpuTimeLimit)
    cpu_zero_use: CpuZeroUse = Field(default_factory=CpuZeroUse)
    cpu_low_use: CpuLowUse = Field(default_factory=CpuLowUse)
    cpu_excess_ram: CpuExcessRam = Field(default_factory=CpuExcessRam)
    cpu_serial: CpuSerial = Field(default_factory=CpuSerial)
    cpu_spread: CpuSpread = Field(default_factory=CpuSpread)
    cpu_time_limit: CpuTimeLimit = Field(default_factory=CpuTimeLimit)
