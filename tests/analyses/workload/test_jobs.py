import csv
import io
import json

import pytest

from nodewise import Selection
from nodewise.domain.errors import ArgumentError
from support.records import job, load


@pytest.fixture(scope="module")
def listed(new_workspace):
    workspace = new_workspace()
    rows = [job(n, start=n, hours=1 + n % 5, job_name="filler") for n in range(1, 1101)]
    rows += [
        job("a", start=0.5, hours=9, job_name="ResNet 50%", user_name="ub", state="FAILED"),
        job("b", start=0.7, job_name="o'brien", user_name="ub", nodes=["gpu07"], gpus=None),
    ]
    load(workspace, jobs=rows)
    return workspace


def ids(result):
    return [row["job_id"] for row in result.table().rows]


def test_pages_follow_each_other_newest_first(listed):
    first, second = listed.jobs(limit=2), listed.jobs(limit=2, offset=2)
    assert ids(first) + ids(second) == ["1100", "1099", "1098", "1097"]
    assert first.table().total_rows == first.figures["jobs"] == 1102
    assert first.figures["gpu_hours"] == pytest.approx(3300 + 9)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"state": "failed"}, ["a"]),
        ({"search": "resnet UB"}, ["a"]),
        ({"search": "%"}, ["a"]),
        ({"search": "o'b"}, ["b"]),
        ({"search": "gpu07"}, ["b"]),
        ({"search": "absent"}, []),
        ({"where": ["gpu_hours>5", "user_name=ub"]}, ["a"]),
        ({"where": "submitted_at<2025-03-03T01:00"}, ["b", "a"]),
    ],
)
def test_filters(listed, options, expected):
    assert ids(listed.jobs(**options)) == expected


@pytest.mark.parametrize("sort", ["gpu_hours", "gpu_hours:asc"])
def test_unknown_values_sort_last(listed, sort):
    assert ids(listed.jobs(Selection(user="ub"), sort=sort)) == ["a", "b"]


@pytest.mark.parametrize(
    "options", [{"state": "BROKEN"}, {"sort": "nodes"}, {"where": "gpus>many"}, {"offset": -1}]
)
def test_a_wrong_option_is_refused(listed, options):
    with pytest.raises(ArgumentError):
        listed.jobs(**options)


def test_csv_has_every_row_and_json_says_that_it_is_cut(listed, run):
    assert len(list(csv.DictReader(io.StringIO(run(listed, "jobs", "-o", "csv").stdout)))) == 1102
    document = json.loads(run(listed, "jobs", "-o", "json").stdout)
    assert len(document["tables"]["jobs"]) == 1000
    assert any("1,000 of 1,102" in note for note in document["notes"])
