"""Keeps a browser signed in, by a proof that it sends to no other server.

A browser sends its cookies to every port of a host, so a cookie here proves nothing. The proof is
a key in the origin's own storage, which `static/js/key.js` sends in a header. Opening an address
cannot carry a header, so that script first trades the key for a ticket, good for one request.
"""

import hashlib
import secrets
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from nodewise.web.access import Access
from nodewise.web.pages.templating import render_alone
from nodewise.web.problems import is_for_programs, route_path

KEY_HEADER = "X-Nodewise-Key"
# Not `ticket`, which a CAS proxy would take for its own.
TICKET = "once"
_NO_TICKET = "none"
_TICKET_LIFE_S = 60


@dataclass(frozen=True)
class _Ticket:
    ends_at: float
    new_key: str | None


class SignIn:
    """One server's tickets. Use it only from the event loop, as it takes no lock.

    The cookie holds a random number, from which the token derives the key. It tells the server
    that asking for a key is worthwhile, and makes the key end when the browser closes.
    """

    def __init__(self, access: Access) -> None:
        self._access = access
        self._tickets: dict[str, _Ticket] = {}

    def start(self, request: Request) -> Response:
        """Answers a link that holds the token, with a cookie and a ticket that fetches its key."""
        number = secrets.token_hex(16)
        response = _redirect(request, self._issue(self._access.key_for(number)))
        response.set_cookie(
            _cookie_name(request),
            number,
            path=_cookie_path(request),
            secure=request.headers.get("x-forwarded-proto") == "https",
            httponly=True,
            samesite="lax",
        )
        return response

    def trade(self, request: Request, form: bytes) -> Response:
        """Answers a form that holds a key, with a ticket. A wrong key signs the browser out."""
        offered = parse_qs(form.decode("latin-1")).get("key", [""])[0]
        if self._is_key(request, offered):
            return _redirect(request, self._issue(None))
        # Another port can set a cookie that this does not delete, so the address ends the asking.
        response = _redirect(request, _NO_TICKET)
        response.delete_cookie(_cookie_name(request), path=_cookie_path(request))
        return response

    def check(self, request: Request) -> bool | Response:
        """Returns whether a request proves a sign-in, or else the page that fetches the proof.

        It spends the request's ticket, and hides it from the routes.
        """
        offered = request.query_params.get(TICKET)
        if offered is not None:
            request.scope["query_string"] = urlencode(_own_parameters(request)).encode()
        if request.method != "GET" or KEY_HEADER in request.headers:
            return self._is_key(request, request.headers.get(KEY_HEADER))
        runs_scripts = "text/html" in request.headers.get("accept", "")
        ticket = self._tickets.pop(offered or "", None)
        if ticket and time.monotonic() < ticket.ends_at:
            return _opening(request, ticket.new_key) if ticket.new_key and runs_scripts else True
        may_have_key = _cookie_name(request) in request.cookies and offered != _NO_TICKET
        if may_have_key and runs_scripts and not self._access.has_bearer_token(request):
            return _opening(request, None)
        return False

    def _is_key(self, request: Request, offered: str | None) -> bool:
        return self._access.is_key(offered, request.cookies.get(_cookie_name(request)))

    def _issue(self, new_key: str | None) -> str:
        now, name = time.monotonic(), secrets.token_urlsafe(24)
        self._tickets = {old: held for old, held in self._tickets.items() if now < held.ends_at}
        self._tickets[name] = _Ticket(now + _TICKET_LIFE_S, new_key)
        return name


def _opening(request: Request, new_key: str | None) -> Response:
    """Returns a page without data, whose script stores any `new_key` and opens the address."""
    # Never 401, at which a browser forgets the password that it gives to a proxy.
    status, base = 403 if is_for_programs(request) else 200, request.scope["root_path"]
    return render_alone(
        "pages/opening", status, base=base, page=None, frame=None, sections=[], new_key=new_key
    )


def _redirect(request: Request, ticket: str) -> Response:
    query = urlencode([*_own_parameters(request), (TICKET, ticket)])
    # Two leading slashes would name another host.
    path = quote(f"{request.scope['root_path']}/{route_path(request).lstrip('/')}")
    response = RedirectResponse(f"{path}?{query}", 303)
    response.headers["Referrer-Policy"] = "no-referrer"
    return response


def _own_parameters(request: Request) -> list[tuple[str, str]]:
    return [item for item in request.query_params.multi_items() if item[0] not in ("token", TICKET)]


def _cookie_name(request: Request) -> str:
    """Each port and base path has a key of its own, and so a cookie of its own."""
    place = request.headers["host"] + _cookie_path(request)
    return f"nodewise-{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def _cookie_path(request: Request) -> str:
    return request.scope["root_path"] or "/"
