"""Messages, against a real SMTP server and a webhook on loopback."""

import email
import email.policy
import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from nodewise import Workspace
from nodewise.domain.errors import SettingsError
from support.alerts import (
    DAY,
    QUICK,
    Mailbox,
    configured,
    found,
    idler,
    json_server,
    log_of,
    running,
    tick,
)
from support.records import at, job, load

OPS, ADA, BOB = "ops@example.edu", "ada@example.edu", "robert@example.org"


@pytest.fixture
def mailbox():
    with Mailbox().serving() as server:
        yield server


def settings(mailbox, delivery="", smtp=""):
    return f"""{QUICK}
        [delivery]
        sender = "hpc@example.edu"
        operator_addresses = ["{OPS}"]
        user_domain = "example.edu"
        user_addresses = {{ bob = "{BOB}" }}
        {delivery}
        [delivery.smtp]
        host = "127.0.0.1"
        port = {mailbox.port}
        {smtp}"""


@pytest.fixture
def site(new_workspace):
    def make(toml, jobs=None):
        workspace = new_workspace(toml)
        load(workspace, jobs=jobs or [idler("ada"), idler("bob")])
        return workspace

    return make


@pytest.fixture
def on_day(monkeypatch):
    """Sets the clock, and loads jobs up to then."""
    surroundings = Workspace._surroundings

    def move(workspace, day, *jobs):
        load(workspace, jobs=[tick(day * DAY), *jobs])
        monkeypatch.setattr(
            Workspace, "_surroundings", lambda *of: replace(surroundings(*of), clock=at(day * DAY))
        )
        return workspace

    return move


def statuses(result):
    return {row["recipient"]: row["status"] for row in result.table("messages").rows}


@pytest.mark.slow
def test_a_preview_by_default_then_one_message_each_however_often_it_runs(site, mailbox, run):
    workspace = site(settings(mailbox))
    assert "3 messages would go out with --send" in run(workspace, "warnings").stdout
    assert "Hello ada," in run(workspace, "warnings", "--preview").stdout
    assert mailbox.recipients == []
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: workspace.warnings(send=True), range(2)))
    assert sorted(result.figures["sent_messages"] for result in results) == [0, 3]
    assert mailbox.recipients == [ADA, OPS, BOB]

    digest, own = (mailbox.to(address)[0].get_content() for address in (OPS, ADA))
    assert "ada: GPUs never used" in digest
    assert "30 GPU-hours ($75.00)" in digest
    assert "Projection:" in digest
    assert f"Job {idler('ada')['job_id']}: 1 GPU, 4 cores, 30 h, used 0% of its GPUs" in own
    assert "bob" not in own


@pytest.mark.slow
def test_a_user_hears_once_in_a_period_and_only_of_new_jobs(site, mailbox):
    workspace = site(settings(mailbox))
    workspace.warnings(send=True)
    load(workspace, jobs=[idler("ada", 30), idler("cy", 30)])
    assert statuses(workspace.warnings(send=True)).keys() == {OPS, "cy@example.edu"}
    assert "ada" not in mailbox.to(OPS)[1].get_content()
    period_over = configured(workspace, settings(mailbox, "user_interval_days = 0"))
    assert statuses(period_over.warnings(send=True)) == {ADA: "sent"}


def test_user_rules_choose_what_users_hear_of(site, mailbox):
    # So many idle hours also make `gpu_low_use`, which covers `gpu_zero_use`.
    workspace = site(settings(mailbox, 'user_rules = ["gpu_zero_use"]'), [idler("ada", 0, 120)])
    rows = workspace.warnings().table("messages").rows
    assert [row["about"] for row in rows] == ["digest", "gpu_zero_use"]


def test_what_is_put_away_is_not_sent(site, mailbox):
    workspace = site(settings(mailbox))
    workspace.snooze(found(workspace.warnings())["ada"]["id"])
    workspace.warnings(send=True)
    assert mailbox.recipients == [OPS, BOB]
    assert "ada" not in mailbox.to(OPS)[0].get_content()


