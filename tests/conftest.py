import gc
import itertools
import os

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, Phase, settings

import nodewise
from nodewise.cli import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    # An example may take seconds, which makes shrinking one take minutes.
    phases=[Phase.explicit, Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # As in the command's own process. Idle threads would spin while another worker waits.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    gc.set_threshold(50_000)


def pytest_collection_finish():
    # All that has been imported stays, so the collector need not walk it again.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _apart_from_this_machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        patch.delenv("NODEWISE_WORKSPACE", raising=False)
        # Should Slurm's commands be installed, they fail at once and look for no controller.
        patch.setenv("SLURM_CONF", os.devnull)
        patch.delenv("COLUMNS", raising=False)
        yield


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    """Makes an empty workspace, with the given text as its settings."""
    root, numbers = tmp_path_factory.mktemp("workspaces"), itertools.count()

    def make(toml=None):
        folder = root / str(next(numbers))
        if toml is not None:
            folder.mkdir()
            (folder / "nodewise.toml").write_text(toml)
        return nodewise.open(folder)

    return make


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()


@pytest.fixture(scope="session")
def run():
    """Runs a command on a workspace. An unexpected exception fails the test."""

    def invoke(workspace, *arguments, **options):
        words = ["--workspace", workspace.path, *arguments]
        return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False, **options)

    return invoke


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    """A simulated cluster's files and planted truths."""
    from nodewise.simulator import simulate

    return simulate(tmp_path_factory.mktemp("simulation"))


@pytest.fixture(scope="session")
def simulated(new_workspace, simulation):
    """A workspace with that cluster. Tests share it, so they must not load into it."""
    loaded = new_workspace()
    loaded.ingest(*simulation.files, strict=True)
    return loaded


@pytest.fixture
def fake_library(tmp_path_factory, monkeypatch):
    """Gives the renderers' processes a module of this source in place of a drawing library."""
    from nodewise.render.svg import CHART_RENDERER
    from nodewise.reports.formats import PDF_RENDERER

    def restart():
        CHART_RENDERER.close()
        PDF_RENDERER.close()

    def replace(name, source):
        folder = tmp_path_factory.mktemp("library")
        (folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        restart()

    yield replace
    restart()
