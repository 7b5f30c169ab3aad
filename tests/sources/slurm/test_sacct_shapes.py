"""The same jobs in every shape that sacct, a terminal or a spreadsheet gives them."""

import csv
import io

import pytest

from nodewise.domain.errors import InputError
from nodewise.sources.slurm.sacct import sections
from support.sacct import GIB, fixed_width, parsable

COLUMNS = ["JobID", "JobName", "State", "Elapsed", "NodeList", "ReqTRES", "AllocTRES", "MaxRSS"]
TRES = "cpu=4,gres/gpu=2,mem=8G"
RECORDS = [
    dict(zip(COLUMNS, row, strict=True))
    for row in [
        ["101", "prep|train", "COMPLETED", "01:00:00", "g[1,3]", TRES, TRES, ""],
        ["101.batch", "batch", "COMPLETED", "01:00:00", "g1", "", TRES, "2G"],
        ["102_1", 'a,b;"c"\nd\té', "CANCELLED by 1000", "1-00:00:00", "g2", TRES, TRES, ""],
        ["103_[0-2,5%2]", "z", "PENDING", "00:00:00", "None assigned", TRES, "", ""],
    ]
]
EXPECTED = [
    ("101", "prep|train", "COMPLETED", 3600, ["g1", "g3"], 2, 2 * GIB),
    ("102_1", 'a,b;"c"\nd\té', "CANCELLED", 86400, ["g2"], 2, None),
    ("103_[0-2,5%2]", "z", "PENDING", 0, None, 2, None),
]
WIDTHS = dict(zip(COLUMNS, [14, 14, 10, 10, 15, 25, 25, 10], strict=True))
PROMPT = "[ann@login ~]$ sacct -P -o JobID,JobName,State\n"


def figures(staged):
    # Only one of job 101's nodes reports, so its total is unknown.
    names = ("job_id", "job_name", "state", "elapsed_s", "nodes", "gpus", "node_mem_peak_bytes")
    return staged.values(*names)


