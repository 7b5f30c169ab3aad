"""Syncs a scheduler whose commands show the present, and the jobs that ended a short while ago."""

from collections.abc import Callable, Sequence
from datetime import datetime

from nodewise.domain import states
from nodewise.domain.errors import InputError
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.live.commands import Commands
from nodewise.sources.live.run import LiveIntake, LiveRun, require_own_name

Words = Sequence[str]
# A reader, which is told the time, and the commands that it reads: the first that works.
Question = tuple[Callable[[InputFile, Intake, datetime], None], Sequence[Words]]


def sync_present(run: LiveRun, scheduler: str, nodes: Question, jobs: Question, log: str) -> None:
    """Reads the nodes and the jobs. `log` is where to find those that the scheduler forgot."""
    commands = Commands(run.target, scheduler, f"clusters.{run.name}")
    cluster = run.cluster or run.name
    if run.since:
        run.notes.append(f"{run.name} cannot be read from an earlier time. Load {log} instead.")
    if "next" not in run.place:
        with run.load(cluster) as intake:
            _ask(run, commands, intake, jobs)
            require_own_name(run, intake)
    run.place["cluster"] = cluster
    with run.step(), run.load(cluster) as intake:
        _ask(run, commands, intake, nodes)
    with run.load(cluster) as intake:
        _ask(run, commands, intake, jobs)
        lost = intake.engine.value(f"""
            SELECT count(*) FROM jobs ANTI JOIN {intake.incoming["jobs"]} USING (job_id)
            WHERE jobs.cluster = {literal(cluster)} AND {is_in("jobs.state", states.ACTIVE)}""")
        run.reach(run.now)
    run.health.pop("warning", None)
    if lost:
        run.health["warning"] = (
            f"{run.name} no longer lists {count(lost, 'job')} last seen running, so the end is "
            f"unknown. Load {log} with `nodewise ingest --cluster {cluster}`."
        )
        run.notes.insert(0, run.health["warning"])


def _ask(run: LiveRun, commands: Commands, intake: LiveIntake, question: Question) -> None:
    read, choices = question
    path = intake.scratch / f"answer-{choices[0][0]}"
    for words in choices:
        try:
            commands.save(words, path)
            break
        except InputError:
            if words is choices[-1]:
                raise
    intake.begin(file := InputFile(choices[0][0], path), run.name)
    read(file, intake, run.now)