def test_a_failed_delivery_is_retried_and_the_others_are_not_repeated(site, run):
    mailbox = Mailbox()
    workspace = site(settings(mailbox))
    down = run(workspace, "warnings", "--send", "-o", "json")
    assert (down.exit_code, json.loads(down.stdout)["figures"]["failed_messages"]) == (1, 3)
    assert "Cannot use the mail server" in down.stderr
    with mailbox.serving():
        mailbox.refused = {ADA}
        assert statuses(workspace.warnings(send=True)) == {OPS: "sent", ADA: "failed", BOB: "sent"}
        (owed,) = workspace.warnings().table("messages").rows
        assert (owed["failed_tries"], "450 Mailbox busy" in owed["error"]) == (2, True)
        mailbox.refused = set()
        assert statuses(workspace.warnings(send=True)) == {ADA: "sent"}
    assert mailbox.recipients == [ADA, OPS, BOB]
    assert sum(line["event"] == "sent" for line in log_of(workspace)) == 3


class Strict(Mailbox):
    """Knows no mailbox of one address, and counts the tries."""

    tries = 0
    unknown = ADA

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address != self.unknown:
            return await super().handle_RCPT(server, session, envelope, address, options)
        self.tries += 1
        return "550 No such user"


def test_a_refused_digest_fails_on_every_run(site, run):
    with Strict().serving() as mailbox:
        mailbox.unknown = OPS
        workspace = site(settings(mailbox))
        assert [run(workspace, "warnings", "--send").exit_code for _ in range(2)] == [1, 1]
        assert mailbox.tries == 2


@pytest.mark.slow
def test_a_final_refusal_is_not_retried_for_a_week_or_until_the_address_changes(site, run):
    with Strict().serving() as mailbox:
        workspace = site(settings(mailbox))
        assert [run(workspace, "warnings", "--send").exit_code for _ in range(2)] == [1, 0]
        (held,) = workspace.warnings().table("messages").rows
        assert (held["status"], "550 No such user" in held["error"]) == ("refused", True)
        assert mailbox.tries == 1

        file = workspace.path / "documents" / "warnings.json"
        state = json.loads(file.read_text())
        (owed,) = state["outbox"].values()
        owed["refused_at"] = (datetime.now(UTC) - timedelta(days=7)).isoformat()
        file.write_text(json.dumps(state))
        assert (statuses(workspace.warnings(send=True)), mailbox.tries) == ({ADA: "failed"}, 2)

        moved = settings(mailbox).replace("{ bob =", '{ ada = "a@example.org", bob =')
        mended = configured(workspace, moved).warnings(send=True)
        assert statuses(mended) == {"a@example.org": "sent"}


def test_names_cannot_inject_a_header_or_an_address(site, mailbox):
    name = "x\r\nBcc: spy@example.org\r\n =?utf-8?q?=0D=0AX-Evil:_1?= {{ 7*7 }} é"
    loop = [job(n, n, 0.1, user_name="ada", job_name=name, state="FAILED") for n in range(9)]
    users = ["eve\nBcc: spy@example.org", "a@example.org,b", "spy%example.org"]
    mailed = site(settings(mailbox), [*loop, *(idler(user, 0, 24) for user in users)])
    (mailed.path / "templates").mkdir()
    (mailed.path / "templates" / "user.txt").write_text("Subject: {{ warnings[0].title }}\n\nHi")
    result = mailed.warnings(send=True)
    assert list(statuses(result).values()).count("no address") == 3
    assert mailbox.recipients == [ADA, OPS]
    for mail in (*mailbox.to(ADA), *mailbox.to(OPS)):
        assert not {"bcc", "x-evil"} & {header.lower() for header in mail}
        assert "\n" not in mail["Subject"]
    assert "{{ 7*7 }} é" in mailbox.to(ADA)[0]["Subject"]


def test_a_sites_templates_run_in_a_sandbox_and_a_broken_one_stops_no_other(site, mailbox):
    workspace = site(settings(mailbox, "max_user_mails = 1"))
    folder = workspace.path / "templates"
    folder.mkdir()
    (folder / "gpu_zero_use.txt").write_text("Subject: Bonjour {{ user }}\n\n{{ signature }}")
    (folder / "digest.txt").write_text("Subject: {{ as_of.__class__.__mro__ }}\n\n")
    result = workspace.warnings(send=True)
    assert sorted(statuses(result).values()) == ["failed", "sent", "waiting"]
    assert "digest.txt fails" in result.table("messages").rows[0]["error"]
    (folder / "digest.txt").unlink()
    workspace.warnings(send=True)
    assert mailbox.recipients == [ADA, OPS, BOB]
    assert mailbox.to(ADA)[0]["Subject"] == "Bonjour ada"


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_starttls_with_a_checked_certificate_and_a_login(site, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "password").write_text("sesame\n")
    mailbox = Mailbox()
    smtp = f'security = "starttls"\nusername = "hpc"\npassword_file = "{tmp_path}/password"\n'

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"hpc", b"sesame"), handled=False)

    def error(workspace):
        return workspace.warnings(send=True).table("messages").rows[0]["error"]

    options = {"require_starttls": True, "auth_required": True, "authenticator": check}
    with mailbox.serving(tls_context=context, **options):
        workspace = site(settings(mailbox, smtp=smtp))
        assert "certificate verify failed" in error(workspace)
        trusting = configured(
            workspace, settings(mailbox, smtp=f'{smtp}ca_file = "{tmp_path}/ca.pem"')
        )
        with monkeypatch.context() as patch:
            patch.setenv("NODEWISE_SMTP_PASSWORD", "wrong")
            assert "refused the login" in error(trusting)
        assert error(trusting) is None
    assert mailbox.recipients == [ADA, OPS, BOB]


