"""A user's VRAM use against that of the other users, who are not named."""

from statistics import median

from nodewise.analyses.rankings import least_jobs
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.units import count, percent
from nodewise.marts.vram_use import MEANS, VRAM
from nodewise.query.scope import Scope

_COMPARED = (VRAM.counted, "ranked_gpu_hours", *MEANS.values())
_EFFICIENCY = "allocated_vram_efficiency"
# The median of fewer would all but show one person's figures.
_FEWEST_PEERS = 3


def peers(scope: Scope) -> Result:
    """Returns the selected users beside the median of their accounts' users, and of all users."""
    if not (chosen := scope.selection.user):
        return Result("")
    own = sorted(VRAM.summarise(scope, _COMPARED, "user"), key=lambda row: row["user_name"])
    everyone = scope.refine(user=None)
    others = [
        row
        for row in VRAM.summarise(everyone, _COMPARED, "user")
        if row["user_name"] not in (*chosen, None)
        and row[_EFFICIENCY] is not None
        and row[VRAM.counted] >= least_jobs(everyone)
    ]
    if len(others) < _FEWEST_PEERS:
        return Result("", notes=["Too few other users have measured VRAM for a comparison."])
    members = VRAM.summarise(everyone, (VRAM.counted,), "user", "account")
    accounts = {row["account"] for row in members if row["user_name"] in chosen} - {None}
    colleagues = {row["user_name"] for row in members if row["account"] in accounts}
    rows, summary = [], []
    for user in own:
        ahead = None
        if user[_EFFICIENCY] is not None:
            ahead = sum(peer[_EFFICIENCY] < user[_EFFICIENCY] for peer in others) / len(others)
            summary.append(
                f"{user['user_name']} uses more of their VRAM than {percent(ahead)} of "
                f"{count(len(others), 'other user')}."
            )
        rows.append(user | {"who": user["user_name"], "users": 1, "peers_below_share": ahead})
    rows += _median("Median in the account", [p for p in others if p["user_name"] in colleagues])
    if not (scope.visible_jobs or scope.selection.account):
        rows += _median("Median of all users", others)
    efficiencies = (_EFFICIENCY, *(f"gpu_job_{it}_efficiency" for it in ("ram", "cpu", "time")))
    table = Table.of(
        "Against other users",
        rows,
        ("who", "users", *_COMPARED, "peers_below_share"),
        shown=("who", "users", "ranked_gpu_hours", "allocated_vram_gib", *efficiencies),
    )
    chart = Chart(
        "Peak share of VRAM used, against other users", "bar", "peers", _EFFICIENCY, "who"
    )
    return Result(
        "",
        summary=summary[:3],
        tables={"peers": table},
        charts=[chart],
        labels={"peers_below_share": "Users who use less"},
    )


def _median(who: str, users: list[Row]) -> list[Row]:
    if len(users) < _FEWEST_PEERS:
        return []
    known = {key: [user[key] for user in users if user[key] is not None] for key in _COMPARED}
    medians = {key: median(values) if values else None for key, values in known.items()}
    return [{"who": who, "users": len(users), **medians}]
