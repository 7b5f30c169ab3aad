"""Makes the command's own process start quickly. The Python API is not affected."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Arrow, DuckDB and LightGBM import these merely because they are installed, which takes a
# second. No command uses them.
_UNUSED = ("pandas", "sklearn")
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, each with its size.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**24, -3: 2**25}
# M_ARENA_MAX. An arena takes 64 MiB of `ulimit -v`, and glibc would allow eight for each core.
_FEW_ARENAS = {-8: 16}


class _WithoutUnused(PathFinder):
    """Finds modules as if those were not installed.

    A None in `sys.modules` would crash Arrow, and a hook that raises would crash Spark.
    """

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return None if fullname in _UNUSED else super().find_spec(fullname, path, target)


def start_lightly() -> None:
    """Spares the process work that no command needs. Call it before any heavy import."""
    sys.meta_path[:] = [_WithoutUnused if each is PathFinder else each for each in sys.meta_path]
    # The matrices are small, and a login node's cores are shared.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's huge pages add 100 MiB to a question, and a virtual machine is slow to supply them.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    _tune_malloc(_FEW_ARENAS)
    # Imports make many objects and no garbage.
    gc.set_threshold(50_000)
    # A last collection would only delay the exit.
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Stops glibc from handing memory back after each piece of a file, only to ask for it again."""
    _tune_malloc(_MALLOC_OPTIONS)


def _tune_malloc(options: dict[int, int]) -> None:
    import ctypes

    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        for option, size in options.items():
            mallopt(option, size)
