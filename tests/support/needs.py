"""Skips for what a machine may lack. In CI, a missing program fails instead."""

import os
import shutil
from pathlib import Path

import pytest

_BESIDE_CHECKOUT = Path(__file__).resolve().parents[3] / "shared" / "data"
TRACES = Path(os.environ.get("NODEWISE_TRACES", _BESIDE_CHECKOUT))


def trace(relative):
    """The path of a real trace, which the repository may not hold."""
    if not (TRACES / relative).exists():
        pytest.skip(f"the real trace {relative} is not there; set NODEWISE_TRACES")
    return TRACES / relative


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of a system program."""
    found = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    return found or unavailable(f"{name} is not installed")
