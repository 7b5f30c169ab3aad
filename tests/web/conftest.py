import pytest

from support.server import serving
from support.site import SETTINGS, load_site


@pytest.fixture(scope="session")
def small_site(new_workspace):
    """Tests share it, so they must not change its jobs or settings."""
    return load_site(new_workspace(SETTINGS))


@pytest.fixture(scope="session")
def server(small_site):
    with serving(small_site) as running:
        yield running
