"""The array types of the node models, and the ways in from a table."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Floats = npt.NDArray[np.float64]
Ints = npt.NDArray[np.int64]
Flags = npt.NDArray[np.bool_]


def floats(data: pa.Table, column: str) -> Floats:
    """Returns a column as numbers, with NaN for null."""
    return np.asarray(data[column].cast(pa.float64(), safe=False).to_numpy(), dtype=np.float64)


def ints(data: pa.Table, column: str) -> Ints:
    """Returns a column that has no nulls as integers."""
    return np.asarray(data[column].to_numpy(), dtype=np.int64)


def totals(group: Ints, values: Floats | Flags, size: int = 0) -> Floats:
    """Returns the sum of `values` in each group, for at least `size` groups."""
    return np.bincount(group, values, size).astype(np.float64, copy=False)
