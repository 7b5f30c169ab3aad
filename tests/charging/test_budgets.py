"""What budgets have spent, when they run out, and the warning."""

from datetime import UTC, date, datetime

import pytest

from support.records import job, load


def day(month, number=1):
    return datetime(2025, month, number, tzinfo=UTC)


def budget(account, amount, start=3, end=6, **columns):
    period = {"starts_at": start and day(start), "ends_at": end and day(end)}
    return {"account": account, "measure": "cost", "amount": float(amount), **period, **columns}


def steady(account):
    """One GPU, at $60 a day, from 1 February to the end of 10 April."""
    return [job(f"{account}{n}", 24 * (n - 30), 24, account=account) for n in range(69)]


@pytest.fixture(scope="module")
def site(new_workspace):
    workspace = new_workspace()
    names = ("lasts", "short", "spent", "monthly", "early", "euros", "physics", "slurm")
    lost = [job(name, 0, 100, account=name, state="NODE_FAIL") for name in ("short", "slurm")]
    load(
        workspace,
        jobs=[*(row for name in names for row in steady(name)), *lost],
        accounts=[
            *({"account": name, "parent": "top"} for name in ("lasts", "short")),
            {"account": "slurm", "grp_tres_mins": "gres/gpu=120000,mem=5G,billing=600"},
        ],
        budgets=[
            budget("lasts", 6000), budget("short", 3090), budget("spent", 630),
            budget("top", 3000, measure="gpu_hours"),
            budget("monthly", 990, None, None, renews="month"),
            budget("early", 90000, start=1), budget("euros", 5, currency="EUR"),
            budget("physcs", 5), budget("lasts", 1, 2, 3), budget("next", 5, 7, 8),
        ],
    )  # fmt: skip
    return workspace


def standings(result):
    keys = ("status", "spent", "runs_out_on")
    return {(row["account"], row["unit"]): tuple(map(row.get, keys)) for row in result.table().rows}


def test_each_budget_has_its_spending_and_the_day_on_which_it_runs_out(site):
    found = site.budgets()
    assert standings(found) == {
        ("spent", "USD"): ("used up", 2460, date(2025, 3, 11)),
        ("monthly", "USD"): ("at risk", 600, date(2025, 4, 17)),
        # The refunded hours are not counted.
        ("short", "USD"): ("at risk", 2460, date(2025, 4, 21)),
        ("top", "GPU-hours"): ("at risk", 1968, date(2025, 5, 2)),
        # Slurm counts them.
        ("slurm", "GPU-hours"): ("at risk", 1756, date(2025, 4, 21)),
        ("slurm", "billing-hours"): ("unknown", None, None),
        ("early", "USD"): ("unknown", 4140, None),
        ("euros", "EUR"): ("unknown", None, None),
        ("physcs", "USD"): ("unknown", None, None),
        ("lasts", "USD"): ("on track", 2460, date(2025, 6, 9)),
        ("next", "USD"): ("not begun", 0, None),
    }
    assert "No job has the account 'physcs'. Did its budget mean 'physics'?" in found.notes


def test_a_past_month_knows_nothing_of_what_came_after(site):
    found = standings(site.budgets(month="2025-03", account=["monthly", "short"]))
    assert found == {
        ("monthly", "USD"): ("used up", 1860, date(2025, 3, 17)),
        ("short", "USD"): ("at risk", 1860, date(2025, 4, 21)),
    }


@pytest.mark.parametrize(
    ("reset", "half_life", "status", "spent"),
    [("MONTHLY", "00:00:00", "at risk", 240), ("WEEKLY", "00:00:00", "on track", 120),
     # A steady GPU approaches 7 days over ln 2, or 242 hours, and so never reaches 300.
     ("NONE", "7-00:00:00", "on track", 242)],
)  # fmt: skip
def test_grptresmins_is_counted_as_slurm_does(workspace, reset, half_life, status, spent):
    config = {"PriorityUsageResetPeriod": reset, "PriorityDecayHalfLife": half_life}
    load(
        workspace,
        jobs=steady("a"),
        accounts=[{"account": "a", "grp_tres_mins": "gres/gpu=18000"}],
        limits=[{"setting": name, "value": value} for name, value in config.items()],
    )
    (row,) = workspace.budgets().table().rows
    assert (row["status"], round(row["spent"])) == (status, spent)


def test_a_warning_comes_before_the_budget_runs_out(site):
    def warned(**filters):
        rows = site.warnings(all=True, record=False, **filters).table().rows
        return [row for row in rows if row["rule"] == "budget"]

    assert {row["subject"] for row in warned()} == {"spent", "monthly", "short", "top", "slurm"}
    (row,) = warned(account="short")
    assert row["evidence"] == (
        "short has spent $2,460 of $3,090, and at this pace runs out on 21 April 2025; the period "
        "ends on 31 May 2025."
    )
