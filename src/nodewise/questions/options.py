"""The parameters that several questions share."""

import os
from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Any, TypedDict

from nodewise.domain.selection import BREAKDOWNS, Names
from nodewise.questions.declaration import Option

File = str | os.PathLike[str]
MOST_ROWS = 10**9

WithReasons = Annotated[
    bool, Option("Quote the reasons recorded for outages.", command=False, served=False)
]
ByOne = Annotated[str | None, Option("Break the result down by this.", choices=BREAKDOWNS)]
By = Annotated[
    str | Sequence[str] | None,
    Option("Break it down by one, or two: account,qos.", choices=BREAKDOWNS, as_text=True),
]
Price = Annotated[
    float | None,
    Option("Price every GPU-hour at this, in place of the settings.", "PRICE", ge=0, le=1e6),
]
TestFrom = Annotated[
    datetime | str | None,
    Option("Start the test period here. Default: the last 30%.", "TIME", flags="--from"),
]
Predictions = Annotated[
    File | None, Option("Write each prediction of the test period to this CSV file.", "FILE")
]
Time = date | str | None


class Filters(TypedDict, total=False):
    """A `Selection` as keywords. Each replaces that part of the selection, if there is one."""

    since: Annotated[
        Time, Option("From 2025-03-01, 2025-03, or 30d before the end.", "TIME", min_length=0)
    ]
    until: Annotated[Time, Option("Up to but not including this time.", "TIME", min_length=0)]
    month: Annotated[
        str | None, Option("One calendar month: 2025-03, or last.", "MONTH", min_length=0)
    ]
    cluster: Annotated[Names, Option("Only this cluster.", "NAME")]
    # The short flags are those of sbatch and squeue.
    partition: Annotated[Names, Option("Only this partition.", "NAME", flags="-p --partition")]
    user: Annotated[Names, Option("Only this user.", "NAME", flags="-u --user")]
    account: Annotated[Names, Option("Only this account.", "NAME", flags="-A --account")]
    node: Annotated[Names, Option("Only this node.", "NAME")]
    gpu_model: Annotated[Names, Option("Only this GPU model.", "NAME")]


class Priced(Filters, total=False):
    """A selection whose GPU-hours have a cost."""

    gpu_price: Price


def _threshold(meaning: str, **limits: Any) -> Option:
    return Option(f"{meaning} It replaces the setting.", command=False, **limits)


class Judged(Filters, total=False):
    """A selection whose nodes are put in bands."""

    watch_probability: Annotated[
        float | None, _threshold("The 7-day chance of a fault that means watch.", ge=0, le=1)
    ]
    critical_probability: Annotated[
        float | None, _threshold("The 7-day chance of a fault that means critical.", ge=0, le=1)
    ]
    false_discovery_rate: Annotated[
        float | None, _threshold("The share of flagged nodes that may be healthy.", gt=0, lt=1)
    ]
