"""Settings for LSF's records."""

from typing import Literal

from nodewise.domain.settings.section import Section


class Lsf(Section):
    """What LSF's records do not say of a plain `rusage[mem=N]`."""

    memory_unit: Literal["KB", "MB", "GB", "TB"] = "MB"
    """Its unit: your `LSF_UNIT_FOR_LIMITS`."""
    memory_per: Literal["host", "task", "job"] = "host"
    """What it is for: `task` if you set `RESOURCE_RESERVE_PER_TASK`."""
