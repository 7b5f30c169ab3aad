"""Tells the node events that are faults from planned work and from XIDs that are not the node's."""

import re
from collections.abc import Sequence

from nodewise.domain.settings.node_risk import NodeRisk
from nodewise.domain.sql import is_in, literal
from nodewise.domain.xids import IGNORED_MESSAGES

# How the reason of each drain line that nodewise prints begins.
OWN_REASON = "nodewise:"

_REASON = "lower(coalesce(reason, ''))"
# Slurm marks every node down when its controller starts without saved state, and a FUTURE node
# for as long as it is not there. A drain on our advice must not confirm that advice. Every
# upgrade of Kubernetes cordons nodes, and gives no reason.
_BOOKKEEPING = f"""({_REASON} IN ('cold-start', 'cordoned', 'future', 'set to state=future')
    OR regexp_matches(upper(coalesce(category, '')), '^FUT(R|URE)')
    OR {_REASON} LIKE '{OWN_REASON}%')"""


def event_kind(settings: NodeRisk) -> str:
    """Returns SQL for the kind of a `node_events` row.

    That is outage, planned, xid, application xid or ignored xid.
    """
    stated = "lower(coalesce(category, '') || ' ' || coalesce(reason, ''))"
    planned = _mentions(stated, settings.planned_reasons)
    unplanned = _mentions(_REASON, settings.unplanned_reasons)
    without_address = "regexp_replace(reason, '[(][^)]*[)]', '')"
    code = f"coalesce(xid, TRY_CAST(regexp_extract({without_address}, '[0-9]+') AS BIGINT))"
    ignored = [
        is_in(code, settings.ignored_xids),
        *(
            f"({is_in(code, codes)} AND reason LIKE {literal(f'%{words}%')})"
            for words, codes in IGNORED_MESSAGES.items()
        ),
    ]
    return f"""CASE
        WHEN xid IS NOT NULL OR upper(category) = 'XID' THEN CASE
            WHEN {is_in(code, [0, *settings.application_xids])} THEN 'application xid'
            WHEN {" OR ".join(ignored)} THEN 'ignored xid' ELSE 'xid' END
        WHEN {_BOOKKEEPING} OR ({planned} AND NOT {unplanned}) THEN 'planned' ELSE 'outage' END"""


def is_fault(settings: NodeRisk) -> str:
    """Returns a condition that a `node_events` row reports a fault of its node."""
    return f"(node IS NOT NULL AND {event_kind(settings)} IN ('outage', 'xid'))"


def _mentions(text: str, beginnings: Sequence[str]) -> str:
    if not beginnings:
        return "FALSE"
    words = "|".join(re.escape(word.lower()).replace("\\ ", " ") for word in beginnings)
    return f"regexp_matches({text}, {literal(f'(^|[^a-z0-9])({words})')})"
