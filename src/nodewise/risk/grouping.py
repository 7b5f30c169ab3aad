"""Numbers and orders rows in memory by their keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.risk.evidence import Array

# Keys that span up to this many values for each row are numbered from a table, without a sort.
_DENSE = 4


def order_by(key: Array) -> Array:
    """Returns the stable order of whole numbers. Sorting values is far quicker than `argsort`."""
    if not len(key):
        return np.empty(0, np.int64)
    offset, bits = (key - key.min()).astype(np.int64, copy=False), len(key).bit_length()
    width = int(offset.max()).bit_length()
    if width <= 16:
        # NumPy has a radix sort for short integers.
        return np.argsort(offset.astype(np.uint16), kind="stable")
    if width + bits > 63:
        return np.argsort(offset, kind="stable")
    return np.asarray(np.sort(offset << bits | np.arange(len(key))) & (1 << bits) - 1)


def grouped(*keys: Array) -> Array:
    """Returns a number from 0 for each combination of `keys`, in their order."""
    group, groups = np.zeros(len(keys[0]), np.int64), 1
    for key in keys if len(group) else ():
        least = key.min()
        if (values := int(key.max()) - int(least) + 1) == 1:
            continue
        offset = key - least
        if groups * values >= 2**63:
            group, offset = _ranks(group, groups), _ranks(offset, values)
            groups, values = int(group.max()) + 1, int(offset.max()) + 1
        group *= values
        group += offset
        groups *= values
    return _ranks(group, groups)


def coded(column: pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Returns a number for each value, -1 for null, and the value that each number stands for."""
    encoded = pc.dictionary_encode(column).combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary


def ranked(codes: Array, values: pa.Array) -> Array:
    """Returns the numbers from `coded` changed to follow the values' order, with null last."""
    place = np.full(len(values) + 1, len(values))
    place[pc.sort_indices(values).to_numpy()] = np.arange(len(values))
    return np.asarray(place[codes])


def _ranks(key: Array, span: int) -> Array:
    if span <= _DENSE * len(key):
        taken = np.zeros(span, bool)
        taken[key] = True
        return np.asarray((np.cumsum(taken) - 1)[key])
    order, ranks = order_by(key), np.empty(len(key), np.int64)
    in_order = key[order]
    ranks[order] = np.cumsum(np.diff(in_order, prepend=in_order[:1]) > 0)
    return ranks
