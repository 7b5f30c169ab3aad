"""The registry of schedulers."""

from importlib import import_module

from nodewise.domain.schedulers import SCHEDULER_KEYS
from nodewise.sources.scheduler import Scheduler

SCHEDULERS: dict[str, Scheduler] = {
    folder: import_module(f"nodewise.sources.{folder}.scheduler").SCHEDULER
    for folder in SCHEDULER_KEYS
}
# That of a cluster whose files did not tell.
USUAL = SCHEDULERS["slurm"]
