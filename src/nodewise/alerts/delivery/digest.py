"""The operators' digest: the warnings that a destination has not been told of."""

import os
from collections.abc import Iterator
from functools import partial

from nodewise.alerts.delivery.message import (
    Mailing,
    Message,
    Recipient,
    Text,
    announcing,
    as_values,
    short_hash,
)
from nodewise.alerts.inbox import Entry
from nodewise.alerts.lifecycle import outranks
from nodewise.analyses.prices import price_notes
from nodewise.domain.settings.delivery import Delivery
from nodewise.domain.units import display

_MOST_LISTED = 25


def operators(settings: Delivery) -> list[Recipient]:
    """Returns each address and service that gets the digest."""
    found = [Recipient(address, address) for address in settings.operator_addresses]
    for url in (*settings.apprise_urls, *os.environ.get("NODEWISE_APPRISE_URLS", "").split()):
        # The rest of the URL is a secret.
        scheme = url.partition("://")[0] if "://" in url else "unknown"
        found.append(Recipient(url, f"{scheme}://... ({short_hash(url)[:4]})", channel="apprise"))
    return list(dict.fromkeys(found))


def digests(run: Mailing) -> Iterator[Message]:
    """Yields a digest for each recipient that has news, or for nobody if none is set."""
    wanted = run.pressing
    for to in operators(run.settings) or [Recipient(None, "operators")]:
        key = f"digest {short_hash(to.target or '')}"
        if news := [e for e in wanted if outranks(e.finding.severity, e.record.announced.get(key))]:
            write = partial(_text, run, news, len(wanted) - len(news))
            yield Message(key, to, "digest", news, write, announcing(key, news))


def _text(run: Mailing, news: list[Entry], earlier: int) -> Text:
    scope = run.scope
    return run.templates.render(
        "digest",
        warnings=[as_values(entry, scope) for entry in news[:_MOST_LISTED]],
        total=len(news),
        earlier=earlier,
        as_of=f"{display(scope.now, 'plain', '', scope.zone)} {scope.zone.key}",
        notes=price_notes(scope) if any(entry.finding.stake.cost for entry in news) else [],
    )
