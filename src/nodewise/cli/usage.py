"""Commands about where the hours went."""

from typing import TYPE_CHECKING

import click

from nodewise.cli.options import by_option, price_option
from nodewise.cli.session import shows_result

if TYPE_CHECKING:
    from nodewise import Result, Selection, Workspace


@click.command()
@by_option
@price_option
@shows_result()
def waste(
    workspace: "Workspace", selection: "Selection", by: str | None, gpu_price: float | None
) -> "Result":
    """Hours by outcome and use, and what the wasted ones cost.

    \b
    nodewise waste --month last --by account
    nodewise waste --since 2025-03-10 --until 2025-03-17
    nodewise waste --table underused_nodes --gpu-price 1.80
    """
    return workspace.waste(selection, by=by, gpu_price=gpu_price)


@click.command()
@by_option
@shows_result()
def vram(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """GPU memory requested, allocated and used.

    \b
    nodewise vram --since 30d --by account
    nodewise vram --user alice
    nodewise vram --table no_vram_jobs
    """
    return workspace.vram(selection, by=by, all_jobs=_needs_all_jobs())


@click.command()
@by_option
@shows_result()
def hoarding(workspace: "Workspace", selection: "Selection", by: str | None) -> "Result":
    """Who strands GPUs by holding a node's RAM or cores.

    \b
    nodewise hoarding --since 30d
    nodewise hoarding --table jobs
    """
    return workspace.hoarding(selection, by=by, all_jobs=_needs_all_jobs())


@click.command()
@by_option
@click.option("--rule", metavar="NAME", help="List the users who break this rule.")
@shows_result()
def efficiency(
    workspace: "Workspace", selection: "Selection", by: str | None, rule: str | None
) -> "Result":
    """Use of GPUs, cores, RAM and time limits, and who breaks the rules.

    \b
    nodewise efficiency --since 7d
    nodewise efficiency --since 7d --rule gpu_zero_use
    """
    return workspace.efficiency(selection, by=by, rule=rule)


def _needs_all_jobs() -> bool:
    """A filter, another order or an export would mislead if it saw only the worst jobs."""
    given = click.get_current_context().params
    is_arranged = given["where"] or given["sort"] or given["limit"] is not None
    return (given["table"] or "").endswith("jobs") and (is_arranged or given["output"] == "csv")


COMMANDS: list[click.Command] = [waste, vram, hoarding, efficiency]
