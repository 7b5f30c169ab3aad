"""Phrases and command lines that several rules share."""

import shlex

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Stake
from nodewise.domain.selection import Selection
from nodewise.domain.text import printable
from nodewise.domain.units import count, money, number


def amount(stake: Stake, currency: str) -> str:
    """Returns a stake as "120 GPU-hours ($300)"."""
    if stake.hours is None:
        return "an unknown number of hours"
    cost = "" if stake.cost is None else f" ({money(stake.cost, currency)})"
    return f"{number(stake.hours)} {stake.unit}{cost}"


def days(length: float) -> str:
    """Returns a number of days."""
    return count(round(length, 1), "day")


def command(evidence: Evidence, *words: str) -> str:
    """Returns a `nodewise` or Slurm line for a shell, with the cluster if there are several."""
    scope = evidence.scope
    cluster = []
    if len(scope.select(Selection()).clusters) > 1:
        cluster = ["--cluster" if words[0] == "nodewise" else "-M", *scope.selection.cluster]
    program = 2 if words[0] == "nodewise" else 1
    return shlex.join(map(printable, [*words[:program], *cluster, *words[program:]]))
