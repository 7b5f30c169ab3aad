"""Settings for waste, the failure study and advice."""

from typing import Annotated

from pydantic import Field

from nodewise.domain.settings.section import Amount, Count, Section, Share


class Waste(Section):
    """What counts as waste."""

    low_use_share: Share = 0.15
    """A job that used less of its allocation than this wasted its idle hours."""
    underused_share: Share = 0.15
    """A node is underused if its jobs used less than this share of their GPUs."""
    underused_min_jobs: Count = 5
    """A node is judged only on this many measured jobs or more."""


class Failures(Section):
    """Thresholds of the failure study."""

    early_minutes: Amount = 6.0
    """A job that fails within this many minutes of its start fails early."""
    retry_tries: Annotated[int, Field(ge=2)] = 8
    """A retry loop is at least this many tries in a row that fail the same way."""
    retry_gap_hours: Amount = 2.0
    """A job submitted later than this after a failure is not a retry of it."""
    burst_users: Annotated[int, Field(ge=2)] = 5
    """A burst fails the jobs of at least this many users within an hour."""
    burst_false_alarm_probability: Share = 0.05
    """The accepted chance of reporting any burst in a selection that has none."""


class Runs(Section):
    """What counts as a training run, and what a break costs it."""

    min_gpus: Annotated[float, Field(ge=1, le=1e6)] = 2
    """A run holds at least this many GPUs."""
    min_hours: Annotated[float, Field(ge=0, le=1e6)] = 12
    """Its attempts ran for at least this long in all."""
    gap_hours: Annotated[float, Field(ge=0, le=720)] = 24
    """A job submitted later than this after a break or a timeout begins another run."""
    checkpoint_minutes: Annotated[float, Field(ge=0, le=1e6)] = 60
    """How often a run is assumed to save its work."""


class Advice(Section):
    """How advice is derived."""

    max_kill_rate: Share = 0.02
    """The share of advised jobs that the advice may kill. The margins are calibrated to it."""
    min_runs: Count = 10
    """A kind of job gets no advice until this many of its recent runs have completed."""
    history_runs: Annotated[int, Field(ge=1, le=1_000_000)] = 200
    """Among how many of a kind's latest runs its kills and measured runs are counted."""
    max_unfinished_share: Amount = 0.25
    """No advice while a kind's unfinished jobs outnumber this share of those runs."""
    calibration_days: Annotated[int, Field(ge=1, le=3650)] = 90
    """How many days of the site's history the margins are calibrated on."""
    busy_gpu_share: Share = 0.5
    """A kind of job that has used more of its GPUs than this is not moved to a smaller model."""
