"""Array types, and the few array operations that several stages share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Random = np.random.Generator


def chance(rng: Random, probability: float | Floats, count: int) -> Flags:
    """Return `count` flags, each true with the given probability."""
    return np.less(rng.random(count, dtype=np.float32), probability)


def around(rng: Random, median: float | Floats, spread: float, count: int) -> Floats:
    """Return log-normal values around a median; `spread` is the deviation of their logarithm."""
    return np.asarray(median * np.exp(spread * rng.standard_normal(count, dtype=np.float32)))


def whole(values: ArrayLike) -> Ints:
    """Truncate to 32-bit integers, which halves the memory of a column with one value per job."""
    return np.asarray(values).astype(np.int32)


def unfold(sizes: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes, return each member's group and its position in the group."""
    group = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    first = whole(np.cumsum(sizes) - sizes)
    return group, np.arange(len(group), dtype=np.int32) - first[group]
