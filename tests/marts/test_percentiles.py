"""Percentiles from bins equal NumPy's, however the values were divided among files."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodewise.domain.settings.general import EngineSettings
from nodewise.marts.percentiles import binned, percentiles
from nodewise.store.duck import connect

SHARES = {"p0": 0.0, "p25": 0.25, "p50": 0.5, "p90": 0.9, "p100": 1.0}
# Ties, neighbours in one bin, and values far apart.
VALUES = st.none() | st.integers(0, 3) | st.integers(1000, 1100) | st.floats(0, 1e9)
ROWS = st.tuples(st.integers(0, 2), st.sampled_from(["a", "b", None]), VALUES)


@pytest.fixture(scope="module")
def engine():
    with connect(EngineSettings()) as made:
        yield made


@given(rows=st.lists(ROWS, min_size=1, max_size=60))
def test_percentiles_are_exact(engine, rows):
    files, groups, values = zip(*rows, strict=True)
    columns = [files, pa.array(groups, pa.string()), pa.array(values, pa.float64())]
    table = engine.provide(pa.table(columns, names=["file", "name", "size"]))
    bins = engine.keep(binned(table, ["file", "name"], "size"))
    found = {row.pop("name"): row for row in engine.rows(percentiles(bins, ["name"], SHARES))}
    assert found.keys() == set(groups)
    for name, row in found.items():
        own = [value for _, group, value in rows if group == name and value is not None]
        assert row == {
            key: pytest.approx(np.quantile(own, share), rel=1e-12) if own else None
            for key, share in SHARES.items()
        }
