"""Tells the node events that are faults from planned work and applications' own errors."""

import re
from collections.abc import Sequence

from nodewise.domain.settings.node_risk import NodeRisk
from nodewise.domain.sql import is_in, literal


def event_kind(settings: NodeRisk) -> str:
    """Returns SQL for a `node_events` row's kind: outage, planned, xid or application xid."""
    stated = "lower(coalesce(category, '') || ' ' || coalesce(reason, ''))"
    planned = _mentions(stated, settings.planned_reasons)
    unplanned = _mentions("lower(coalesce(reason, ''))", settings.unplanned_reasons)
    code = "coalesce(xid, TRY_CAST(regexp_extract(reason, '[0-9]+') AS BIGINT))"
    return f"""CASE
        WHEN xid IS NOT NULL OR upper(category) = 'XID' THEN
            CASE WHEN {is_in(code, [0, *settings.application_xids])}
                THEN 'application xid' ELSE 'xid' END
        WHEN {planned} AND NOT {unplanned} THEN 'planned' ELSE 'outage' END"""


def is_fault(settings: NodeRisk) -> str:
    """Returns a condition that a `node_events` row reports a fault of its node."""
    return f"(node IS NOT NULL AND {event_kind(settings)} IN ('outage', 'xid'))"


def _mentions(text: str, beginnings: Sequence[str]) -> str:
    if not beginnings:
        return "FALSE"
    words = "|".join(re.escape(word.lower()).replace("\\ ", " ") for word in beginnings)
    return f"regexp_matches({text}, {literal(f'(^|[^a-z0-9])({words})')})"
