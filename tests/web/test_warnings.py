import pytest

from nodewise.serving.served import ServedWorkspace
from support.server import as_user, serving
from support.site import SETTINGS, load_site


@pytest.fixture(scope="module")
def site(new_workspace):
    with serving(load_site(new_workspace(SETTINGS)), public=True) as running:
        yield running


def listed(site):
    tables = site.operator.get("/api/warnings").json()["tables"]
    return {row["id"]: row for row in [*tables["warnings"], *tables["others"]]}


def test_an_operator_acknowledges_and_snoozes(site, monkeypatch):
    first, second, *_ = listed(site)
    site.operator.get("/api/queue")
    site.operator.post("/api/warnings/acknowledge", json={"ids": [first], "note": "T-1"})
    site.operator.post("/api/warnings/snooze", json={"ids": [second], "duration": "2d"})
    now = listed(site)
    assert (now[first]["state"], now[first]["note"]) == ("acknowledged", "T-1")
    assert (now[second]["state"], now[second]["acted_by"]) == ("snoozed", "the token's holder")
    site.stranger.post("/api/warnings/acknowledge", json={"ids": [second]}, headers=as_user("root"))
    assert listed(site)[second]["acted_by"] == "root"
    # Answers that do not depend on warnings are still at hand.
    monkeypatch.setattr(ServedWorkspace, "queue", None)
    assert site.operator.get("/api/queue").status_code == 200


@pytest.mark.parametrize("action", ["acknowledge", "snooze"])
@pytest.mark.parametrize("headers", [{}, as_user("alice"), as_user("pat")])
def test_nobody_else_does(site, action, headers):
    response = site.stranger.post(f"/api/warnings/{action}", json={"ids": ["w0"]}, headers=headers)
    assert response.status_code == 403


def test_only_operators_see_a_note_and_who_acted(site):
    hers = next(key for key, row in listed(site).items() if row["user_name"] == "zelda")
    decision = {"ids": [hers], "note": "ring her supervisor"}
    site.operator.post("/api/warnings/acknowledge", json=decision)
    for path in ("/api/warnings", f"/api/explain?kind=warning&name={hers}"):
        for headers, is_told in ((as_user("root"), True), ({}, False), (as_user("zelda"), False)):
            text = site.stranger.get(path, headers=headers).text
            assert "acknowledged" in text
            assert ("supervisor" in text, "token's holder" in text) == (is_told, is_told)


def test_a_wrong_id_or_duration_is_refused(site):
    assert site.operator.post("/api/warnings/snooze", json={"ids": ["no"]}).status_code == 404
    response = site.operator.post("/api/warnings/snooze", json={"ids": ["no"], "duration": "ages"})
    assert (response.status_code, response.json()["parameters"]) == (400, ["duration"])


def test_her_warning_is_unknown_to_another_user(site):
    hers = next(key for key, row in listed(site).items() if row["user_name"] == "zelda")
    path = f"/api/explain?kind=warning&name={hers}"
    assert site.stranger.get(path, headers=as_user("alice")).status_code == 404
    assert site.stranger.get(path, headers=as_user("zelda")).status_code == 200
