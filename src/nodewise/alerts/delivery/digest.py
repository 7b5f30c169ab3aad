"""The operators' digest: the warnings that a destination has not been told of."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Literal

from nodewise.alerts.delivery.message import Message, Round, Text, announcing, as_values, short_hash
from nodewise.alerts.inbox import Entry
from nodewise.alerts.lifecycle import outranks
from nodewise.analyses.prices import price_notes
from nodewise.domain.settings.delivery import Delivery
from nodewise.domain.units import display

_MOST_LISTED = 25
_Destination = tuple[Literal["email", "apprise"], str | None, str]


def destinations(settings: Delivery) -> list[_Destination]:
    """Returns each channel and target, with what may be shown of it."""
    urls = [*settings.apprise_urls, *os.environ.get("NODEWISE_APPRISE_URLS", "").split()]
    found: list[_Destination] = [
        ("email", address, address) for address in settings.operator_addresses
    ]
    for url in urls:
        # The rest of the URL is a secret.
        scheme = url.partition("://")[0] if "://" in url else "unknown"
        found.append(("apprise", url, f"{scheme}://... ({short_hash(url)[:4]})"))
    return list(dict.fromkeys(found))


def digests(now: Round) -> Iterator[Message]:
    """Yields a digest for each destination that has news, or for nobody if none is set."""
    wanted = now.pressing
    nobody: _Destination = ("email", None, "operators")
    for channel, target, shown in destinations(now.settings) or [nobody]:
        key = f"digest {short_hash(target or '')}"
        if news := [e for e in wanted if outranks(e.finding.severity, e.record.announced.get(key))]:
            write = partial(_text, now, news, len(wanted) - len(news))
            yield Message(key, channel, target, shown, "digest", news, write, announcing(key, news))


def _text(now: Round, news: list[Entry], earlier: int) -> Text:
    scope = now.scope
    return now.templates.render(
        "digest",
        warnings=[as_values(entry, scope) for entry in news[:_MOST_LISTED]],
        total=len(news),
        earlier=earlier,
        as_of=f"{display(scope.now, 'plain', '', scope.zone)} {scope.zone.key}",
        notes=price_notes(scope) if any(entry.finding.stake.cost for entry in news) else [],
    )
