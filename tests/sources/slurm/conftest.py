import pytest

from support.staged import stage


@pytest.fixture(scope="session")
def read(new_workspace, tmp_path_factory):
    """Reads text as a file of jobs, without storing them."""
    empty, path = new_workspace(), tmp_path_factory.mktemp("sacct") / "jobs.txt"

    def read_text(content, *, into=empty, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return stage(into, path, **options)

    return read_text
