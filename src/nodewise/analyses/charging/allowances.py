"""The budgets in force, from spreadsheets and from Slurm's GrpTRESMins, in one form."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, pairwise
from typing import Any

from nodewise.analyses.charging.tree import Tree
from nodewise.domain.times import months_later
from nodewise.domain.units import time_s
from nodewise.query.scope import Scope

_BOUNDS = ("starts_at", "ends_at")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": 1, "week": 7}
_RESETS = {"DAILY": "day", "WEEKLY": "week"} | {f"{it.upper()}LY": it for it in _MONTHS}
_TRES = {"cpu": "core_hours", "gres/gpu": "gpu_hours", "billing": "billing_hours"}
_LIMIT = re.compile(rf"(?:^|,)({'|'.join(_TRES)})(?::([^=,]+))?=([0-9]{{1,18}})([KMGT]?)(?=,|$)")


@dataclass(frozen=True)
class Allowance:
    """What an account and those under it may spend in one period.

    Attributes:
        measure: `cost`, or the hours that it limits.
        source: `spreadsheet`, or `GrpTRESMins`, against which Slurm counts refunded time too.
        half_life_s: The time in which Slurm forgets half of what was spent, or 0 if it never does.
        is_period_known: False if Slurm's settings, which decide that, are not loaded.
    """

    cluster: str
    account: str
    measure: str
    amount: float
    starts_at: datetime | None
    ends_at: datetime | None
    source: str = "spreadsheet"
    currency: str | None = None
    gpu_model: str | None = None
    half_life_s: float = 0
    is_period_known: bool = True


def allowances(scope: Scope, tree: Tree, cluster: str, moment: datetime) -> Iterator[Allowance]:
    """Yields a cluster's budgets. One that renews is for its period that holds `moment`."""
    moment = moment.astimezone(scope.zone)
    stated = scope.engine.rows("""
        SELECT cluster, account, measure, amount, currency, starts_at, ends_at, renews
        FROM budgets WHERE amount IS NOT NULL
        ORDER BY account, measure, starts_at, ends_at, renews""")
    for row in (row for row in stated if row["cluster"] == cluster):
        start, end = (at and at.astimezone(scope.zone) for at in map(row.pop, _BOUNDS))
        yield Allowance(**_period(row.pop("renews"), start, end, moment), **row)
    config = {
        row["setting"]: row["value"]
        for row in scope.engine.rows("SELECT * FROM limits WHERE setting LIKE 'Priority%'")
        if row["cluster"] == cluster
    }
    reset = config.get("PriorityUsageResetPeriod", "")
    for row in (row for row in tree.rows if row["cluster"] == cluster):
        for tres, model, minutes, times in _LIMIT.findall(row["grp_tres_mins"] or ""):
            yield Allowance(
                cluster,
                row["account"],
                _TRES[tres],
                int(minutes) * 1024 ** " KMGT".index(times or " ") / 60,
                **_period(_RESETS.get(reset.upper()), None, None, moment),
                source="GrpTRESMins",
                gpu_model=model or None,
                half_life_s=time_s(config.get("PriorityDecayHalfLife", "")) or 0,
                is_period_known=bool(reset),
            )


def _period(
    renews: str | None, start: datetime | None, end: datetime | None, moment: datetime
) -> dict[str, Any]:
    if renews:
        first = start or datetime(moment.year - 1, 1, 1, tzinfo=moment.tzinfo)
        # Slurm's weeks start on Sunday.
        first -= timedelta(days=first.isoweekday() * (renews == "week"))
        starts = (
            months_later(first, n * _MONTHS.get(renews, 0)) + timedelta(n * _DAYS.get(renews, 0))
            for n in count()
        )
        start, until = next(
            it for it in pairwise(starts) if it[1] > moment or (end and it[1] >= end)
        )
        end = min(until, end or until)
    return dict(zip(_BOUNDS, (start, end), strict=True))
