"""What a rule is, and the phrases and command lines that rules share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding, Stake
from nodewise.analyses.schedulers import among_several
from nodewise.domain.units import count, money, number
from nodewise.sources.scheduler import shell

About = Literal["node", "job", "user", "account", "cluster", "model", "source"]


@dataclass(frozen=True)
class Rule:
    """One kind of warning.

    Attributes:
        key: Its name, and that of its settings.
        title: What it looks for.
        about: What its subjects are. Rules about a model or a source run once for the workspace,
            and the others once for each cluster.
        check: Gives its findings, or raises `LacksDataError`.
        lingers: Its measure can waver around the threshold, so a warning waits before it clears.
        covered_by: The rules whose warning on the same subject makes this one's redundant.
    """

    key: str
    title: str
    about: About
    check: Callable[[Evidence], Iterable[Finding]]
    lingers: bool = True
    covered_by: tuple[str, ...] = ()

    @property
    def is_personal(self) -> bool:
        """Whether its warnings are about one user's jobs."""
        return self.about in ("job", "user")

    @property
    def is_per_cluster(self) -> bool:
        """Whether it runs once for each cluster."""
        return self.about not in ("model", "source")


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
    """Returns a `nodewise` line for a shell, with the cluster if there are several."""
    named = among_several(evidence.scope, evidence.cluster)
    return shell(*words[:2], *(["--cluster", named] if named else []), *words[2:])
