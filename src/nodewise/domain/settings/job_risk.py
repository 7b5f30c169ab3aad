"""Settings for the job models."""

from typing import Annotated

from pydantic import Field

from nodewise.domain.settings.section import Section, Share


class JobRisk(Section):
    """How the job models are fitted."""

    trials: Annotated[int, Field(ge=0, le=200)] = 4
    """Sets of hyperparameters to try against the default ones. 0 skips the search."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds the search, the trees and the intervals."""
    training_jobs: Annotated[int, Field(ge=500)] = 40_000
    """The most jobs that one fit learns from: the latest to have ended."""
    refit_growth_share: Annotated[float, Field(ge=0.005, le=1)] = 0.03
    """A backtest refits the model each time the history has grown by this share."""
    train_after_days: Annotated[float, Field(gt=0, le=3650)] = 7
    """`sync --train` trains the job model once it lacks this many days of data."""
    risky_probability: Share = 0.5
    """A job at or above this probability counts as predicted to fail."""
