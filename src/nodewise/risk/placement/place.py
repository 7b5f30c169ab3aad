"""The `place` result: the best and worst nodes for a job, and how to keep it off the worst."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from nodewise.analyses.partitions import unseen_limit
from nodewise.domain.chart import Chart
from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.units import count, duration, percent
from nodewise.query.scope import Scope
from nodewise.risk.nodes.caveats import INVENTORY_SOURCE, as_of, coverage_notes, why_no_nodes
from nodewise.risk.nodes.health import CRITICAL, UNPROVEN, WATCH, Health, assess
from nodewise.risk.nodes.rows import LABELS, Judged, judged, with_jobs
from nodewise.risk.placement import avoid
from nodewise.risk.placement.fit import Candidate, Fit, candidates, fit
from nodewise.risk.placement.request import Request

_TITLE = "Placement"
_COLUMNS = (
    "rank", "cluster", "node", "band", "free", "excluded", "gpu_model", "gpus", "gpu_mem_bytes",
    "job_loss_probability", "fault_probability", "failure_ratio", "jobs", "reason",
)  # fmt: skip
_LABELS = {
    "job_loss_probability": "Risk",
    "gpu_model": "GPU",
    "gpu_mem_bytes": "VRAM",
    "nodes": "Nodes left",
}


@dataclass(frozen=True)
class Placement:
    """The result, and the text for the plug-in's file if that was asked for."""

    result: Result
    file_text: str | None = None


def place(
    scope: Scope,
    request: Request,
    *,
    top: int,
    weights: bool,
    for_plugin: bool,
    progress: Progress = silent,
) -> Placement:
    """Ranks the nodes that fit a request and are up.

    Args:
        scope: Its partitions and GPU models are requirements, and its nodes limit the choice.
        request: What the job needs.
        top: How many of the best and the worst nodes to show.
        weights: Give `scontrol` weight lines in place of an exclude list.
        for_plugin: Also give the text of the file that job_submit.lua reads.
        progress: Told of long steps.

    Raises:
        NodewiseError: The plug-in's file cannot be made from this data.
    """
    healths = assess(scope, progress)
    if for_plugin:
        _require_one_inventory(healths)
    offered = candidates(judged(healths, Selection(node=scope.selection.node)), request)
    found = fit(offered, request, scope.selection)
    by_cluster: dict[str, list[Judged]] = {}
    for each in found.candidates:
        by_cluster.setdefault(each.node.row["cluster"], []).append(each.node)
    settings = scope.settings.placement
    excluded = [
        n for nodes in by_cluster.values() for n in avoid.to_exclude(nodes, request.nodes, settings)
    ]
    notes, text = _notes(scope, offered, found, request), None
    if for_plugin:
        fitting = [each.node for each in found.candidates]
        text, listed = avoid.exclude_file(excluded, fitting, healths[0].fleet.now_s, settings)
        notes.insert(0, _file_note(listed, len(excluded)))
    commands = _weights(scope, by_cluster) if weights else _excludes(by_cluster, excluded)
    if weights and commands:
        notes.append("`scontrol reconfigure` resets weights. Put them in slurm.conf to keep them.")
    bad = sum(len(avoid.suspects(nodes)) for nodes in by_cluster.values())
    if len(excluded) < bad and not weights:
        notes.append(
            f"An exclude list takes at most {percent(settings.max_exclude_share)} of the fitting "
            "nodes (placement.max_exclude_share), and leaves as many as the job needs."
        )
    everyones = scope.refine(user=None, account=None)
    rows = with_jobs(everyones, _rows(found.candidates, request, excluded))
    if not offered:
        summary = ["No node has such a name." if healths else why_no_nodes(scope)]
    elif found.failed:
        summary = [
            f"Nothing fits. The requirement that failed is {found.failed}: {found.explanation}."
        ]
    else:
        summary = _summary(rows, request, len(offered), bad, weights=weights)
        for partition in scope.selection.partition:
            summary += unseen_limit(scope, rows[0]["cluster"], partition, request.limit_s)
    chart = Chart(
        "Risk to a typical job, on the worst nodes", "bar", "worst", x="job_loss_probability",
        y="node", color="band",
    )  # fmt: skip
    tables = _tables(rows, found, top)
    result = Result(
        _TITLE,
        summary=[*summary, *as_of(scope, healths)],
        figures={
            "nodes": len(offered),
            "fitting_nodes": len(rows),
            "free_nodes": _free(rows),
            "excluded_nodes": len(excluded),
            "best_node": rows[0]["node"] if rows else None,
            "exclude": _host_list(excluded) if len(by_cluster) == 1 else None,
            "failed_requirement": found.failed if offered else None,
            "time_s": request.time_s,
        },
        tables=tables,
        charts=[chart] if len(tables["worst"]) else [],
        commands=commands,
        notes=[*notes, *coverage_notes(healths)],
        labels=LABELS | _LABELS,
    )
    return Placement(result, text)


def _require_one_inventory(healths: Sequence[Health]) -> None:
    if len(healths) > 1:
        raise ArgumentError("An exclude file serves one cluster. Name it with --cluster.")
    if not healths or not healths[0].fleet.listed.any():
        raise NodewiseError(
            "An exclude file needs the node inventory, to be sure that every job can run "
            f"elsewhere. Load {INVENTORY_SOURCE}, or run `nodewise sync`."
        )


