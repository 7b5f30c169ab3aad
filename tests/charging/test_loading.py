"""Budgets and the tree of accounts, from spreadsheets and from sacctmgr."""

from datetime import UTC, date, datetime

import openpyxl
import pytest

from nodewise import NodewiseError
from support.alerts import configured
from support.records import job, load

YEAR = (datetime(2025, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC))
SAVED = {
    "plain": b"account,budget,start,end\na,12000.5,2025-01-01,2025-12-31\n"
    b"b,1500,2025-01-01,2026-01-01\n",
    "byte order mark": '\ufeffAccount Name,Budget (USD),Year\r\nA,"$12,000.50",2025\r\n'
    'B,"$1,500",2025\r\n'.encode(),
    "unicode text": "Project\tAllocation\tFrom\tTo\r\na\t12,000.50\t1/1/2025\t12/31/2025\r\n"
    "b\t1.5k\t1/1/2025\t12/31/2025\r\n".encode("utf-16"),
    "german": "sep=;\nKonto;Betrag;Von;Bis\na;12.000,50 €;01.01.2025;31.12.2025\n"
    "b;1.500 €;01.01.2025;31.12.2025\n".encode("cp1252"),
    "french": "Compte;Budget 2025\na;12\u202f000,50\nb;1\u00a0500\n".encode(),
    "swiss": b"account;budget;period\na;CHF 12'000.50;2025\nb;1'500.-;2025\n",
    "titled": b'Budgets for 2025,,,\n,,,\n Slurm account ,Grant,Total budget,Period\n'
    b'a,4711,12000.50,2025\n,,,\n\nb,4712,1500,2025\nTotal,,"$13,500.50",\n',
    "pipes": b"Account|Budget|Start|End\na|12000.50|2025-01-01|2025-12-31\n"
    b"b|1500|2025-01-01|2025-12-31",
}  # fmt: skip
# As Slurm 22.05 prints them.
ASSOCIATIONS = """Cluster|Account|User|ParentName|GrpTRESMins
c|root|||
c|root|root||
c|ml||root|
c|ml|alice||cpu=600
c|science||root|billing=1200000,gres/gpu:a100=600
c|physics||science|cpu=6000000,gres/gpu=60000,mem=100G
"""
PARENTS = [("ml", "root"), ("physics", "science"), ("root", None), ("science", "root")]


