"""From a figure to its jobs, and the controls that choose them."""

import re

import pytest
from playwright.sync_api import expect

from support.drilling import ROLES, sum_of_jobs

pytestmark = pytest.mark.integration


def amount(text):
    return float(text.strip("$").replace(",", ""))


@pytest.mark.parametrize("role", ROLES)
def test_a_figure_a_row_and_a_bar_lead_to_jobs_that_add_up(awkward, visit, role):
    with visit(awkward, headers=ROLES[role]) as tab:
        for target in (".stat .bad a", "#waste-breakdown td:nth-child(5) a", ".mark-rect path"):
            page = tab.open("/cost?since=2025-03-12&partition=gpu")
            page.locator(target).first.hover()
            is_bar = "path" in target
            shown = page.locator("#tooltip dd").last if is_bar else page.locator(target).first
            figure = shown.inner_text()
            page.locator(target).first.click()
            expect(page.locator("#totals .value").first).to_have_text(figure)
            expect(page.get_by_role("link", name="Remove the filter Partition")).to_be_visible()
            _, total = sum_of_jobs(awkward, ROLES[role], page.url)
            assert total == pytest.approx(amount(figure), abs=0.5 if total >= 100 else 0.005)
            if is_bar:
                parts = page.locator("#jobs tbody td:last-child").all_inner_texts()
                assert sum(map(amount, parts)) == pytest.approx(total, abs=0.005 * len(parts))


def test_jobs_are_chosen_with_controls_and_a_mistake_keeps_the_page(awkward, visit):
    with visit(awkward, headers=ROLES["operator"]) as tab:
        page = tab.open("/jobs")
        page.get_by_label("GPU use").select_option("Under 15%")
        expect(tab.figure("Jobs")).to_have_text("27")
        page.get_by_text("Dates", exact=True).click()
        page.get_by_label("First day").fill("2025-03-04")
        page.get_by_label("Last day").fill("2025-03-06")
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile("since=2025-03-04&until=2025-03-07$"))
        expect(tab.column("jobs")).to_have_text(["9", "5"])

        page.get_by_text("Filter", exact=True).click()
        page.get_by_role("combobox", name="Account").fill("fysics")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Did you mean 'physics'?")
        expect(page.get_by_role("combobox", name="Account")).to_have_value("fysics")
        expect(tab.column("jobs")).to_have_text(["9", "5"])
        tab.forgive(404)