def test_apprise_reaches_a_webhook_and_keeps_its_url_secret(site, monkeypatch):
    answers = iter([500, 200])
    with json_server(lambda _: (next(answers), {})) as (port, requests):
        workspace = site(f'{QUICK}[delivery]\napprise_urls = ["json://127.0.0.1:{port}/s3cret"]')
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "apprise", None)
            (row,) = workspace.warnings(send=True).table("messages").rows
            assert "pip install apprise" in row["error"]
        runs = [workspace.warnings(send=True) for _ in range(3)]
    assert [list(statuses(result).values()) for result in runs] == [["failed"], ["sent"], []]
    assert "ada: GPUs never used" in requests[1]["body"]["message"]
    stored = [path.read_text() for path in (workspace.path / "documents").glob("warnings.*")]
    assert "s3cret" not in repr([stored, runs[0].table("messages").rows])


@pytest.mark.parametrize(
    "line", ['sender = "a@b\\nBcc: c@d"', 'operator_addresses = ["a@b, c@d"]', 'user_domain = "@b"']
)
def test_a_bad_address_in_the_settings_is_refused(new_workspace, line):
    with pytest.raises(SettingsError, match="is not a"):
        new_workspace(f"[delivery]\n{line}")


@pytest.mark.parametrize(
    "toml",
    [
        '[delivery]\napprise_urls = "slack://s3cret"',
        '[delivery]\napprise_urls = [{ url = "slack://s3cret" }]',
        '[delivery.smtp]\nhost = "smtp://hpc:s3cret@mail.example.edu"',
        '[delivery.smtp]\npassword = "s3cret"',
        '[language_model]\nurl = "https://llm.example.edu/v1?key=s3cret"',
    ],
)
def test_a_refused_setting_does_not_quote_its_secret(new_workspace, toml):
    with pytest.raises(SettingsError) as refusal:
        new_workspace(toml)
    assert "s3cret" not in str(refusal.value)


def test_a_jobs_name_pings_no_chat_channel(site):
    name = "<!channel> @everyone"
    loop = [job(n, n, 0.1, job_name=name, state="FAILED") for n in range(9)]
    with json_server(lambda _: (200, {})) as (port, requests):
        toml = f'{QUICK}[delivery]\napprise_urls = ["json://127.0.0.1:{port}/"]'
        site(toml, loop).warnings(send=True)
    for part in ("title", "message"):
        assert "ua: \u2039!channel\u203a @ everyone is in" in requests[0]["body"][part]


def test_a_message_that_breaks_keeps_back_no_other(site, mailbox, monkeypatch):
    def lines(_, finding):
        if finding.user_name == "ada":
            raise KeyError("s3cret")
        return []

    monkeypatch.setattr("nodewise.alerts.delivery.lines.LinesToChange.of", lines)
    workspace = site(settings(mailbox))
    assert statuses(workspace.warnings(preview=True))[ADA] == "failed"
    result = workspace.warnings(send=True)
    assert statuses(result) == {OPS: "sent", ADA: "failed", BOB: "sent"}
    assert "s3cret" not in repr([result.table("messages").rows, log_of(workspace)])


def loop(user, start=0):
    return [job(f"{start}0{n}", start + n, 0.1, user_name=user, job_name="fit", state="FAILED")
            for n in range(9)]  # fmt: skip


