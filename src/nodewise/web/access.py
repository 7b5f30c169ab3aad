"""Who is asking."""

import hashlib
import hmac
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from nodewise.domain.settings.web import Web
from nodewise.questions.rights import Viewer

PROXY_SECRET_HEADER = "X-Nodewise-Proxy-Secret"


@dataclass(frozen=True)
class Access:
    """The ways in that this server was started with.

    Attributes:
        token: Whoever presents it is an operator.
        proxy_secret: A request that carries it may name its user in a header.
        over_socket: The server listens on a Unix socket, so every request may name its user.
        public: Anyone may read.
        hosts: Host names to answer to, beside those in the settings and the loopback ones.
    """

    token: str | None = None
    proxy_secret: str | None = None
    over_socket: bool = False
    public: bool = False
    hosts: tuple[str, ...] = ()

    def key_for(self, cookie: str) -> str | None:
        """Returns the key of the browser that has this cookie. Only the token can derive it."""
        if not self.token:
            return None
        return hmac.new(_bytes(self.token), _bytes(f"key {cookie}"), hashlib.sha256).hexdigest()

    def is_key(self, offered: str | None, cookie: str | None) -> bool:
        """Returns whether `offered` is the key that goes with `cookie`."""
        return bool(cookie and _same(offered, self.key_for(cookie)))

    def is_token(self, offered: str | None) -> bool:
        """Returns whether `offered` is the token."""
        return _same(offered, self.token)

    def has_bearer_token(self, request: HTTPConnection) -> bool:
        """Returns whether the request carries the token in its Authorization header."""
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(offered.strip())

    def identify(self, request: HTTPConnection, settings: Web, *, signed_in: bool) -> Viewer | None:
        """Returns who sent a request, or None if it proves nothing.

        `signed_in` says that it comes from a browser that was given the token.
        """
        if signed_in or self.has_bearer_token(request):
            return Viewer("operator")
        if name := self._proxied_user(request, settings):
            return Viewer.named(name, settings)
        return Viewer("public") if self.public else None

    def _proxied_user(self, request: HTTPConnection, settings: Web) -> str | None:
        offered = request.headers.get(PROXY_SECRET_HEADER)
        trusted = _same(offered, self.proxy_secret) if self.proxy_secret else self.over_socket
        if not trusted or not settings.user_header:
            return None
        # Two values mean that the proxy passed on one that the client made up.
        names = request.headers.getlist(settings.user_header)
        if len(names) != 1:
            return None
        return names[0].encode("latin-1").decode(errors="replace").strip()


def unreadable(viewer: Viewer | None, error: Exception) -> str:
    """Says that the workspace cannot be read. The cause names its files, and is for operators."""
    if viewer and viewer.role == "operator":
        return str(error)
    return "The workspace cannot be opened. Its operator can run `nodewise status` for why."


def _same(offered: str | None, secret: str | None) -> bool:
    return bool(offered and secret and hmac.compare_digest(_bytes(offered), _bytes(secret)))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