@pytest.fixture
def ingest(workspace, tmp_path):
    def of(content, **options):
        (tmp_path / "a.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return workspace.ingest(tmp_path / "a.csv", **options)

    return of


def stored(workspace, query="SELECT account, amount, starts_at, ends_at FROM budgets"):
    return [tuple(row.values()) for row in workspace.sql(f"{query} ORDER BY ALL").rows]


@pytest.mark.parametrize("how", SAVED)
def test_a_spreadsheet_loads_however_it_was_saved(workspace, ingest, how):
    ingest(SAVED[how], strict=True)
    assert stored(workspace) == [("a", 12000.5, *YEAR), ("b", 1500, *YEAR)]


def test_a_workbook_gives_money_hours_and_parents(workspace, tmp_path):
    book, days = openpyxl.Workbook(), [date(2025, 1, 1), date(2025, 12, 31)]
    for row in (["Allocations"], [], ["Account", "Parent", "Budget", "GPU hours", "Start", "End"],
                ["a", "top", 125.125, 4000, *days], ["b", "top"]):  # fmt: skip
        book.active.append(row)
    book.save(tmp_path / "b.xlsx")
    workspace.ingest(tmp_path / "b.xlsx", strict=True)
    assert stored(workspace) == [("a", 125.125, *YEAR), ("a", 4000, *YEAR)]
    assert stored(workspace, "SELECT account, parent FROM accounts") == [
        ("a", "top"), ("b", "top"), ("top", None),
    ]  # fmt: skip


def test_units_and_periods_may_differ_by_row_and_the_last_line_needs_no_end(workspace, ingest):
    ingest("account,unit,period,amount\na,GPU-hours,Q2 2025,10000\nb,CPU hours,monthly,20000\n"
           "c,EUR,2025-03,30000\nd,,yearly,100", strict=True)  # fmt: skip
    query = (
        "SELECT account, measure, currency, month(starts_at), month(ends_at), renews FROM budgets"
    )
    assert stored(workspace, query) == [
        ("a", "gpu_hours", None, 4, 7, None), ("b", "core_hours", None, None, None, "month"),
        ("c", "cost", "EUR", 3, 4, None), ("d", "cost", None, None, None, "year"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("row", "why"),
    [("b,lots,,2025", "'lots' is not an amount"), ("b,-5,,2025", "under zero"),
     ("b,5,SU,2025", "not a currency, GPU-hours"), ("b,5,,FY25", "give the columns start and end"),
     ("A,5,,2025", "line 2 has this account and period too"), (",5,,2025", "names no account")],
)  # fmt: skip
def test_a_bad_row_is_rejected_with_its_cause(ingest, row, why):
    with pytest.raises(NodewiseError, match=why):
        ingest(f"account,budget,unit,period\na,1,,2025\n{row}\n", strict=True)


def test_a_table_of_what_accounts_used_is_no_budget(ingest):
    with pytest.raises(NodewiseError):
        ingest("account,parent,jobs,gpu_hours,charged_cost\na,b,3,10,25\n")


def test_a_revision_replaces_a_budget_and_undo_and_remove_take_it_back(workspace, ingest):
    load(workspace, jobs=[job(1, account="Lab"), job(2, account="b")])
    ingest("account,parent,budget,year\nLAB,top,100,2025\nb,top,7,2025\n")
    before = stored(workspace)
    assert before == [("Lab", 100, *YEAR), ("b", 7, *YEAR)]
    revised = ingest("account,budget,start,end\nlab,50,2025-02-01,2025-12-31\n")
    assert "Replaced 1 budget for an overlapping period." in revised.notes
    assert [row[:2] for row in stored(workspace)] == [("Lab", 50), ("b", 7)]
    workspace.undo()
    assert stored(workspace) == before
    workspace.remove(account="b")
    assert stored(workspace) == before[:1]
    assert stored(workspace, "SELECT account FROM accounts") == [("Lab",), ("top",)]
    workspace.undo()
    assert stored(workspace) == before


@pytest.mark.parametrize(
    "text",
    [
        "account,budget (USD),gpu hours,year\na,Delete,,2025\nb,,-,2025\n",
        "account,budget\na,delete $\n",
    ],
)
def test_the_word_delete_withdraws_one_budget_and_nothing_else(workspace, ingest, text):
    def in_force():
        rows = workspace.budgets(since="2025-01").table().rows
        return {(row["account"], row["unit"], row["amount"]) for row in rows}

    load(workspace, jobs=[job(1, account="a"), job(2, account="b")])
    ingest("account,budget,gpu hours,year\na,100,40,2025\nb,7,,2025\n")
    others = {("a", "GPU-hours", 40), ("b", "USD", 7)}
    assert ingest(text, strict=True).notes == ["Deleted 1 budget."]
    assert in_force() == others
    assert workspace.jobs().figures["jobs"] == 2
    assert ingest(text).notes == ["Deleted 0 budgets."]
    workspace.undo()
    assert in_force() == {*others, ("a", "USD", 100)}
    ingest(text)
    ingest("account,budget,year\na,5,2025\n")
    assert in_force() == {*others, ("a", "USD", 5)}


@pytest.mark.parametrize(
    ("period", "left"), [("2025", [10]), ("monthly", [100]), ("", [])], ids=["year", "month", "all"]
)
def test_deleting_one_budget_leaves_another_for_the_same_days(workspace, ingest, period, left):
    load(workspace, jobs=[job(1, account="a")])
    ingest("account,budget,period\na,100,2025\na,10,monthly\n")
    for _ in range(2):
        ingest(f"account,budget,period\na,delete $,{period}\n")
        assert [row[1] for row in stored(workspace) if row[1] is not None] == left


@pytest.mark.parametrize("anonymise", [False, True])
@pytest.mark.parametrize(
    ("word", "left"),
    [("delete GPU-hours", 100), ("Delete 40 gpu hours", 100), ("delete ILS", 40),
     ("delete US$", 40), ("DELETE 100", 40)],
)  # fmt: skip
def test_delete_takes_the_unit_that_follows_it(workspace, ingest, tmp_path, word, left, anonymise):
    ingest("account,budget,period\na,40 GPU-hours,2025\na,100,2025\n", anonymise=anonymise)
    workspace = configured(workspace, '[prices]\ncurrency = "ILS"')
    (tmp_path / "b.csv").write_text(f"account,budget,period\na,{word},2025\n")
    for deleted in ("1 budget", "0 budgets"):
        notes = workspace.ingest(tmp_path / "b.csv", strict=True).notes
        assert f"Deleted {deleted}." in notes
        assert [row[1] for row in stored(workspace) if row[1] is not None] == [left]


@pytest.mark.parametrize(
    ("word", "cause"), [("delete", "say which budget"), ("delete later", "is not an amount")]
)
def test_an_unclear_delete_deletes_nothing(workspace, ingest, word, cause):
    ingest("account,budget,period\na,40 GPU-hours,2025\na,100,2025\n")
    before = stored(workspace)
    with pytest.raises(NodewiseError, match=cause):
        ingest(f"account,budget,currency,period\na,{word},USD,2025\n")
    assert stored(workspace) == before


def test_a_deleted_budget_is_not_said_to_be_replaced(workspace, ingest):
    load(workspace, jobs=[job(1, account="a")])
    ingest("account,budget,period\na,100,2025\n")
    ingest("account,budget\na,delete $\n")
    assert not ingest("account,budget,period\na,5,2025\n").notes


def test_a_circle_is_refused_even_across_loads(workspace, ingest):
    ingest("account,parent\na,b\nb,c\n")
    with pytest.raises(NodewiseError, match=r"circle \(a under b under c under a\), so nothing"):
        ingest("account,parent,budget\nc,a,5\n")
    assert not stored(workspace)


@pytest.mark.parametrize(
    "text",
    [ASSOCIATIONS,
     "Account|User|GrpTRESMins|\nroot|||\n root|root||\n science|||\n  physics|||\n ml|||\n",
     "   Account ParentName \n---------- ---------- \n      root            \n"
     + "".join(f"{a:>10} {b:>10} \n" for a, b in PARENTS if b)],
)  # fmt: skip
def test_sacctmgr_gives_the_tree(workspace, ingest, text):
    ingest(text, strict=True)
    assert stored(workspace, "SELECT account, parent FROM accounts") == PARENTS


def test_a_limit_that_sacctmgr_cut_short_is_refused(ingest):
    with pytest.raises(NodewiseError, match=r"line 3 short.*Save the output of `sacctmgr -P"):
        ingest("   Account       User   GrpTRESMins\n---------- ---------- -------------\n"
               "   physics            cpu=6000000,+\n")  # fmt: skip


def test_an_anonymised_workspace_keeps_no_name_of_an_account(workspace, ingest):
    ingest("job_id,state,account\n1,COMPLETED,physics\n", anonymise=True)
    ingest("account,parent,budget\nPhysics,science,5\n")
    ((name,),) = stored(workspace, "SELECT account FROM jobs")
    assert stored(workspace, "SELECT account FROM budgets") == [(name,)]
    assert "science" not in repr(stored(workspace, "FROM accounts"))
