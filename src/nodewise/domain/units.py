"""Units: their sizes, how values in them are read and written, and which one a key is in.

A key ends in its unit, and that decides how its value is written and labelled.
"""

import re
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any, Literal

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S
KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

Unit = Literal["hours", "money", "percent", "seconds", "bytes", "gib", "score", "plain"]

_UNIT_BY_ENDING: dict[str, Unit] = {
    "hours": "hours",
    "cost": "money",
    "price": "money",
    "share": "percent",
    "rate": "percent",
    "efficiency": "percent",
    "util": "percent",
    "coverage": "percent",
    "probability": "percent",
    "s": "seconds",
    "bytes": "bytes",
    "gib": "gib",
    "auc": "score",
    "score": "score",
}
# `rate_low` is in the unit of `rate`.
_QUALIFIER = re.compile(r"_(low|high|peak)$")
_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_SPELLINGS = {
    "gpu hours": "GPU-hours", "core hours": "core-hours", "roc auc": "ROC-AUC",
    "pr auc": "PR-AUC", "gpus": "GPUs", "cpus": "cores", "util": "use", "gib": "GiB",
    "mem": "RAM", "gpu mem": "VRAM", "user name": "user", "partition name": "partition",
    "headroom": "other idle", "at stake": "at risk", "log odds": "risk", "shap": "effect",
    "kwh": "kWh", "xids": "XIDs",
    **{word: word.upper() for word in ("gpu", "cpu", "ram", "vram", "qos", "ml", "xid", "mttf")},
}  # fmt: skip
_SPELLED = re.compile(rf"\b({'|'.join(sorted(_SPELLINGS, key=len, reverse=True))})\b")
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([KMGT])(?:I?B?))?", re.IGNORECASE)
_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")

UNKNOWN = "unknown"


def unit_of(key: str) -> Unit:
    """Returns the unit that the last word of `key` names."""
    return _UNIT_BY_ENDING.get(_QUALIFIER.sub("", key).rsplit("_", 1)[-1], "plain")


def label_of(key: str) -> str:
    """Returns `key` as a heading: `wasted_gpu_hours` is "Wasted GPU-hours"."""
    words = re.sub(r"_(s|bytes|at)$", "", key).replace("_", " ")
    words = _SPELLED.sub(lambda found: _SPELLINGS[found[0]], words)
    return words[:1].upper() + words[1:]


def number(value: float) -> str:
    """Returns a number with separators, and with decimals only where they matter."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return format(value, ".1f" if abs(value) >= 10 else ".2f" if abs(value) >= 0.01 else ".1g")


def count(amount: float, noun: str) -> str:
    """Returns an amount with its noun: "1 job", "1,200 jobs"."""
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def money(value: float | Decimal, currency: str) -> str:
    """Returns an amount in the currency with that ISO code. A `Decimal` keeps all its digits."""
    if isinstance(value, Decimal):
        digits = f"{abs(value):,f}"
    elif 0 < value < 0.005:
        return f"<{money(0.01, currency)}"
    else:
        digits = f"{abs(value):,.0f}" if abs(value) >= 100 or value == 0 else f"{abs(value):.2f}"
    sign = "-" if value < 0 else ""
    symbol = _SYMBOLS.get(currency)
    return f"{sign}{symbol}{digits}" if symbol else f"{sign}{digits} {currency}"


def percent(value: float) -> str:
    """Returns a share of 1 as a percentage that never rounds to none or all."""
    if 0 < value < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}".replace(".0%", "%")


def duration(seconds: float) -> str:
    """Returns a length of time in its largest fitting unit."""
    for size, name, least in ((DAY_S, "d", 2), (HOUR_S, "h", 1), (MINUTE_S, "min", 1)):
        if abs(seconds) >= size * least:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {name}"
    return f"{number(seconds)} s"


def size(amount: float) -> str:
    """Returns bytes in binary units."""
    for power, name in ((50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(amount) >= 2**power:
            return f"{amount / 2**power:,.1f}".removesuffix(".0") + f" {name}"
    return f"{amount:.0f} B"


def display(value: Any, unit: Unit, currency: str, zone: tzinfo) -> str:
    """Returns any value of a result as people read it. It is not yet escaped for any surface."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value.astimezone(zone):%Y-%m-%d %H:%M}"
    if isinstance(value, list | tuple):
        return ", ".join(display(item, unit, currency, zone) for item in value)
    if unit == "money" and isinstance(value, int | float | Decimal):
        return money(value, currency)
    if not isinstance(value, int | float):
        return str(value)
    if unit == "score":
        return f"{value:,.3f}"
    if unit == "hours" and value and abs(value) < 0.05:
        return "<0.1" if value > 0 else ">-0.1"
    if unit == "hours" and 0 < abs(value) < 100:
        return f"{value:.1f}"
    return {"percent": percent, "seconds": duration, "bytes": size}.get(unit, number)(value)


def size_bytes(text: str, usual_unit: str = "M") -> float | None:
    """Returns a size as sbatch takes it, such as `16G`, in bytes, or None if it is not one."""
    if not (found := _SIZE.fullmatch(text.strip())):
        return None
    return float(found[1]) * 1024.0 ** ("KMGT".index((found[2] or usual_unit).upper()) + 1)


def time_s(text: str) -> int | None:
    """Returns sbatch's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S in seconds, or else None."""
    if not (found := _TIME.fullmatch(text.strip())):
        return None
    days, parts = found[1], [int(part) for part in found[2].split(":")]
    units = (HOUR_S, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * DAY_S + sum(p * unit for p, unit in zip(parts, units, strict=False))