def spreadsheet(**dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(RECORDS)
    return text.getvalue()


SHAPES = {
    "closing delimiter": (parsable(RECORDS, closing=True), {}),
    "long delimiter": (parsable(RECORDS, COLUMNS[::-1], "<SEP>"), {}),
    "doubled delimiter": (parsable(RECORDS, delimiter="||"), {}),
    "bare commas": (parsable(RECORDS, delimiter=","), {}),
    "no header": (parsable(RECORDS, delimiter="☃", header=False), {"columns": COLUMNS}),
    "lower case": (parsable(RECORDS).replace("|".join(COLUMNS), "|".join(COLUMNS).lower()), {}),
    "terminal": (f"March\n\n{PROMPT}{parsable(RECORDS)}\n|||\n[ann@login ~]$ ", {}),
    "concatenated": (
        parsable(RECORDS[:2])
        + PROMPT
        + parsable(RECORDS[2:3], COLUMNS[::-1], ";;")
        + fixed_width(RECORDS[3:], WIDTHS).decode(),
        {},
    ),
    "steps first": (parsable(RECORDS[::-1]), {}),
    "csv": (spreadsheet(), {}),
    "all quoted": (spreadsheet(delimiter=";", quoting=csv.QUOTE_ALL), {}),
    "renamed": (
        parsable(RECORDS).replace("JobID|JobName", "Nr|Titel"),
        {"mapping": {"Nr": "JobID", "Titel": "job_name"}},
    ),
    "fixed width": (fixed_width(RECORDS, WIDTHS), {}),
    "fixed width, trimmed": (
        b"\n".join(line.rstrip(b" ") for line in fixed_width(RECORDS, WIDTHS).split(b"\n")),
        {},
    ),
    "fixed width, no header": (fixed_width(RECORDS, WIDTHS, header=False), {"columns": COLUMNS}),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_jobs(read, shape):
    content, options = SHAPES[shape]
    staged = read(content, **options)
    assert (staged.format, staged.rejects, staged.notes) == ("sacct", {}, [])
    assert figures(staged) == EXPECTED


def test_a_record_is_never_cut_where_two_chunks_meet(read, monkeypatch):
    monkeypatch.setattr(sections, "CHUNK_BYTES", 1000)
    names = [f"a|b\n\nline {n}" if n % 3 == 0 else f"job {n}" for n in range(300)]
    records = [{"JobID": n, "State": "FAILED", "JobName": name} for n, name in enumerate(names)]
    text = parsable(records) + "300|FAIL"
    staged = read(text)
    assert [staged.by("job_id")[str(n)]["job_name"] for n in range(300)] == names
    assert list(staged.rejects) == [text.count("\n") + 1]


def test_a_truncated_value_is_unknown(read):
    records = [
        {"JobID": "1234567_123", "JobName": "a long name", "State": "OUT_OF_MEMORY"},
        {"JobID": "1234567_123.batch", "JobName": "batch", "MaxRSS": "1G"},
        {"JobID": "1234567_[124-200]", "State": "PENDING"},
        {"JobID": "7", "JobName": "c++", "AllocTRES": "billing=1,cpu=1,gres/gpu=1"},
    ]
    widths = {"JobID": 12, "JobName": 10, "State": 10, "AllocTRES": 15, "MaxRSS": 10}
    staged = read(fixed_width(records, widths))
    assert staged.values("job_id", "job_name", "state", "gpus", "mem_peak_bytes") == [
        ("1234567_123", None, "OUT_OF_MEMORY", None, GIB),
        ("7", "c++", "UNKNOWN", None, None),
    ]
    assert "JobID%30" in staged.rejects[5]
    assert "(JobName 1, AllocTRES 1)" in staged.notes[0]


def test_typed_columns_anchor_free_text_and_the_rest_is_reported(read):
    staged = read(
        "JobID|JobName|Comment|State|Constraints|Elapsed|WorkDir\n"
        "1|a||COMPLETED|v100|a100|00:01:00|/x\n"
        "2|a|b|c|FAILED||00:01:00|/x|y\n"
    )
    assert staged.values("job_id", "job_name", "state", "constraints") == [
        ("1", "a", "COMPLETED", ["v100|a100"]),
        ("2", None, "FAILED", None),
    ]
    assert "1 row are ambiguous" in staged.notes[0]
    assert "line 3" in staged.notes[0]


def test_a_bad_line_never_takes_its_neighbours(read):
    lines = [
        "JobID|JobName|State|Start|Elapsed|NodeList|AllocTRES",
        "1|cut|COMPLETED|2025-0",
        "2|good|pipe|COMPLETED|2025-03-03T10:00:00|01:00:00|n1|cpu=1",
        "garbage",
        "x|a|COMPLETED|2025-03-03T10:00:00|01:00:00|n1|cpu=1",
        "4|a|DONE?|2025-03-03T10:00:00|01:00:00|n1|cpu=1",
        "5|a|COMPLETED|2025-13-45T10:00:00|01:00:00|n1|cpu=1",
        "6|a|COMPLETED|2025-03-03T10:00:00|an hour|n1|cpu=1",
        "7|a|COMPLETED|2025-03-03T10:00:00|01:00:00|n[1-999999999]|cpu=1",
        "8|a|COMPLETED|2025-03-03T10:00:00|01:00:00|n1|cpu=lots",
        "9|a|COMPLETED|2025-03-03T10:00:00|-5|n1|cpu=1",
        "10|good\udcff|COMPLETED|2025-03-03T10:00:00|01:00:00|n1|cpu=1",
        "11|a|COMPLETED|2025-03-0",
    ]
    staged = read("\n".join(lines).encode(errors="surrogateescape"))
    assert staged.values("job_id", "job_name") == [("10", "good\ufffd"), ("2", "good|pipe")]
    assert staged.rejects == {
        2: "it has 4 fields where 7 are expected",
        4: "it has 1 field where 7 are expected",
        5: "'x' is not a job id",
        6: "State 'DONE?' is not a job state",
        7: "Start '2025-13-45T10:00:00' is not a time",
        8: "Elapsed 'an hour' is not a duration",
        9: "the node list 'n[1-999999999]' names more than 200,000 hosts",
        10: "AllocTRES 'cpu=lots' is not a TRES list",
        11: "elapsed_s is negative",
        13: "the file ends inside it: copy the file again, or end the line if it is whole",
    }


def test_a_line_break_in_the_first_column(read):
    staged = read("JobName|JobID|State\nok|1|FAILED\nnew\nline|2|FAILED\n")
    assert staged.values("job_name") == [("new\nline",), ("ok",)]
    assert "line break (first at line 3)" in staged.notes[0]


def test_a_bad_line_below_a_name_is_not_more_of_it(read):
    staged = read(
        "JobID|ElapsedRaw|JobName\n1|7,164|a\nbad|row\n2|5|b\nthis is no record\n3|5|c\n```"
    )
    assert staged.values("job_name", "elapsed_s") == [("b", 5), ("c", 5), (None, 7164)]
    assert list(staged.rejects) == [3, 5]


def test_a_row_of_totals_leaves_the_name_above_it(read):
    staged = read("JobID|ElapsedRaw|JobName\n1|5|a\nTotal|5|\n")
    assert (staged.column("job_name"), list(staged.rejects)) == (["a"], [3])


def test_a_header_alone_is_no_error(read):
    staged = read(parsable([], COLUMNS))
    assert (staged.format, staged.rows, staged.rejects) == ("sacct", [], {})


def test_few_columns_give_a_partial_result(read):
    staged = read("JobIDRaw|State\n7|FAILED\n")
    assert staged.values("job_id", "state", "gpus", "elapsed_s") == [("7", "FAILED", None, None)]
    assert "Add Elapsed,AllocTRES" in staged.notes[0]


def test_a_table_with_columns_of_its_own_is_left_to_the_table_reader(read):
    assert read("JobID,User,State,Elapsed,GPUs\n1,ann,FAILED,0:01:00,2\n").format != "sacct"


def test_columns_that_do_not_fit_are_refused(read):
    with pytest.raises(InputError, match="fits the 2 columns given with --columns"):
        read("1|a|FAILED\n", columns=["JobID", "State"], format="sacct")