def test_a_user_gets_one_digest_and_only_a_running_job_brings_the_next_sooner(
    site, mailbox, on_day
):
    workspace = site(settings(mailbox), [idler("ada"), *loop("ada", 20)])
    (workspace.path / "templates").mkdir()
    (workspace.path / "templates" / "retry_loop.txt").write_text("Subject: x\n\nOur own words")
    on_day(workspace, 2).warnings(send=True)
    (digest,) = (mail.get_content() for mail in mailbox.to(ADA))
    assert "used 0% of its GPUs" in digest
    assert "Our own words" in digest
    serial = job(70, 2 * DAY, 20, user_name="ada", gpus=0.0, cpus=32.0, cpu_used_s=72000.0)
    assert ADA not in statuses(on_day(workspace, 3, serial).warnings(send=True))
    idle = running(71, 3 * DAY, 4 * DAY, user_name="ada", gpu_util=0.0)
    on_day(workspace, 4, idle).warnings(send=True)
    assert "Job 70" in mailbox.to(ADA)[1].get_content()
    assert "Job 71" in mailbox.to(ADA)[1].get_content()


@pytest.mark.slow
def test_what_is_ignored_goes_once_to_the_lead_with_only_their_accounts_jobs(site, mailbox, on_day):
    leads = '\n[web]\nleads = { a = ["pi"], b = ["ada"], c = ["other"] }'
    workspace = site(
        settings(mailbox) + leads, [idler(u, account="a") for u in ("ada", "bob", "cy")]
    )
    on_day(workspace, 2).warnings(send=True)
    workspace.acknowledge(found(workspace.warnings())["cy"]["id"])

    def more(day):
        secret = idler("ada", day * DAY + 1, 40, account="b")
        return [secret, *(idler(user, day * DAY, account="a") for user in ("ada", "cy"))]

    on_day(workspace, 15, *more(13)).warnings(send=True)
    assert not mailbox.to("pi@example.edu")
    for day in (22, 29):
        on_day(workspace, day, *more(day - 2)).warnings(send=True)
    (mail,) = mailbox.to("pi@example.edu")
    secret, led, _ = more(20)
    assert mail["Subject"].endswith(": ada")
    assert f"Job {led['job_id']}:" in mail.get_content()
    assert secret["job_id"] not in mail.get_content()
    assert "GPU-hours" not in mail.get_content()
    assert not mailbox.to("other@example.edu")
    assert not any("your accounts" in mail["Subject"] for mail in mailbox.to(ADA))


def test_a_lead_hears_of_a_loop_that_goes_on_and_not_of_a_user_who_stopped(site, mailbox, on_day):
    def tries(first, last):
        same = {"user_name": "cy", "account": "a", "job_name": "x", "state": "FAILED"}
        return [job(f"7{hour}", hour, 0.1, **same) for hour in range(first * DAY, last * DAY)]

    toml = settings(mailbox, "escalate_days = 2") + '\n[web]\nleads = { a = ["pi"] }'
    workspace = site(toml, [idler("ada", account="a"), *tries(0, 2)])
    on_day(workspace, 2).warnings(send=True)
    assert "ada" in found(on_day(workspace, 5, *tries(2, 5)).warnings(send=True))
    (mail,) = mailbox.to("pi@example.edu")
    assert mail["Subject"].endswith(": cy")
    assert f"Job 7{5 * DAY - 1}: the latest try" in mail.get_content()


def reports(mailbox, *plans):
    tables = "".join(f'\n[[delivery.reports]]\nevery = "week"\nshort = true\n{p}' for p in plans)
    return settings(mailbox, "user_rules = []") + tables


def attached(mailbox, address):
    return [file.get_filename() for mail in mailbox.to(address) for file in mail.iter_attachments()]


def test_a_short_and_a_full_report_to_one_address_are_both_due(site, mailbox, on_day):
    to = 'to = ["head@example.edu"]'
    full = f'\n[[delivery.reports]]\nevery = "week"\nfull = true\n{to}'
    due = on_day(site(reports(mailbox, to) + full, [tick(1)]), 8).warnings()
    assert due.figures["due_messages"] == 2


