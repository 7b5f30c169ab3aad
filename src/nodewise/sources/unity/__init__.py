"""The job file of the Unity cluster at UMass: a DuckDB database, or its `Jobs` table exported."""

from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.unity.columns import is_database, is_export, job_texts
from nodewise.sources.unity.jobs import is_skipped, job_rows, typed_jobs
from nodewise.sources.unity.unit_checks import warn_of_contradictions


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return is_database(file) or is_export(file, options)


def _read(file: InputFile, intake: Intake) -> None:
    intake.progress(f"Reading {file.name}")
    with job_texts(file, intake) as texts, typed_jobs(intake, file, texts) as typed:
        intake.add("jobs", file, job_rows(intake, typed))
        warn_of_contradictions(intake, file, typed)
        _note_left_out(intake, file, typed)


def _note_left_out(intake: Intake, file: InputFile, typed: str) -> None:
    ((skipped, unmeasured),) = intake.db.execute(f"""
        SELECT count(*) FILTER ({is_skipped(intake.settings.unity)}),
            count(*) FILTER (n_GPUs > 0 AND n_GPUComputeUsage NOT BETWEEN 0 AND 100)
        FROM {typed}""").fetchall()
    if skipped:
        intake.note(file, f"Left out {count(skipped, 'job')}, as the [unity] settings say.")
    if unmeasured:
        jobs = count(unmeasured, "job")
        intake.note(file, f"GPUComputeUsage is outside 0 to 100, and so unknown, for {jobs}.")


SOURCE = Source("unity", _detect, each_file(_read))
