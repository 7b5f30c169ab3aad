"""The levels of caution that hold on the last day of the data, for every viewer and kind."""

from datetime import UTC, datetime, timedelta

from nodewise.analyses.advice.calibration import JUDGED_BY, Calibration
from nodewise.analyses.advice.history import at_submission, record_key
from nodewise.analyses.advice.rules import CALIBRATED, STARTING_LEVEL, Rules
from nodewise.domain.selection import Selection
from nodewise.domain.units import DAY_S
from nodewise.query.by_ending import ended_jobs_key
from nodewise.query.scope import Scope


def todays_levels(site: Scope, rules: Rules) -> dict[str, int | None]:
    """Returns the levels that the backtest would give a job submitted at the end of the data.

    They rest on the days before that one, so a calibration serves until the day ends, or until
    the records of those days change.
    """
    if site.now is None:
        return dict.fromkeys(CALIBRATED, STARTING_LEVEL)
    today = int(site.now.timestamp() // DAY_S)
    midnight = datetime.fromtimestamp(today * DAY_S, UTC)
    span = timedelta(days=rules.settings.calibration_days)
    # The period before the one that calibrates gives its jobs their history.
    since = midnight - 2 * span
    chosen = Selection(cluster=site.selection.cluster, since=since, until=site.window[1])

    def calibrate() -> dict[str, int | None]:
        recent = site.site_wide(chosen)
        from_s = (midnight - span).timestamp()
        known = at_submission(recent, recent.jobs, from_s, midnight, (*CALIBRATED, "gpu"))
        submissions = site.engine.keep(f"SELECT {JUDGED_BY} FROM {known} s WHERE {rules.settled}")
        return Calibration(site, rules, submissions).levels(today)

    settings = site.settings.model_dump_json(include={"advice", "prices", "efficiency"})
    records = ended_jobs_key(site.engine, since, midnight)
    key = repr((chosen, settings, rules.targets, record_key(site), records))
    return site.engine.once_across_runs("advice-margins", key, calibrate, files=())
