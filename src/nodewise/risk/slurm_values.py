"""Sizes and lengths of time, as people write them for `sbatch`."""

import re

from nodewise.domain.times import DAY_S, HOUR_S

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([KMGT])(?:I?B?))?", re.IGNORECASE)
_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")


def size_bytes(text: str, usual_unit: str = "M") -> float | None:
    """Returns a size such as `16G` in bytes, or None if it is not one."""
    if not (found := _SIZE.fullmatch(text.strip())):
        return None
    return float(found[1]) * 1024.0 ** ("KMGT".index((found[2] or usual_unit).upper()) + 1)


def time_s(text: str) -> int | None:
    """Returns M, M:S, H:M:S, D-H, D-H:M or D-H:M:S in seconds, or None for any other text."""
    if not (found := _TIME.fullmatch(text.strip())):
        return None
    days, parts = found[1], [int(part) for part in found[2].split(":")]
    units = (HOUR_S, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * DAY_S + sum(p * unit for p, unit in zip(parts, units, strict=False))
