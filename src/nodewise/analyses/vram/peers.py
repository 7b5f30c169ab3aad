"""A user's VRAM use against that of the other users, who are not named."""

from statistics import median

from nodewise.analyses.rankings import RankedJobs
from nodewise.analyses.vram.sums import MEANS, SUMS, gpu_jobs
from nodewise.domain.chart import Chart
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.sql import is_in
from nodewise.domain.units import count, percent

_COMPARED = ("jobs", "gpu_hours", *MEANS)
_EFFICIENCY = "allocated_vram_efficiency"
# The median of fewer would all but show one person's figures.
_FEWEST_PEERS = 3


def peers(ranked: RankedJobs) -> Result:
    """Returns the selected users beside the median of their accounts' users, and of all users."""
    scope, chosen = ranked.scope, ranked.scope.selection.user
    if not chosen:
        return Result("")
    own = scope.engine.rows(f"{ranked.grouped('user', SUMS)} ORDER BY user_name")
    everyone = gpu_jobs(scope.refine(user=None))
    others = [
        row
        for row in scope.engine.rows(everyone.grouped("user", SUMS))
        if row["user_name"] not in (*chosen, None) and row[_EFFICIENCY] is not None
    ]
    if len(others) < _FEWEST_PEERS:
        return Result("", notes=["Too few other users have measured VRAM for a comparison."])
    accounts = scope.engine.column(f"SELECT DISTINCT account FROM {ranked.relation} j")
    colleagues = set(
        scope.engine.column(f"""
            SELECT DISTINCT user_name FROM {everyone.relation} j
            WHERE {is_in("account", accounts)}""")
    )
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
    rows += _median("Median of all users", others)
    efficiencies = (_EFFICIENCY, "ram_efficiency", "cpu_efficiency", "time_efficiency")
    table = Table.of(
        "Against other users",
        rows,
        ("who", "users", *_COMPARED, "peers_below_share"),
        shown=("who", "users", "gpu_hours", "allocated_vram_gib", *efficiencies),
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
