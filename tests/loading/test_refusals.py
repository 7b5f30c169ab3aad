import io

import pytest

from nodewise.domain.errors import ArgumentError, InputError

GOOD = "JobID|State|Elapsed\n1|COMPLETED|00:10:00\n"
BAD = "JobID|State|Elapsed\n2|COMPLETED|soon\n3|FAILED|later\n"


def test_a_file_of_only_bad_rows_is_refused_and_creates_nothing(workspace, tmp_path):
    (tmp_path / "bad.txt").write_text(BAD)
    (tmp_path / "nodes.csv").write_text("node,gpus\ng1,4\n")
    before = list(workspace.path.rglob("*"))
    with pytest.raises(InputError, match=r"2 bad rows \(line 2: Elapsed 'soon'.*no good one"):
        workspace.ingest(tmp_path / "bad.txt", tmp_path / "nodes.csv")
    assert list(workspace.path.rglob("*")) == before


def test_one_spoiled_dump_does_not_hold_back_the_others(workspace, tmp_path):
    (tmp_path / "monday.txt").write_text(GOOD)
    (tmp_path / "tuesday.txt").write_text(BAD)
    figures = workspace.ingest(tmp_path / "monday.txt", tmp_path / "tuesday.txt").figures
    assert (figures["jobs_new"], figures["rejected_rows"]) == (1, 2)


def test_a_header_past_the_limit_names_it(workspace, tmp_path):
    names = ["job_id", "state", *(f"c{n}" for n in range(2_000))]
    (tmp_path / "wide.csv").write_text(",".join(names) + "\n")
    with pytest.raises(InputError, match="limit of 2,000 columns"):
        workspace.ingest(tmp_path / "wide.csv")


def test_the_file_that_lacks_a_cluster_is_named(workspace, tmp_path):
    (tmp_path / "named.csv").write_text("cluster,job_id,state\na,1,FAILED\nb,1,FAILED\n")
    (tmp_path / "bare.txt").write_text(GOOD)
    with pytest.raises(InputError, match=r"named in \S*bare.txt, and there are several \(a, b\)"):
        workspace.ingest(tmp_path)


@pytest.mark.parametrize("wrong", [["jobs.txt"], io.StringIO(GOOD), b"jobs.txt"])
def test_only_paths_are_taken(workspace, wrong):
    with pytest.raises(ArgumentError, match=r"takes paths.*to_parquet"):
        workspace.ingest(wrong)
