"""How much of a window the data covers."""

from dataclasses import replace
from datetime import timedelta

from nodewise.domain.result import Foremost, Result
from nodewise.domain.times import day_text
from nodewise.domain.units import count
from nodewise.marts.recorded import Gap, missing_s, records
from nodewise.query.scope import Scope

_DAY = timedelta(days=1)
_GAPS_NAMED = 3


def span_text(scope: Scope) -> str:
    """Returns the days that the data spans, for a title over sums that no window bounds."""
    if any(scope.window) or not (found := records(scope)):
        return ""
    first, last = min(it.began for it in found), scope.data_end or max(it.until for it in found)
    return f"all data, {day_text(first, scope.zone)} to {day_text(last, scope.zone)}"


def covered(scope: Scope) -> tuple[float | None, list[str]]:
    """Returns the share of a window that the data covers, and a sentence if a day is missing.

    A window without a start has no such share.
    """
    if not (found := records(scope)):
        return None, []
    first, last = min(it.since for it in found), max(it.until for it in found)
    since, until = scope.window[0] or first, scope.window[1] or scope.data_end or last
    if (length := until - since) <= timedelta():
        return None, []
    start, end = max(first, since), min(last, until)
    silences = [gap for it in found for gap in it.gaps if it.since <= gap.since < it.until]
    for it in found:
        if scope.window[0] and it.covered_s(start, end):
            sides = (Gap(it.cluster, start, it.since), Gap(it.cluster, it.until, end))
            silences += [side for side in sides if side.until - side.since >= _DAY]
    holes = [gap for gap in silences if missing_s([gap], start, end)]
    inside = max(end - start - timedelta(seconds=missing_s(holes, start, end)), timedelta())
    share = inside / length if scope.window[0] else None
    if length - inside < _DAY or not (scope.window[0] or holes):
        return share, []
    longest = sorted(holes, key=lambda gap: gap.since - gap.until)[:_GAPS_NAMED]
    reasons = []
    for cluster in dict.fromkeys(gap.cluster for gap in longest):
        own = sorted((gap for gap in longest if gap.cluster == cluster), key=lambda gap: gap.since)
        named = ", and ".join(_days_of(scope, gap) for gap in own)
        reasons.append(f"jobs{f' of {cluster}' * (len(scope.clusters) > 1)} are missing {named}")
    if more := len(holes) - len(longest):
        reasons.append(f"it has {count(more, 'more gap')}")
    if first > since:
        reasons.insert(0, f"its first job ended on {day_text(first, scope.zone)}")
    if last < until:
        reasons.append(f"it stops on {day_text(last, scope.zone)}")
    days, whole = round(inside / _DAY, 1), round(length / _DAY, 1)
    part = f"only {days:g}" if days else "none"
    sentence = f"The data covers {part} of these {whole:g} days in full: {'; '.join(reasons)}."
    return share, [Foremost(sentence)]


def noting_gaps(scope: Scope, result: Result) -> Result:
    """Returns an answer with the sentence of `covered` as its first note, unless it says that."""
    if result.figures.get("jobs") == 0 and not any(scope.window):
        return result
    said = " ".join(result.summary)
    return replace(
        result, notes=[*(it for it in covered(scope)[1] if it not in said), *result.notes]
    )


def _days_of(scope: Scope, gap: Gap) -> str:
    """Names the days whose noon lies in a gap."""
    inward = min(_DAY, gap.until - gap.since) / 2
    first, last = (day_text(at, scope.zone) for at in (gap.since + inward, gap.until - inward))
    return f"on {first}" if first == last else f"from {first} to {last}"
