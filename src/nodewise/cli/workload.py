"""Commands about jobs, their failures and advice."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.backtest import backtest, from_option
from nodewise.cli.options import by_option
from nodewise.cli.session import shows_result
from nodewise.cli.values import comma_separated

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace

_DEFAULT_ROWS = {"table": 20, "json": 1000, "csv": None}


@click.command()
@click.option(
    "--state",
    metavar="STATE",
    multiple=True,
    callback=comma_separated,
    help="Only this state, such as FAILED. Use commas for several.",
)
@click.option("--search", metavar="WORDS", help="Words in an id, name, user, account or node.")
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Skip N rows.")
@shows_result(arranges_itself=True)
def jobs(
    workspace: "Workspace",
    selection: "Selection",
    *,
    state: list[str],
    search: str | None,
    offset: int,
    where: tuple[str, ...],
    sort: str | None,
    limit: int | None,
) -> "Result":
    """List and search jobs, newest first.

    Without --limit, a table has 20 rows, JSON 1,000 and CSV all of them.

    \b
    nodewise jobs --me --since today
    nodewise jobs --state FAILED,TIMEOUT --since 7d --sort gpu_hours
    nodewise jobs --search resnet --where 'gpus>=4' --output csv
    """
    if limit is None:
        limit = _DEFAULT_ROWS[click.get_current_context().params["output"]]
    return workspace.jobs(
        selection, state=state, search=search, where=where, sort=sort, limit=limit, offset=offset
    )


@click.command()
@click.argument("job_id", metavar="ID")
@shows_result()
def job(workspace: "Workspace", selection: "Selection", job_id: str) -> "Result":
    """One job: its attempts, efficiency, cost, and what to request next time.

    An array's id summarises its tasks. If an id was reused, the latest job is shown; choose
    another with --cluster, --since or --until.

    \b
    nodewise job 4711
    nodewise job 4711_3
    """
    return workspace.job(job_id, selection)


@click.command()
@by_option
@shows_result()
def queue(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """How long jobs wait, and the shape of the workload.

    \b
    nodewise queue --since 30d --by gpu-model
    nodewise queue --table run_times
    """
    return workspace.queue(selection, by=by)


@click.command()
@by_option
@shows_result()
def failures(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """How jobs fail: rates, causes, timing, retry loops and bursts.

    \b
    nodewise failures --since 90d --by user
    nodewise failures --table retry_loops
    """
    return workspace.failures(selection, by=by)


@click.command()
@by_option
@shows_result()
def advice(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """The #SBATCH lines for each recurring kind of job, and what they would save.

    \b
    nodewise advice --user alice
    """
    return workspace.advice(selection, by=by)


@backtest.command("advice")
@from_option
@by_option
@shows_result()
def backtest_advice(
    workspace: "Workspace", selection: "Selection", test_from: str | None, by: str | None
) -> "Result":
    """Replay the advice on later jobs: the hours saved, and the jobs killed.

    \b
    nodewise backtest advice --from 2025-06
    """
    return workspace.backtest_advice(selection, test_from=test_from, by=by)


COMMANDS: list[click.Command] = [jobs, job, queue, failures, advice]