def test_each_period_is_reported_once_though_the_server_was_down(site, on_day, monkeypatch):
    monkeypatch.setattr(Workspace, "report_bytes", lambda _, about, **__: str(about.since).encode())
    mailbox, head = Mailbox(), "head@example.edu"
    workspace = site(reports(mailbox, f'to = ["{head}"]'), [tick(1)])
    assert statuses(on_day(workspace, 8).warnings(send=True)) == {head: "failed"}
    with mailbox.serving():
        assert not statuses(on_day(workspace, 22).warnings(send=True, user="clock"))
        assert [workspace.warnings(send=True).figures["sent_messages"] for _ in "12"] == [3, 0]
        changed = configured(workspace, reports(mailbox, f'to = ["{head}"]\nformat = "pdf"'))
        assert not statuses(changed.warnings(send=True))
        on_day(changed, 28).warnings(send=True)
    weeks = ["03.html", "10.html", "17.html", "24.pdf"]
    assert attached(mailbox, head) == [f"report-2025-03-{week}" for week in weeks]


def test_a_report_waits_for_the_data_of_its_period(site, mailbox):
    workspace = site(reports(mailbox, 'each = "user"'), [job(1, 0), job(2, 5 * DAY)])
    assert not statuses(workspace.warnings(send=True))
    load(workspace, jobs=[job(3, 7 * DAY)])
    assert statuses(workspace.warnings()) == {"ua@example.edu": "preview"}


@pytest.mark.slow
def test_a_preview_changes_nothing_and_is_what_is_then_sent(site, mailbox, on_day, tmp_path):
    odd = "a\r\nBcc: spy@example.org"
    toml = reports(mailbox, 'each = "account"', 'each = "user"\nuser = "bob"')
    toml = toml.replace("user_rules = []", "max_user_mails = 3")
    jobs = [idler("ada", 3 * DAY, account=odd), job(1, user_name="bob", account="b")]
    leads = f'\n[web]\nleads = {{ {json.dumps(odd)} = ["pi"] }}'
    workspace = on_day(site(toml + leads, jobs), 8)
    previewed = workspace.warnings(preview_to=tmp_path / "mail").table("messages").rows
    assert not list(workspace.path.glob("documents/warnings*"))
    assert mailbox.recipients == []

    def parts(mail):
        headers = [
            (k, v) for k, v in mail.items() if k not in ("Date", "Message-ID", "Content-Type")
        ]
        return headers, [part.get_payload(decode=True) for part in mail.walk()]

    workspace.warnings(send=True)
    assert mailbox.recipients == [ADA, OPS, "pi@example.edu", BOB]
    for row in previewed:
        saved = email.message_from_bytes(
            Path(row["file"]).read_bytes(), policy=email.policy.default
        )
        assert parts(saved) == parts(*mailbox.to(row["recipient"]))
        assert "Bcc" not in saved
    (report,) = mailbox.to("pi@example.edu")[0].iter_attachments()
    assert (
        b">ada<" in report.get_payload(decode=True),
        b">bob<" in report.get_payload(decode=True),
    ) == (True, False)
    told = json.loads((workspace.path / "documents" / "warnings.json").read_text())["told"]
    assert {user: [it["about"] for it in own] for user, own in told.items()} == {
        "ada": ["gpu_zero_use"], "bob": ["report"],
    }  # fmt: skip


def test_a_preview_holds_back_what_a_run_would(site, mailbox):
    workspace = site(settings(mailbox, "max_user_mails = 1"))
    previewed, sent = (statuses(workspace.warnings(**{how: True})) for how in ("preview", "send"))
    assert sorted(previewed.values()) == ["preview", "preview", "waiting"]
    assert sent == {to: status.replace("preview", "sent") for to, status in previewed.items()}


@pytest.mark.slow
def test_only_delivered_mail_counts_and_warnings_agree_with_savings(site, mailbox, on_day):
    workspace = site(settings(mailbox), [idler("ada"), idler("bob"), idler("cy")])
    mailbox.refused = {BOB, "cy@example.edu"}
    on_day(workspace, 2).warnings(send=True)
    later = job(5, 12 * DAY, 30, user_name="cy", gpu_util=0.9)
    judged = on_day(workspace, 20, later).warnings().table("outcomes").rows
    assert {row["user_name"]: (row["verdict"], row["outcome"][-13:]) for row in judged} == {
        "ada": ("unknown", "` says: left."),
        "bob": ("unknown", "ave improved."),
        "cy": ("resolved", "running jobs."),
    }
    (row,) = workspace.savings().table("users").rows
    assert (row["user_name"], row["outcome"], row["told_at"]) == ("ada", "left", at(2 * DAY))


def test_a_report_needs_its_readers(new_workspace):
    with pytest.raises(SettingsError, match="either to"):
        new_workspace('[[delivery.reports]]\nevery = "week"')
