"""How much of the machine nodewise takes. The defaults are polite on a shared login node."""

import os
from pathlib import Path

from nodewise.domain.settings.general import EngineSettings

_MOST_THREADS = 8
_MOST_MEMORY = 3 * 2**30
_MEMORY_SHARE = 0.4


def thread_limit(settings: EngineSettings) -> int:
    """Returns how many threads to compute with."""
    if settings.threads:
        return settings.threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [int(quota) // int(period) for quota, period in _cgroup_limits("cpu.max")]
    return max(1, min(_MOST_THREADS, cores or 1, *quotas))


def memory_limit(settings: EngineSettings) -> int:
    """Returns the bytes that queries may hold before they spill to disk."""
    if settings.memory_gib:
        return int(settings.memory_gib * 2**30)
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    available = min([machine, *(int(limit) for (limit,) in _cgroup_limits("memory.max"))])
    return min(_MOST_MEMORY, int(available * _MEMORY_SHARE))


def _cgroup_limits(name: str) -> list[list[str]]:
    """Returns the words of a cgroup v2 file, for each group above this process that sets it."""
    try:
        own = Path(Path("/proc/self/cgroup").read_text().rsplit("::", 1)[1].strip())
        files = [Path(f"/sys/fs/cgroup{group}", name) for group in (own, *own.parents)]
        values = [file.read_text().split() for file in files if file.exists()]
    except (OSError, IndexError):
        return []
    return [words for words in values if words and words[0].isdigit()]
