"""Asks an OpenAI-compatible API to reword a text."""

import json
import re
import time

import httpx

from nodewise.domain.errors import InputError
from nodewise.domain.process import read_secret
from nodewise.domain.settings.delivery import LanguageModel

_INSTRUCTION = (
    "Reword these notes for the operator of a GPU cluster, in at most five plain sentences. Use "
    "only what they say. Copy numbers, and names such as NODE_A, exactly. Add no number, name, "
    "cause or advice. Reply with the sentences alone."
)
_MOST_TOKENS = 400
_MOST_BYTES = 200_000


def reword(settings: LanguageModel, text: str) -> str:
    """Returns the model's wording of `text`, unchecked. An `InputError` never holds the key."""
    try:
        choice = json.loads(_ask(settings, text))["choices"][0]
        reply = re.sub(r"(?s)<think>.*?</think>", "", choice["message"]["content"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError("its reply was not a chat completion") from None
    if choice.get("finish_reason") == "length" or len(reply) > 3 * len(text) + 200:
        raise InputError("its reply ran on too long")
    if not reply.strip():
        raise InputError("its reply was empty")
    return " ".join(reply.split())


def _ask(settings: LanguageModel, text: str) -> bytes:
    key = read_secret("NODEWISE_LLM_KEY", settings.key_file, "language_model.key_file").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("the key is not one line of ASCII text")
    request = {
        "model": settings.model,
        "messages": [
            {"role": "system", "content": _INSTRUCTION},
            {"role": "user", "content": text},
        ],
        "temperature": 0,
        "max_tokens": _MOST_TOKENS,
    }
    late = InputError(f"it gave no reply within {settings.timeout_s:g} s")
    deadline, content = time.monotonic() + settings.timeout_s, b""
    url = f"{settings.url}/chat/completions"
    try:
        with httpx.stream(
            "POST",
            url,
            json=request,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=settings.timeout_s,
            # A proxy in the environment cannot reach a server on this machine.
            trust_env=httpx.URL(url).host not in ("localhost", "127.0.0.1", "::1"),
        ) as response:
            if response.status_code != 200:
                raise InputError(f"it answered with HTTP status {response.status_code}")
            for chunk in response.iter_bytes():
                content += chunk
                # The client's own time-out starts again with every byte.
                if time.monotonic() > deadline:
                    raise late
                if len(content) > _MOST_BYTES:
                    raise InputError("its reply ran on too long")
    except httpx.TimeoutException:
        raise late from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise InputError(f"it could not be reached ({type(error).__name__})") from None
    return content
