import pytest

from support import drilling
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


@pytest.fixture(scope="session")
def awkward(new_workspace):
    """A server on the site of `support.drilling`, for each of its roles."""
    with serving(drilling.load_awkward(new_workspace(drilling.SETTINGS)), public=True) as running:
        yield running
