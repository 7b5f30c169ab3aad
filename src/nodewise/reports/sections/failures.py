"""Why jobs failed. A cluster's report has the whole failure study."""

from nodewise.analyses.failures.study import TOO_FEW_FOR_BURSTS
from nodewise.analyses.jobs import jobs
from nodewise.domain.result import Result
from nodewise.reports.document import ROWS, Section
from nodewise.reports.subject import Subject

_LISTED = 5
_EVERY_STATE = 40


def failures(subject: Subject) -> Section:
    """Returns the rates and causes of failures, and for a cluster the study behind them."""
    study = subject.failures
    section = Section("Failure study" if subject.is_cluster else "Failures")
    section.say(*study.summary)
    if subject.is_cluster:
        section.table(study, "kinds")
    section.charts(study, "causes")
    if subject.is_one_user:
        section.table(study, "causes", columns=("cause", "jobs", "cost", "meaning"))
        latest = subject.answer(lambda scope: jobs(scope, where=["outcome=failed"], limit=ROWS))
        columns = ("job_id", "job_name", "cause", "ended_at", "cost")
        section.table(latest, "jobs", columns=columns, title="The latest jobs that failed")
    else:
        section.table(study, "causes")
        if study.figures.get("failed_jobs"):
            intervals = ("failure_rate_low", "failure_rate_high")
            section.table(study, "breakdown", without=intervals)
    section.table(study, "retry_loops", without=subject.needless_columns, most=_LISTED)
    if subject.is_cluster and study.tables:
        section.table(study, "bursts", most=_LISTED)
        _study(section, study)
    section.note(note for note in study.notes if subject.is_cluster or note != TOO_FEW_FOR_BURSTS)
    return section


def _study(section: Section, study: Result) -> None:
    section.heading("How jobs end")
    section.table(study, "states", most=_EVERY_STATE)
    parts = {
        "When jobs fail": (("submissions", "per_day"), ("hour_of_day", "weekday")),
        "The size of jobs, by outcome": (("run_times",), ("cores",), ("cpu_times",)),
        "Whether failures follow failures": tuple(
            (f"autocorrelation_{period}",) for period in ("hour", "day", "week")
        ),
    }
    for heading, lines in parts.items():
        part = Section(heading)
        for keys in lines:
            part.charts(study, *keys, across=2)
        if part.blocks:
            section.heading(heading)
            section.blocks += part.blocks
