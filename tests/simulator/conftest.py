import pytest
from simulator.slurm_text import read_jobs, read_nodes, rows


@pytest.fixture(scope="session")
def truth(simulation):
    return simulation.truth


@pytest.fixture(scope="session")
def jobs(simulation):
    return read_jobs(simulation.jobs_file)


@pytest.fixture(scope="session")
def nodes(simulation):
    return read_nodes(simulation.nodes_file)


@pytest.fixture(scope="session")
def events(simulation):
    return rows(simulation.events_file)
