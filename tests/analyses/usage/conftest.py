import pytest

from support.records import load


@pytest.fixture(scope="session")
def loaded(new_workspace):
    """Makes a workspace from settings and canonical rows."""

    def make(toml="", **tables):
        workspace = new_workspace(f'[site]\ntimezone = "UTC"\n{toml}')
        load(workspace, **tables)
        return workspace

    return make
