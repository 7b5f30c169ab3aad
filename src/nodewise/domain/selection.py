"""Which part of the data a question is about."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from nodewise.domain.errors import ArgumentError
from nodewise.domain.times import month_bounds

Names = str | Iterable[str] | None

ENGINES = ("duckdb", "spark")
BREAKDOWNS = ("user", "account", "partition", "qos", "node", "gpu-model", "month", "cluster")
FILTERS = ("cluster", "partition", "user", "account", "node", "gpu_model")


@dataclass(frozen=True, init=False)
class Selection:
    """A time window and filters. The default selects everything.

    A filter takes one name or several, and keeps what matches any of them. In place of `since` and
    `until`, `month=` takes a calendar month: `2025-03`, or `last` for the last whole one.

    Attributes:
        since: The start of the window. Text is a date, a time, or a span before the end of the
            data such as `30d`. A time without an offset is in the site's time zone.
        until: The end of the window, itself excluded, in the same forms.
        cluster: Cluster names.
        partition: Partition names.
        user: User names.
        account: Account names.
        node: Node names. Only their share of a job's hours is counted.
        gpu_model: GPU models in any spelling; `a100` covers `a100-80g`.
    """

    since: date | str | None
    until: date | str | None
    cluster: tuple[str, ...]
    partition: tuple[str, ...]
    user: tuple[str, ...]
    account: tuple[str, ...]
    node: tuple[str, ...]
    gpu_model: tuple[str, ...]

    def __init__(
        self,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        month: str | None = None,
        cluster: Names = None,
        partition: Names = None,
        user: Names = None,
        account: Names = None,
        node: Names = None,
        gpu_model: Names = None,
    ) -> None:
        if month is not None:
            if since is not None or until is not None:
                raise ArgumentError("--month takes the place of --since and --until. Drop those.")
            since, until = month_bounds(month)
        object.__setattr__(self, "since", since)
        object.__setattr__(self, "until", until)
        given = (cluster, partition, user, account, node, gpu_model)
        for field, names in zip(FILTERS, given, strict=True):
            object.__setattr__(self, field, _as_names(field, names))


def _as_names(field: str, names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentError(f"{field} takes a name or a list of names, not {names!r}.")
    # A tuple is what a selection itself holds, and an empty one there is no filter.
    if not listed and not isinstance(names, tuple):
        raise ArgumentError(f"{field} is an empty list. Name at least one, or give None for all.")
    return listed
