"""Puts the pages, the API and their guard together."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles

from nodewise.serving.gate import Gate
from nodewise.serving.warming import keep_warm
from nodewise.web import problems
from nodewise.web.access import Access
from nodewise.web.api import metrics, questions, service
from nodewise.web.guard import Guard
from nodewise.web.pages import assets, routes
from nodewise.web.shown import ShownPages

# Each takes a thread. Those that wait for a slow answer must leave some for the rest.
_MOST_REQUESTS = 200


def create_app(path: Path, access: Access, *, warm: bool = True) -> FastAPI:
    """Returns the dashboard and API for a workspace. `warm` prepares the common answers."""
    gate = Gate(path)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        current_default_thread_limiter().total_tokens = _MOST_REQUESTS
        stop = threading.Event()
        if warm:
            warming = (gate, stop, assets.prepare_chart_runtime)
            threading.Thread(target=keep_warm, args=warming, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    # FastAPI's pages of documentation load their scripts from a CDN, so there are none.
    app = FastAPI(openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    app.state.gate = gate
    # FastAPI prepares a router when a request first reaches it, and that of the questions is slow.
    for router in (routes.router, routes.aliases, assets.router):
        app.include_router(router, include_in_schema=False)
    app.mount(assets.ASSETS, StaticFiles(directory=assets.FOLDER), name="static")
    for module in (service, metrics, questions):
        app.include_router(module.router)
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, problems.on_error)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    app.add_middleware(ShownPages)
    app.add_middleware(Guard, access=access, gate=gate, settings=gate.settings.web)
    return app
