"""`serve` and `mcp`, and the simulated cluster to try them on: `demo` and `simulate`."""

import shlex
import sys
from pathlib import Path

import click

import nodewise
from nodewise.cli.options import ENGINE, WORKSPACE, output_option, workspace_option
from nodewise.cli.session import View, progress_on_stderr, show
from nodewise.domain.schedulers import SCHEDULER_KEYS

_DEFAULT_PORT = 8765
_LOOPBACK = "127.0.0.1"

_port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"The port to listen on; 0 takes any free one. Default: {_DEFAULT_PORT}.",
)
_jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    default=40_000,
    help="About how many jobs. Default: 40,000.",
)
_seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", default=0, help="Gives another cluster."
)


@click.command()
@_port_option
@click.option("--host", metavar="ADDRESS", help=f"The address to listen on. Default: {_LOOPBACK}.")
@click.option(
    "--socket",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Listen on this Unix socket instead, for a proxy.",
)
@click.option("--public", is_flag=True, help="Let anyone who can connect read everyone's jobs.")
@workspace_option
@click.pass_context
def serve(
    ctx: click.Context, port: int | None, host: str | None, socket: Path | None, public: bool
) -> None:
    """Start the dashboard and its API.

    It listens on loopback, and prints a link with the token that it requires. Set NODEWISE_TOKEN
    to choose the token; it also works as a Bearer header. Behind a proxy that names the user
    (web.user_header), give --socket or set NODEWISE_PROXY_SECRET.

    \b
    nodewise serve --port 8080
    """
    _refuse_engine(ctx)
    if socket and (port is not None or host):
        raise click.UsageError(
            "--socket takes the place of --host and --port. Give one or the other."
        )
    _run_dashboard(nodewise.open(ctx.meta.get(WORKSPACE)).path, port, host, socket, public=public)


@click.command()
@workspace_option
@click.pass_context
def mcp(ctx: click.Context) -> None:
    """Answer an AI assistant over MCP.

    The assistant starts it, and talks on its standard input and output. Its tools are the commands
    that only read.

    \b
    nodewise mcp
    """
    from nodewise.domain.extras import require_extra

    _refuse_engine(ctx)
    require_extra("mcp", "mcp")
    from nodewise.mcp import server

    server.serve(nodewise.open(ctx.meta.get(WORKSPACE)).path)


@click.command()
@_jobs_option
@_seed_option
@_port_option
@click.option(
    "--serve/--no-serve",
    default=None,
    help="End in the dashboard. Default: at a terminal, or with --port.",
)
@output_option
@workspace_option
@click.pass_context
def demo(
    ctx: click.Context,
    jobs: int,
    seed: int,
    port: int | None,
    serve: bool | None,
    output: str,
    full: bool,
) -> None:
    """Try nodewise on a simulated cluster.

    It prints the overview and starts the dashboard; with --output json or csv it only prints.
    The demo keeps a workspace of its own, and never mixes with real records.

    \b
    nodewise demo
    nodewise demo --jobs 5000 --no-serve
    """
    from nodewise.demo import open_demo

    _refuse_engine(ctx)
    if serve is None:
        serve = port is not None or sys.stdout.isatty()
    with progress_on_stderr() as progress:
        workspace = open_demo(ctx.meta.get(WORKSPACE), jobs=jobs, seed=seed, progress=progress)
        result = workspace.overview()
    ctx.meta[WORKSPACE] = str(workspace.path)
    show(result, View(output, full=full))
    folder = shlex.quote(str(workspace.path))
    click.echo(f"\nTry any other command on it: nodewise --workspace {folder} waste", err=True)
    if serve and output == "table":
        _run_dashboard(workspace.path, port)
    else:
        click.echo(f"Open its dashboard: nodewise --workspace {folder} serve", err=True)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@_jobs_option
@_seed_option
@click.option("--nodes", type=click.IntRange(1), metavar="N", help="Default: to suit the jobs.")
@click.option("--logs", is_flag=True, help="Write the jobs' output too, into DIR/logs.")
@click.option(
    "--format",
    "scheduler",
    type=click.Choice(SCHEDULER_KEYS),
    default="slurm",
    help="Whose records to write. Default: slurm.",
)
def simulate(
    folder: Path, jobs: int, seed: int, nodes: int | None, logs: bool, scheduler: str
) -> None:
    """Write a simulated cluster's records as its scheduler prints them.

    \b
    nodewise simulate records --jobs 1000000
    """
    from nodewise.demo import write_simulation

    if folder.is_dir() and any(folder.iterdir()):
        raise click.BadParameter("it is not empty; name a new folder.", param_hint="DIR")
    with progress_on_stderr() as progress:
        progress("Simulating a cluster")
        files = write_simulation(
            folder, jobs=jobs, seed=seed, nodes=nodes, logs=logs, scheduler=scheduler
        ).files
    click.echo("Wrote simulated records: " + ", ".join(map(str, files)))


def _refuse_engine(ctx: click.Context) -> None:
    """Refuses `--engine`, which a server would ignore."""
    if ENGINE in ctx.meta:
        raise click.UsageError(
            f"{ctx.info_name} does not take --engine. Set engine.name in nodewise.toml instead."
        )


def _run_dashboard(
    folder: Path,
    port: int | None,
    host: str | None = None,
    socket: Path | None = None,
    public: bool = False,
) -> None:
    """Serves a workspace until Ctrl-C."""
    from nodewise.web import server

    server.serve(
        folder,
        server.Address(host or _LOOPBACK, _DEFAULT_PORT if port is None else port, socket),
        public=public,
        announce=lambda line: click.echo(f"{line}\nPress Ctrl-C to stop."),
        warn=lambda line: click.echo(f"Warning: {line}", err=True),
    )
