"""Settings for what some formats' records leave in doubt."""

from typing import Literal

from pydantic import Field

from nodewise.domain.settings.section import Section


class Kubernetes(Section):
    """How to read pods."""

    user_labels: list[str] = Field(default_factory=lambda: ["user", "userName"])
    """The labels that may name a pod's user. A pod with none of them is its namespace's."""


class Lsf(Section):
    """What LSF's records do not say of a plain `rusage[mem=N]`."""

    memory_unit: Literal["KB", "MB", "GB", "TB"] = "MB"
    """Its unit: your `LSF_UNIT_FOR_LIMITS`."""
    memory_per: Literal["host", "task", "job"] = "host"
    """What it is for: `task` if you set `RESOURCE_RESERVE_PER_TASK`."""


class Unity(Section):
    """How to read the columns that Unity's documentation leaves in doubt."""

    time_limit_unit: Literal["minutes", "seconds"] = "minutes"
    """The unit of `TimeLimit`."""
    memory_unit: Literal["mib", "bytes"] = "mib"
    """The unit of `Memory`."""
    memory_per: Literal["node", "job"] = "node"
    """Whether `Memory` is for each node or for the whole job."""
    gpu_usage: Literal["peak", "mean"] = "peak"
    """Whether `GPUComputeUsage` is the highest sample or the mean over time."""
    cpu_usage_of: Literal["allocation", "core"] = "allocation"
    """What `CPUComputeUsage` is a percentage of: all the job's cores, or one."""
    skip_accounts: list[str] = Field(default_factory=list)
    """Accounts whose jobs are not loaded. Unity's own reports leave out `root`."""
    skip_partitions: list[str] = Field(default_factory=list)
    """Partitions whose jobs are not loaded. Unity's own reports leave out `building`."""
    skip_qos: list[str] = Field(default_factory=list)
    """QOS whose jobs are not loaded. Unity's own reports leave out `updates`."""
