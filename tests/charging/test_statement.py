"""Statements add up to the ledger, and show each viewer only their own."""

import csv
import random
import re
from decimal import Decimal

import pypdf
import pytest

from nodewise import NodewiseError
from nodewise.serving.served import ServedWorkspace
from support.needs import unavailable
from support.pages import Page
from support.records import job, load

MARCH = {"month": "2025-03"}
RATES = """[prices]
gpu_hour = 1.337
core_hour = 0.0273
[[prices.rates]]
partition = "fast"
factor = 1.7
[[prices.rates]]
since = 2025-03-17
gpu_hour = 2.113
"""


@pytest.fixture(scope="module")
def site(new_workspace):
    """March is whole. The account science has no jobs, and physics and theory are under it."""
    workspace = new_workspace()
    jobs = [
        *(job(n, 24 * n - 240, 2, account="ml", user_name="mia") for n in range(45)),
        job(100, 0, 10, account="physics", user_name="paul"),
        job(101, 0, 4, account="physics", user_name="pia", state="NODE_FAIL"),
        job(102, 0, 2, account="theory", user_name="tom"),
        job(103, 0, 1, account=None, user_name="nora"),
    ]
    tree = {"ml": "root", "science": "root", "physics": "science", "theory": "physics"}
    load(
        workspace,
        jobs=jobs,
        accounts=[{"account": name, "parent": parent} for name, parent in tree.items()],
        budgets=[{"account": "science", "measure": "cost", "amount": 100.0, "renews": "month"}],
    )
    return workspace


def amounts(table):
    return [[Decimal(re.sub("[$,]", "", c)) for c in row if c.startswith("$")] for row in table[1:]]


def test_accounts_roll_up_and_the_total_counts_each_hour_once(site):
    found = site.statement()
    assert found.period == "1 March 2025 to 31 March 2025"
    keys = ("parent", "charged_cost", "refunded_cost", "rolled_up_cost")
    assert {r["account"]: tuple(map(r.get, keys)) for r in found.table("statement").rows} == {
        "ml": ("root", 155, 0, 155), "physics": ("science", 25, 10, 30),
        "theory": ("physics", 5, 0, 5), None: (None, 2.5, 0, 2.5), "science": ("root", 0, 0, 30),
    }  # fmt: skip
    assert found.figures["cost"] == site.waste(**MARCH).figures["cost"] == 197.5
    alone = site.statement(account="science")
    assert [row["rolled_up_cost"] for row in alone.table().rows] == [30]
    assert alone.summary == ["science and the accounts under it are charged $30.00."]
    assert not [note for note in alone.notes if "name no account" in note]


def test_a_period_that_has_not_ended_says_so(workspace):
    load(workspace, jobs=[job(n, 24 * n - 240, 18) for n in range(39)])
    assert "before this period does" in workspace.statement(**MARCH).summary[0]


def test_budgets_of_a_past_month_say_as_of_when(site):
    assert site.budgets(**MARCH).summary[0].startswith("1 budget on 31 March 2025:")


@pytest.mark.parametrize("seed", range(4))
def test_statements_add_up_to_the_ledger_and_each_bill_to_its_total(new_workspace, tmp_path, seed):
    draw, workspace = random.Random(seed), new_workspace(RATES if seed % 2 else None)
    jobs = [
        job(n, draw.uniform(-200, 800), draw.expovariate(1 / 30), gpus=draw.choice([0.0, 1.0, 8.0]),
            account=draw.choice(["a", "b", "=c", None]), user_name=f"u{draw.randrange(9)}",
            partition_name=draw.choice(["fast", "slow"]), gpu_model=draw.choice(["a100", None]),
            state=draw.choice(["COMPLETED", "FAILED", "NODE_FAIL", "TIMEOUT"]))
        for n in range(700)
    ]  # fmt: skip
    load(workspace, jobs=jobs, accounts=[{"account": "a", "parent": "b"}])
    ledger = workspace.waste(by="account", **MARCH)
    costs = {row["account"]: row["cost"] for row in ledger.table("breakdown").rows}
    rows = workspace.statement(to=tmp_path / "out", format="html", **MARCH).table().rows
    charged = {row["account"]: row["charged_cost"] + row["refunded_cost"] for row in rows}
    assert charged == pytest.approx(costs, rel=1e-12)
    with (tmp_path / "out" / "statement-2025-03.csv").open() as stream:
        written = {row["account"]: row for row in csv.DictReader(stream)}
    assert written.keys() == {"a", "b", "'=c", ""}
    keys = ("charged_cost", "refunded_cost", "rounding_cost")
    in_all = sum(float(row[key]) for row in written.values() for key in keys)
    assert in_all == pytest.approx(ledger.figures["cost"], abs=1e-5)
    for account in "ab":
        page = Page((tmp_path / "out" / f"statement-2025-03-{account}.html").read_bytes())
        for table in map(amounts, page.tables.values()):
            *lines, total = table
            assert [sum(it[-n] for it in lines) for n in range(len(total), 0, -1)] == total
        billed = [Decimal(written[account][key]) for key in keys[:2]]
        assert amounts(page.tables["Charges by user"])[-1] == billed
        assert amounts(page.tables["Prices applied"])[-1] == [sum(billed)]


def test_a_pdf_holds_users_refunds_prices_and_the_budget(site, run, tmp_path):
    try:
        import weasyprint  # noqa: F401
    except (ImportError, OSError):
        unavailable("WeasyPrint or Pango is not installed")
    assert run(site, "statement", "--to", tmp_path, "-A", "physics", "-A", "science").exit_code == 0
    physics, science = (
        " ".join(
            pypdf.PdfReader(tmp_path / f"statement-2025-03-{name}.pdf")
            .pages[0]
            .extract_text()
            .split()
        )
        for name in ("physics", "science")
    )
    for text in ("paul 1 10.0 40.0 $25.00 $0.00", "node failure $10.00", "GPU 14.0 $2.50 $35.00",
                 "theory $5.00", "at assumed prices", "Page 1 of 1"):  # fmt: skip
        assert text in physics
    assert not re.search(r"\b(mia|tom|nora)\b", physics)
    assert "science has spent $30.00 of $100" in science


def test_a_month_that_is_loaded_in_part_says_so_first(site):
    assert site.statement(month="2025-04").summary[0].startswith("The data covers only")
    text = Page(site.statement_bytes(month="2025-04", account="ml", format="html")).text
    assert text.index("The data covers only") < text.index("$")


def test_one_document_needs_one_account(site, tmp_path):
    with pytest.raises(NodewiseError, match="Name it with --account"):
        site.statement(to=tmp_path / "all.html")


def test_a_lead_gets_only_the_sum_of_the_accounts_under_theirs(site):
    lead = ServedWorkspace(site.path).limited_to("sam", ["science"])
    found = lead.statement(account="science")
    assert found.table().rows[0]["rolled_up_cost"] == found.table("budgets").rows[0]["spent"] == 30
    assert not re.search("physics|theory|paul|ml", repr(found.to_dict()))
    assert not lead.statement(account="science", user="paul").table().rows


def test_a_member_gets_their_own_charges_and_no_budget(site):
    member = ServedWorkspace(site.path).limited_to("pia", [])
    for found in (member.statement(user="pia"), member.statement(account=["physics", "science"])):
        (row,) = found.table().rows
        assert (row["cost"], row["rolled_up_cost"], row["parent"]) == (10, 0, None)
    assert not member.budgets().table().rows
