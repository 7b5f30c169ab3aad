import re

import pytest
from playwright.sync_api import expect

from support.alerts import QUICK, found, idler
from support.records import load
from support.server import serving

pytestmark = pytest.mark.integration


@pytest.fixture
def inbox(visit, new_workspace):
    """The page of twelve users' warnings, and a function that gives the handled ones."""
    workspace = new_workspace(QUICK)
    load(workspace, jobs=[idler(f"u{'x' * n}", hours=40 - n) for n in range(12)])

    def handled():
        rows = found(workspace.warnings(record=False)).values()
        return [(it["subject"], it["state"], it["note"]) for it in rows if it["state"] != "open"]

    with serving(workspace) as server, visit(server) as tab:
        yield tab.open("/warnings"), handled


def test_a_double_click_acknowledges_one_warning_which_can_be_undone(inbox):
    page, handled = inbox
    assert len(page.locator("body").inner_text().split()) <= 250
    page.get_by_role("button", name="Acknowledge").first.hover()
    page.mouse.down()
    page.mouse.up()
    # The list has moved up when the second click arrives.
    expect(page.get_by_role("link", name="Handled (1)")).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator(".lead")).to_contain_text("10 warnings; 1 more can wait; 1 acknowledged")
    for name in ("Inbox (10)", "Can wait (1)"):
        expect(page.get_by_role("link", name=name)).to_be_visible()
    assert handled() == [("u", "acknowledged", None)]
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("link", name="Handled (0)")).to_be_visible()
    assert handled() == []


def test_a_warning_opens_to_a_snooze_with_a_note_and_to_its_jobs(inbox):
    page, handled = inbox
    page.get_by_role("heading", name="u: GPUs never used").click()
    page.get_by_role("textbox", name="Note").fill("<b>ticket 7")
    page.get_by_role("button", name="Snooze").click()
    page.get_by_role("link", name="Handled (1)").click()
    told = re.compile(r"Snoozed by the token's holder on .*, until .*\s+Note: <b>ticket 7")
    expect(page.locator(".item")).to_have_count(1)
    expect(page.locator(".item")).to_contain_text(told)
    assert handled() == [("u", "snoozed", "<b>ticket 7")]
    page.locator(".item").get_by_role("button", name="Undo").click()
    page.get_by_role("link", name="Inbox (10)").click()
    page.get_by_role("heading", name="u: GPUs never used").click()
    page.get_by_role("link", name="All its jobs").click()
    expect(page).to_have_url(re.compile("rule=gpu_zero_use&user=u$"))
    expect(page.locator("#content")).to_contain_text("40")
    assert handled() == []