def _rows(
    worst_first: Sequence[Candidate], request: Request, excluded: Sequence[Judged]
) -> list[Row]:
    """Returns the nodes, best first. `peril` keeps each one's place among the worst."""
    avoided = {(node.row["cluster"], node.row["node"]) for node in excluded}
    rows = [
        each.node.row
        | {
            "free": each.is_free_for(request),
            "excluded": (each.node.row["cluster"], each.node.row["node"]) in avoided,
            "gpus": each.gpus,
            "gpu_mem_bytes": None if each.vram_bytes is None else int(each.vram_bytes),
            "peril": place,
            "job_loss_probability": each.node.health.job_loss(request.time_s)[each.node.number],
        }
        for place, each in enumerate(worst_first)
    ]

    def preference(row: Row) -> tuple[bool, bool, bool, bool, float, float]:
        # A job takes the smallest GPU that is enough, and one that needs none takes none.
        size = (row["gpu_mem_bytes"] or inf) if request.gpus else 0
        size = bool(row["gpus"]) if request.gpus == 0 else size
        bad = (row["band"] == CRITICAL, row["excluded"])
        return (*bad, not row["free"], row["band"] == WATCH, size, row["job_loss_probability"])

    return [row | {"rank": rank} for rank, row in enumerate(sorted(rows, key=preference), 1)]


def _tables(rows: Sequence[Row], found: Fit, top: int) -> dict[str, Table]:
    sound = [row for row in rows if row["band"] != CRITICAL and not row["excluded"]] or rows
    best = sound[:top]
    worst = sorted(rows[len(best) :], key=lambda row: row["peril"])[:top]
    several = len({row["cluster"] for row in rows}) > 1
    optional = [key for key in ("free", "gpu_model") if any(row[key] is not None for row in rows)]
    optional += ["gpu_mem_bytes"] * (len({row["gpu_mem_bytes"] for row in rows} - {None}) > 1)
    shown = (*["cluster"] * several, "node", "band", *optional, "job_loss_probability", "reason")
    return {
        "nodes": Table.of("Nodes that fit, best first", rows, _COLUMNS, shown=shown, detail=True),
        "best": Table.of("Best nodes", best, _COLUMNS, shown=shown),
        "worst": Table.of("Worst nodes", worst, _COLUMNS, shown=shown),
        "requirements": Table.of(
            "Requirements", found.steps, detail=not found.failed or len(found.steps) == 1
        ),
    }


def _free(rows: Sequence[Row]) -> int | None:
    known = [row["free"] for row in rows if row["free"] is not None]
    return sum(known) if known else None


def _host_list(nodes: Sequence[Judged]) -> str:
    return avoid.host_list(node.row["node"] for node in nodes)


def _summary(
    rows: Sequence[Row], request: Request, offered: int, bad: int, *, weights: bool
) -> list[str]:
    free = _free(rows)
    fits = f"{len(rows):,} of {count(offered, 'node')} {'fits' if len(rows) == 1 else 'fit'}"
    fits += "" if free is None else f", and {free or 'none'} could start the job now"
    team = [row["node"] for row in rows if row["cluster"] == rows[0]["cluster"]][: request.nodes]
    best = f"The best {'is' if len(team) == 1 else 'are'} {avoid.host_list(team)}"
    if len(team) == 1 and rows[0]["band"] == UNPROVEN:
        best += ", though it has too little data to be judged"
    if bad:
        excluded = sum(row["excluded"] for row in rows)
        advice = f"{bad:,} {'is' if bad == 1 else 'are'} worth avoiding"
        advice += "" if weights or excluded == bad else f", of which the list takes {excluded:,}"
    else:
        advice = "none needs avoiding"
    return [f"{fits}. {best}; {advice}."]


def _excludes(by_cluster: dict[str, list[Judged]], excluded: Sequence[Judged]) -> dict[str, str]:
    commands = {}
    for cluster in by_cluster:
        if names := _host_list([node for node in excluded if node.row["cluster"] == cluster]):
            purpose = "Add to sbatch or srun" + (f" on {cluster}" if len(by_cluster) > 1 else "")
            commands[purpose] = f"--exclude={shlex.quote(names)}"
    return commands


def _weights(scope: Scope, by_cluster: dict[str, list[Judged]]) -> dict[str, str]:
    settings = scope.settings.placement
    lines = [line for nodes in by_cluster.values() for line in avoid.weight_lines(nodes, settings)]
    return {"To make Slurm fill these nodes last": "\n".join(lines)} if lines else {}


def _file_note(listed: Sequence[str], excluded: int) -> str:
    note = f"The exclude file lists {avoid.host_list(listed) or 'no node'}."
    if len(listed) < excluded:
        note += " It leaves out those with no equal to stand in, or in too small a partition."
    return note


def _notes(scope: Scope, offered: Sequence[Candidate], found: Fit, request: Request) -> list[str]:
    notes = []
    if found.candidates:
        notes.append(
            f"Risk is the estimated chance that a typical job of {duration(request.time_s)} fails "
            "there, from its failures beyond those expected and its chance of a fault. Use it to "
            "compare nodes; `nodewise predict` gives your own job's risk."
        )
    if any(each.node.machine.inferred for each in offered):
        notes.append(
            "Without an inventory, nodes and their sizes are inferred from the jobs that ran on "
            f"them, and Slurm rejects a list with a name that is gone. Load {INVENTORY_SOURCE}."
        )
    elif found.candidates and not any(each.node.machine.live for each in found.candidates):
        notes.append("No recent node state is loaded. `nodewise sync` would show which are free.")
    if scope.selection.user or scope.selection.account:
        notes.append("--user and --account have no effect: a node is judged on everybody's jobs.")
    return notes
