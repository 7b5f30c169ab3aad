"""Planted cases for the warnings' tests, and servers on loopback that take their messages."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

import nodewise
from support.prometheus import free_port
from support.records import at, job

DAY = 24
NODE_RULES = ("node_critical", "node_watch", "node_rising", "node_xids", "unsafe_reclaim")


def off(*rules):
    """Settings that turn rules off, to save their time."""
    return "".join(f"[warnings.{rule}]\nenabled = false\n" for rule in rules)


QUICK = off(*NODE_RULES, "failure_burst")


def configured(workspace, toml):
    (workspace.path / "nodewise.toml").write_text(toml)
    return nodewise.open(workspace.path)


def idler(user, start=0, hours=30, **columns):
    """A job that never uses its GPU, and so breaks `gpu_zero_use` alone."""
    return job(f"{abs(sum(user.encode()))}{start}", start, hours, user_name=user, gpu_util=0.0,
               **columns)  # fmt: skip


def tick(hour):
    """A healthy job that moves the end of the data to `hour`."""
    return job(f"9{hour}", hour - 1, 1, user_name="clock", gpu_util=0.9)


def running(job_id, start, seen, **columns):
    return job(job_id, start, **columns) | {
        "state": "RUNNING",
        "ended_at": None,
        "observed_at": at(seen),
        "elapsed_s": 3600.0 * (seen - start),
    }


def found(result, rule=None):
    """The current warnings, listed or not, by subject."""
    rows = [*result.table("warnings").rows, *result.table("others").rows]
    return {row["subject"]: row for row in rows if rule in (None, row["rule"])}


def status(result, rule):
    return next(row for row in result.table("rules").rows if row["rule"] == rule)


def log_of(workspace):
    text = (workspace.path / "documents" / "warnings.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


class Mailbox:
    """Keeps what an SMTP server receives, and refuses the addresses in `refused`."""

    def __init__(self):
        self.port, self.envelopes, self.refused = free_port(), [], set()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "450 Mailbox busy"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return "250 OK"

    @property
    def recipients(self):
        return sorted(address for envelope in self.envelopes for address in envelope.rcpt_tos)

    def to(self, address):
        return [
            email.message_from_bytes(envelope.content, policy=email.policy.default)
            for envelope in self.envelopes
            if address in envelope.rcpt_tos
        ]

    @contextmanager
    def serving(self, **options):
        server = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **options)
        server.start()
        try:
            yield self
        finally:
            server.stop()


@contextmanager
def json_server(answer):
    """Yields a port and the requests to it. `answer` gives each one's status and reply."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append({"path": self.path, "headers": dict(self.headers), "body": body})
            if (answered := answer(body)) is None:
                return
            content = json.dumps(answered[1]).encode()
            self.send_response(answered[0])
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()
