import pytest

from support.job_history import FAST, history
from support.records import load


@pytest.fixture(scope="session")
def rows():
    return history()


@pytest.fixture(scope="session")
def loaded(new_workspace):
    """Makes a workspace that holds some tables, with settings that keep fits few."""

    def make(toml=FAST, **tables):
        workspace = new_workspace(toml)
        load(workspace, **tables)
        return workspace

    return make


@pytest.fixture(scope="session")
def site(loaded, rows):
    """A workspace with `rows` and a trained model. Tests must not change it."""
    workspace = loaded(jobs=rows)
    workspace.train()
    return workspace
