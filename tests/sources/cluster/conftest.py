from pathlib import Path

import pytest

from support.staged import stage


@pytest.fixture(scope="session")
def captured():
    """What a real Slurm 22.05 printed."""
    return Path(__file__).parents[2] / "data" / "cluster"


@pytest.fixture
def read(workspace, tmp_path):
    def read_text(text, **options):
        (path := tmp_path / "output.txt").write_text(text)
        return stage(workspace, path, **options)

    return read_text
