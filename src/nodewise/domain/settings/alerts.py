"""Settings for warnings. The efficiency rules take their thresholds from `[efficiency]`."""

from typing import Annotated, Literal

from pydantic import Field

from nodewise.domain.settings.efficiency import Exemptions
from nodewise.domain.settings.section import Amount, Count, Section, Share

Severity = Literal["critical", "warning", "notice"]
_Days = Annotated[float, Field(gt=0, le=3650)]
_Hours = Annotated[float, Field(ge=0, le=87600)]


class WarningRule(Section):
    """What every warning rule has."""

    enabled: bool = True
    """Whether the rule is checked."""
    severity: Severity | None = None
    """`critical`, `warning` or `notice`, in place of the rule's own choice."""


class NodeCritical(WarningRule):
    """A node is in the band `critical`."""


class NodeWatch(WarningRule):
    """A node is in the band `watch`."""


class NeverStarts(WarningRule):
    """A pending job can never start."""


class NodeRising(WarningRule):
    """A node's risk is rising."""

    min_probability: Share = 0.05
    """Ignore a node whose chance of a fault within 7 days is still under this."""


class NodeXids(WarningRule):
    """A node reports hardware XIDs again and again."""

    window_days: _Days = 7
    """How far back XIDs count."""
    min_incidents: Annotated[int, Field(ge=1)] = 2
    """Warn from this many incidents."""
    incident_minutes: _Hours = 10
    """XIDs that follow each other within this time are one incident."""


class UnsafeReclaim(WarningRule):
    """An underused node shows signs of bad health."""

    window_days: _Days = 30
    """The period over which its use is measured."""


class ModelDrift(WarningRule):
    """Jobs no longer look like those that the model learnt from."""

    max_psi_score: Amount = 0.25
    """Warn above this population stability index in any input."""


class ModelTrust(WarningRule):
    """The job model is stale, badly calibrated or no better than its baseline."""

    max_age_days: _Days = 30
    """The model is stale once it lacks this many days of data."""
    max_calibration_error: Share = 0.1
    """The largest accepted mean gap between predicted and observed failure rates."""


class SourceStale(WarningRule):
    """A source has stopped giving data."""

    max_lag_hours: _Hours = 6
    """How far a live source may be behind the clock."""
    max_telemetry_lag_hours: _Hours = 48
    """How far GPU samples that were loaded from files may be behind the jobs."""


class JobAtRisk(WarningRule, Exemptions):
    """A large running job is likely to fail."""

    min_probability: Share = 0.5
    """Warn from this chance of failing or timing out."""
    min_gpus: Amount = 8
    """A job with this many GPUs is large."""
    min_gpu_hours: Amount = 48
    """So is one that has held this many GPU-hours."""


class RetryLoop(WarningRule, Exemptions):
    """A job is resubmitted and keeps failing. `[failures]` defines a loop."""

    recent_days: _Days = 3
    """Warn if the loop's last failure is this recent."""


class RunBreaker(WarningRule):
    """One node keeps breaking a training run. `[runs]` defines a run."""


class FailureBurst(WarningRule, Exemptions):
    """Many users' jobs failed at once. `[failures]` defines a burst."""

    recent_days: _Days = 3
    """Warn if the burst is this recent."""
    baseline_days: _Days = 60
    """The period before that which gives each user's usual failure rate."""


class Budget(WarningRule):
    """An account's budget is running out."""

    days_ahead: _Days = 60
    """Warn this long before the day on which it will, at its recent pace."""


class Warnings(Exemptions):
    """How warnings open, clear and are listed."""

    exempt_nodes: list[str] = Field(default_factory=list)
    """Never warn of these nodes."""
    window_days: _Days = 7
    """The period that the efficiency rules add hours over, and that a warning's worth covers."""
    notice_share: Share = 0.01
    """A user's waste is only a notice if it cost under this share of the cluster's jobs."""
    inbox_size: Count = 10
    """The most warnings in the inbox. Critical ones are always listed."""
    inbox_per_rule: Count | None = None
    """The most of those from any one rule. Without it, worth alone decides."""
    clear_hours: _Hours = 48
    """A warning about a node, user or model clears once its cause has been absent this long."""
    reopen_days: _Days = 7
    """A warning that returns this soon after clearing is the same one, and is not announced."""
    keep_days: _Days = 90
    """How long a cleared warning and its outcome are kept."""

    node_critical: NodeCritical = Field(default_factory=NodeCritical)
    node_watch: NodeWatch = Field(default_factory=NodeWatch)
    node_rising: NodeRising = Field(default_factory=NodeRising)
    node_xids: NodeXids = Field(default_factory=NodeXids)
    unsafe_reclaim: UnsafeReclaim = Field(default_factory=UnsafeReclaim)
    model_drift: ModelDrift = Field(default_factory=ModelDrift)
    model_trust: ModelTrust = Field(default_factory=ModelTrust)
    source_stale: SourceStale = Field(default_factory=SourceStale)
    never_starts: NeverStarts = Field(default_factory=NeverStarts)
    job_at_risk: JobAtRisk = Field(default_factory=JobAtRisk)
    retry_loop: RetryLoop = Field(default_factory=RetryLoop)
    run_breaker: RunBreaker = Field(default_factory=RunBreaker)
    failure_burst: FailureBurst = Field(default_factory=FailureBurst)
    budget: Budget = Field(default_factory=Budget)
