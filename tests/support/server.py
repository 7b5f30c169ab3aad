"""Runs the real server on a loopback port, in a thread of the test's process."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from nodewise.web.access import PROXY_SECRET_HEADER, Access
from nodewise.web.app import create_app
from nodewise.web.server import Address, listening, server_for

TOKEN = "a-token-for-these-tests"
PROXY_SECRET = "a-proxy-secret-for-these-tests"
USER_HEADER = "X-Forwarded-User"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def as_user(name):
    """The headers of a proxy. The workspace must set `web.user_header` to `USER_HEADER`."""
    return {PROXY_SECRET_HEADER: PROXY_SECRET, USER_HEADER: name}


def get_as(running, viewer, path):
    return running.stranger.get(path, headers=as_user(viewer))


def every_route(app):
    """The method and path of each route: pages, API and files alike."""
    return sorted(
        {
            (method, route.path)
            for route in iter_route_contexts(app.routes)
            for method in route.methods or ()
        }
    )


@dataclass(frozen=True)
class Running:
    """`operator` is a client with the token, and `stranger` one without."""

    url: str
    app: FastAPI
    operator: httpx.Client
    stranger: httpx.Client

    def link(self, path="/"):
        """The address that signs a browser in, and then shows `path`."""
        return f"{self.url}{path}{'&' if '?' in path else '?'}token={TOKEN}"


@contextmanager
def serving(workspace, *, public=False, warm=False):
    access = Access(token=TOKEN, proxy_secret=PROXY_SECRET, public=public)
    app = create_app(workspace.path, access, warm=warm)
    server = server_for(app)
    with listening(Address("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                assert thread.is_alive(), "The server did not start."
                time.sleep(0.01)
            # There is no TLS here, and each client would load every root certificate.
            options = {"base_url": url, "timeout": 300, "trust_env": False, "verify": False}
            with (
                httpx.Client(headers=BEARER, **options) as operator,
                httpx.Client(**options) as other,
            ):
                yield Running(url, app, operator, other)
        finally:
            server.should_exit = True
            thread.join()
