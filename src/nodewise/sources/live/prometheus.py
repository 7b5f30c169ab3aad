"""Fetches raw samples from Prometheus. Credentials never enter a message."""

import base64
import json
import os
import ssl
from pathlib import Path

import httpx

from nodewise.domain.errors import InputError
from nodewise.domain.process import read_secret
from nodewise.domain.settings.live import Prometheus
from nodewise.sources.live.retry import PassingError, with_retries

MAX_ANSWER_BYTES = 256 * 2**20
# VictoriaMetrics names the flag that sets its limit.
_TOO_MUCH = (
    "too many samples", "exceed", "too large", "limit", "timed out", "timeout", "-search.max",
    "not enough memory",
)  # fmt: skip


class TooLargeError(InputError):
    """A query covers too much time for the server, or for memory here."""


class PrometheusClient:
    """One server."""

    def __init__(self, settings: Prometheus) -> None:
        self._settings = settings
        self._headers, self._secrets = _credentials(settings)
        if settings.tenant:
            self._headers["X-Scope-OrgID"] = settings.tenant
        try:
            self._trust = ssl.create_default_context(cafile=_expanded(settings.ca_file))
        except (OSError, ValueError):
            raise InputError(
                f"{settings.ca_file} is not a readable certificate. Correct prometheus.ca_file."
            ) from None

    def samples(self, start_ms: int, end_ms: int, *, can_split: bool) -> bytes:
        """Returns the answer to one query for every sample of every metric in a period.

        A range selector gives the samples as they were scraped. `query_range` would fill gaps by
        looking back, miss peaks between its steps, and refuse more than 11,000 of them.

        `TooLargeError` asks for a shorter period. A query that takes too long is too large if the
        caller `can_split` it, and is otherwise tried again.
        """
        names = "|".join(filter(None, self._settings.metrics.model_dump().values()))
        if not names:
            raise InputError("Every metric is turned off. Name one under [prometheus.metrics].")
        tests = [f'__name__=~"{names}"']
        for label, value in self._settings.match.items():
            tests.append(f"{label}={json.dumps(value, ensure_ascii=False)}")
        query = {
            "query": f"{{{','.join(tests)}}}[{-((start_ms - end_ms) // 1000)}s]",
            "time": f"{end_ms / 1000:.3f}",
        }
        return with_retries(lambda: self._ask(query, can_split), self._settings.retries)

    def scrubbed(self, text: str) -> str:
        """Returns a server's words on one short line, without any credential that they repeat."""
        for secret in self._secrets:
            text = text.replace(secret, "(withheld)")
        line = " ".join(text.split()).rstrip(".")
        # VictoriaMetrics repeats the whole query, and gives the cause last.
        return line if len(line) <= 300 else f"{line[:50]} ... {line[-245:]}"

    def _ask(self, query: dict[str, str], can_split: bool) -> bytes:
        url, body = self._settings.url, bytearray()
        try:
            # Neither a proxy nor a redirect may take the credentials to another host.
            with httpx.stream(
                "GET",
                f"{url}/api/v1/query",
                params=query,
                headers=self._headers,
                timeout=self._settings.timeout_s,
                verify=self._trust,
                trust_env=False,
            ) as answer:
                for block in answer.iter_bytes():
                    body += block
                    if len(body) > MAX_ANSWER_BYTES:
                        raise self._too_large(f"over {MAX_ANSWER_BYTES >> 20} MiB")
        except httpx.TimeoutException as error:
            if can_split and isinstance(error, httpx.ReadTimeout):
                raise self._too_large("no answer in time") from None
            raise PassingError(
                f"Prometheus at {url} did not answer within {self._settings.timeout_s:g} s. Check "
                "that it is up, or raise prometheus.timeout_s."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            fix = "Set prometheus.ca_file" if "CERTIFICATE" in str(error) else "Check that it is up"
            raise PassingError(
                f"Cannot reach Prometheus at {url} ({self.scrubbed(str(error))}). {fix}, and "
                "check prometheus.url."
            ) from None
        if can_split and answer.status_code == httpx.codes.GATEWAY_TIMEOUT:
            raise self._too_large("HTTP 504")
        if answer.status_code != httpx.codes.OK:
            raise self._refusal(answer.status_code, bytes(body))
        return bytes(body)

    def _refusal(self, status: int, body: bytes) -> InputError:
        place = f"Prometheus at {self._settings.url}"
        if status == 401 and b"no org id" in body.lower():
            return InputError(f"{place} wants a tenant (HTTP 401). Set prometheus.tenant.")
        if status in (401, 403):
            return InputError(
                f"{place} {'refused the' if self._secrets else 'wants'} credentials (HTTP "
                f"{status}). Set NODEWISE_PROMETHEUS_TOKEN, or NODEWISE_PROMETHEUS_USERNAME and "
                "NODEWISE_PROMETHEUS_PASSWORD."
            )
        try:
            error = str(json.loads(body)["error"])
        except (ValueError, KeyError, TypeError, RecursionError):
            error = ""
        said = self.scrubbed(error)
        if status == 413 or (status in (400, 422, 503) and any(w in error for w in _TOO_MUCH)):
            return self._too_large(said or f"HTTP {status}")
        answered = f"{place} answered HTTP {status}{f' ({said})' if said else ''}."
        if status == 429 or status >= 500:
            return PassingError(f"{answered} Check the server's log.")
        return InputError(f"{answered} Set prometheus.url to the address that /api/v1 is under.")

    def _too_large(self, why: str) -> TooLargeError:
        return TooLargeError(
            f"Even the shortest query is too much for Prometheus at {self._settings.url} ({why}). "
            "Narrow it with prometheus.match, turn some metrics off, or raise the server's limit."
        )


def _expanded(path: str | None) -> Path | None:
    return Path(os.path.expanduser(path)) if path else None  # noqa: PTH111 - this never raises


def _credentials(settings: Prometheus) -> tuple[dict[str, str], list[str]]:
    """Returns the header to send, and the texts that must not be shown."""
    token = read_secret("NODEWISE_PROMETHEUS_TOKEN", settings.token_file, "prometheus.token_file")
    if token := token.strip():
        if not (token.isascii() and token.isprintable()):
            raise InputError("The Prometheus token is not one line of ASCII text. Save it again.")
        return {"Authorization": f"Bearer {token}"}, [token]
    if user := os.environ.get("NODEWISE_PROMETHEUS_USERNAME") or settings.username:
        password = read_secret(
            "NODEWISE_PROMETHEUS_PASSWORD", settings.password_file, "prometheus.password_file"
        )
        encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        return {"Authorization": f"Basic {encoded}"}, [encoded, *filter(None, [password])]
    return {}, []
