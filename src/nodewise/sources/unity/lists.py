"""Reads Unity's lists and maps, however DuckDB, pandas or JSON spelled them."""

import re
from collections import Counter
from typing import Any

from nodewise.domain.jobs import format_gpu_mix

_NOTHING = ("", "null", "none", "nan", "<na>", "(null)")
_COUNTED = re.compile(r"([^\s,{}()\[\]=:][^,{}()\[\]=:]*?)\s*[=:,]\s*(\d{1,6}(?:\.\d+)?)(?![\w.])")


def items(text: str) -> list[str]:
    """Returns the items of `[a, 'b']` or `['a' 'b']`, without their quotes."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    words = re.split(r"[,\s]+", _unquoted(text))
    return [word for word in words if word.lower() not in _NOTHING]


def constraints(text: str) -> list[str]:
    """Returns a job's constraints, with `a&b` as two and `a|b` as one."""
    parts = ([item] if re.search(r"[(\[|]", item) else item.split("&") for item in items(text))
    return [name for part in parts for name in part if name]


def gpu_models(text: str, gpus: float | None) -> dict[str, Any]:
    """Returns a job's GPU columns from `GPUType`: a list of models, or a map to their counts."""
    counts: dict[str, float] = {}
    guessed = False
    if text.startswith(("{", "[(")):
        for model, count in _COUNTED.findall(_unquoted(text)):
            counts[model] = counts.get(model, 0) + float(count)
    elif listed := [model for model in items(text) if model.lower() != "cpu"]:
        # The old form has no counts, unless it happens to name each GPU.
        total = gpus or len(listed)
        counts = {model: total * n / len(listed) for model, n in Counter(listed).items()}
        guessed = total != len(listed)
    counts = {model: count for model, count in counts.items() if count}
    is_mix = len(counts) > 1
    return {
        "gpu_model": "+".join(sorted(counts)) or None,
        "gpus_by_model": format_gpu_mix(counts) if is_mix else None,
        "gpus_listed": sum(counts.values()),
        "mix_is_guessed": is_mix and guessed,
    }


def _unquoted(text: str) -> str:
    return re.sub(r"""['"\\]""", "", text)
