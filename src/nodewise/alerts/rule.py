"""What a rule is, and how it words a period."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from nodewise.alerts.evidence import Evidence
from nodewise.alerts.finding import Finding
from nodewise.domain.units import count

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


def days(length: float) -> str:
    """Returns a number of days."""
    return count(round(length, 1), "day")
