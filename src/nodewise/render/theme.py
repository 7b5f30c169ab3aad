"""The look that all charts share, in light and dark."""

from typing import Any

FONT = "Inter, system-ui, 'Segoe UI', 'Liberation Sans', 'DejaVu Sans', sans-serif"

# After Okabe and Ito, whose colours people with any common colour blindness can tell apart.
SERIES = ("#2f7ed8", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6bb1", "#8a8f98")
GREY = "#a3aab5"
# Translucent, so that it recedes on a light page and on a dark one.
FAINT_GREEN = "rgba(0, 158, 115, 0.4)"
# A value that means the same thing has the same colour in every chart.
MEANINGS = {
    "completed": "#009e73", "busy": "#009e73", "healthy": "#009e73",
    "failed": "#d55e00", "wasted": "#d55e00", "critical": "#d55e00",
    "timed out": "#e69f00", "timeout": "#e69f00", "idle": "#e69f00", "watch": "#e69f00",
    "possibly lost": "#e69f00", "cancelled": "#8c6bb1", "running": "#2f7ed8",
    "headroom": "#56b4e9", "other": GREY, "unmeasured": GREY, "unknown": GREY,
    "too little data": GREY, "remaining": FAINT_GREEN, "unallocated": GREY, "down": "#d55e00",
    "out of service": "#8c6bb1",
    "safe to reclaim": "#009e73", "investigate first": "#e69f00", "expected": GREY,
}  # fmt: skip


def colours(names: list[str]) -> list[str]:
    """Returns a colour for each series: the usual one where it has a meaning, and all distinct."""
    usual = [MEANINGS.get(name.lower().replace("_", " ")) for name in names]
    spare = [colour for colour in SERIES if colour not in usual] or list(SERIES)
    chosen: list[str] = []
    unnamed = 0
    for colour in usual:
        if colour is None or colour in chosen:
            colour, unnamed = spare[unnamed % len(spare)], unnamed + 1
        chosen.append(colour)
    return chosen


def config(*, dark: bool) -> dict[str, Any]:
    """Returns the Vega-Lite configuration of a theme."""
    ink, faint, grid = (
        ("#e6e9ef", "#a5adba", "#2c3340") if dark else ("#1c2430", "#566070", "#e6e9ee")
    )
    text = {"labelColor": faint, "titleColor": faint, "labelFontSize": 11, "titleFontSize": 11}
    return {
        "font": FONT,
        "background": "transparent",
        "view": {"stroke": None},
        "title": {"anchor": "start", "color": ink, "fontSize": 14, "subtitleColor": faint},
        "axis": {**text, "gridColor": grid, "domainColor": grid, "tickColor": grid}
        | {"titleFontWeight": "normal", "titlePadding": 8, "maxExtent": 300},
        "scale": {"barBandPaddingInner": 0.3},
        "legend": {**text, "orient": "top", "labelLimit": 260},
        "mark": {"color": SERIES[0]},
        "rule": {"color": faint},
    }
