"""The `place` result: the nodes to avoid, the partition to use, and the line that does both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from nodewise.analyses.requests.fit import by_partition
from nodewise.analyses.requests.layout import lay_out
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.schedulers import clusters_for, how_to_get, scheduler_of, schedulers_in
from nodewise.domain.chart import Chart
from nodewise.domain.errors import ArgumentError, NodewiseError
from nodewise.domain.hosts import host_list
from nodewise.domain.progress import Progress, silent
from nodewise.domain.result import Result, Row, Table
from nodewise.domain.selection import Selection
from nodewise.domain.units import DAY_S, count, percent
from nodewise.query.scope import Scope
from nodewise.risk.nodes.caveats import as_of, coverage_notes, why_no_nodes
from nodewise.risk.nodes.health import CRITICAL, UNPROVEN, WATCH, Health, assess
from nodewise.risk.nodes.inventory import in_partition
from nodewise.risk.nodes.rows import LABELS, Judged, judged, with_jobs
from nodewise.risk.placement import avoid
from nodewise.risk.placement.submission import ANY_SCRIPT, Submission
from nodewise.risk.placement.ways import Way, is_free, make_of, size_of, ways

_TITLE = "Placement"
_COLUMNS = (
    "rank", "cluster", "node", "band", "free", "excluded", "gpu_model", "gpus", "gpu_mem_bytes",
    "job_loss_probability", "fault_probability", "failure_ratio", "jobs", "reason",
)  # fmt: skip
_LABELS = {
    "gpu_model": "GPU",
    "gpu_mem_bytes": "VRAM",
    "nodes": "Nodes left",
}
_NAMED = 5
_CHART = Chart(
    "Risk to a typical job, on the worst nodes", "bar", "worst", x="job_loss_probability",
    y="node", color="band",
)  # fmt: skip


@dataclass(frozen=True)
class _Plan:
    """Where a job is to go.

    Attributes:
        ways: Those that are open, the chosen one first. A blank job has none.
        fitting: The nodes that are up and can take a part of it, worst first.
        avoided: Those of the chosen cluster to keep it off, with the reasons.
        excluded: Those of them that it can spare.
    """

    job: Submission
    cluster: str | None = None
    ways: Sequence[Way] = ()
    fitting: Sequence[Judged] = ()
    avoided: Mapping[str, str] | None = None
    excluded: Sequence[str] = ()

    def of_cluster(self, cluster: str | None) -> list[Judged]:
        return [node for node in self.fitting if node.row["cluster"] == cluster]

    @property
    def time_s(self) -> float:
        return self.job.request.time_limit_s or DAY_S


def place(
    scope: Scope,
    job: Submission,
    *,
    top: int,
    weights: bool,
    save_for_plugin: Callable[[str], None] | None,
    progress: Progress = silent,
) -> Result:
    """Says where a job should run, and where it should not.

    Args:
        scope: Its partitions and GPU models are requirements, and its nodes limit the choice.
        job: What is to run.
        top: How many of the best and the worst nodes to list.
        weights: Give `scontrol` weight lines in place of an exclude list.
        save_for_plugin: Takes the text of the file that job_submit.lua reads.
        progress: Told of long steps.

    Raises:
        NodewiseError: The plug-in's file cannot be made from this data.
    """
    # A script's --clusters is a name in Slurm, which the only loaded cluster need not have.
    if job.request.cluster and len(scope.clusters) > 1:
        scope = scope.refine(cluster=job.request.cluster)
    elif (able := clusters_for(scope, job.scheduler, job.script)) != scope.clusters:
        scope = scope.refine(cluster=able)
    healths, settings = assess(scope, progress), scope.settings.placement
    if save_for_plugin:
        _require_one_inventory(scope, healths)
    known = judged(healths, Selection(node=scope.selection.node))
    found = ways(scope, job, known)
    plan = _plan(scope, job, known, found)
    if plan.cluster:
        plan = replace(plan, job=replace(job, scheduler=scheduler_of(scope.engine, plan.cluster)))
    rows = with_jobs(scope.refine(user=None, account=None), _rows(plan))
    notes, line, commands = _notes(scope, plan), None, {}
    if save_for_plugin:
        excluded = [node for node in plan.fitting if node.row["node"] in plan.excluded]
        text, listed = avoid.exclude_file(excluded, plan.fitting, healths[0].fleet.now_s, settings)
        save_for_plugin(text)
        notes.insert(0, _file_note(listed, len(excluded)))
    failed, closest = None, found[0] if found else None
    if rows:
        summary = _summary(scope, plan, rows, weights=weights)
        line = None if weights else _line(scope, plan)
        commands = _weights(scope, plan, notes) if weights else _commands(plan, line, notes)
    elif closest:
        failed, summary = closest.obstacle[0], [_why_not(closest)]
    else:
        summary = ["No node has such a name." if healths else why_no_nodes(scope)]
    free = [row["free"] for row in rows if row["free"] is not None]
    leaders = [row["node"] for row in rows if row["rank"] == 1]
    tables = _tables(plan, rows, closest, top)
    return Result(
        _TITLE,
        summary=[summary[0], *job.request.notes, *summary[1:], *as_of(scope, healths)],
        figures={
            "cluster": plan.cluster,
            "partition": plan.ways[0].fit.partition if plan.ways else None,
            "sbatch": line,
            "exclude": host_list(plan.excluded) if rows else None,
            "nodes": len(known),
            "fitting_nodes": len(rows),
            "free_nodes": sum(free) if free else None,
            "avoided_nodes": len(plan.avoided or ()),
            "excluded_nodes": len(plan.excluded),
            "best_node": leaders[0] if len(leaders) == 1 or plan.avoided else None,
            "failed_requirement": failed,
            "time_s": plan.time_s,
        },
        tables=tables,
        charts=[_CHART] if len(tables["worst"]) else [],
        commands=commands,
        notes=[*notes, *(coverage_notes(healths) if rows else ())],
        labels=LABELS | _LABELS,
    )


def _require_one_inventory(scope: Scope, healths: Sequence[Health]) -> None:
    if len(healths) > 1:
        raise ArgumentError("An exclude file serves one cluster. Name it with --cluster.")
    if not healths or not healths[0].fleet.listed.any():
        raise NodewiseError(
            "An exclude file needs the node inventory, to be sure that every job can run "
            f"elsewhere. Load {how_to_get(scope, 'nodes')}, or run `nodewise sync`."
        )


def _plan(scope: Scope, job: Submission, known: Sequence[Judged], found: Sequence[Way]) -> _Plan:
    open_ways = [] if job.is_blank else [way for way in found if way.is_open]
    if job.is_blank:
        # A partition's limits are on jobs, so here every node counts.
        fitting = [
            node
            for node in known
            if node.row["in_service"]
            and in_partition(node.machine, scope.selection)
            and not (node.machine.inferred and node.health.fleet.listed.any())
        ]
    else:
        reached = {id(node) for way in open_ways for node in way.nodes}
        fitting = [node for node in known if id(node) in reached]
    if not fitting:
        return _Plan(job)
    cluster = open_ways[0].offer.cluster if open_ways else fitting[0].row["cluster"]
    plan = _Plan(job, cluster, open_ways, fitting)
    own = plan.of_cluster(cluster)
    avoided = avoid.nodes_to_avoid(own)

    def holds_without(names: Sequence[str]) -> bool:
        return open_ways[0].holds_without(names) if open_ways else len(names) < len(own)

    spared = avoid.to_exclude(avoided, len(own), holds_without, scope.settings.placement)
    return replace(plan, avoided=avoided, excluded=[] if job.excludes_by_file else spared)


def _rows(plan: _Plan) -> list[Row]:
    """Returns the nodes, best first. Those that nothing tells apart share a rank."""
    job, avoided = plan.job, plan.avoided or {}
    run = plan.ways[0].fit.request if plan.ways else job.request
    chosen = {id(node) for way in plan.ways[:1] for node in way.nodes}
    healths = {node.row["cluster"]: node.health for node in plan.fitting}
    losses = {cluster: health.job_loss(plan.time_s) for cluster, health in healths.items()}
    rows = []
    for peril, node in enumerate(plan.fitting):
        row, is_here = node.row, node.row["cluster"] == plan.cluster
        row = row | {
            "free": is_free(node.machine, run),
            "avoided": is_here and row["node"] in avoided,
            "excluded": is_here and row["node"] in plan.excluded,
            "gpu_mem_bytes": make_of(node.machine).vram_bytes,
            "job_loss_probability": losses[row["cluster"]][node.number],
            "reason": avoided.get(row["node"], row["reason"]) if is_here else row["reason"],
            "peril": peril,
        }
        is_bad = row["avoided"] or (not is_here and row["band"] in (CRITICAL, WATCH))
        suits = (id(node) not in chosen, not row["free"], size_of(node.machine, job))
        risk = row["job_loss_probability"] if avoided else 0
        rows.append(((1, -peril) if is_bad else (0, *suits, risk), row))
    rows.sort(key=lambda pair: (pair[0], pair[1]["node"]))
    ranks: dict[object, int] = {}
    return [row | {"rank": ranks.setdefault(key, n)} for n, (key, row) in enumerate(rows, 1)]


def _tables(plan: _Plan, rows: Sequence[Row], closest: Way | None, top: int) -> dict[str, Table]:
    worst_first = sorted(rows, key=lambda row: row["peril"])
    best = [row for row in rows if not row["avoided"]][:top]
    if not plan.avoided and rows and rows[-1]["rank"] == 1:
        best = []
    worst = [row for row in worst_first if row not in best][:top] if plan.avoided else []
    name = (*["cluster"] * (len({row["cluster"] for row in rows}) > 1), "node", "band")
    kind = [key for key in ("free", "gpu_model") if any(row[key] is not None for row in rows)]
    kind += ["gpu_mem_bytes"] * (len({row["gpu_mem_bytes"] for row in rows} - {None}) > 1)
    shown = (*name, *kind)
    needs = closest.steps if closest else []
    steps = [{"requirement": need, "nodes": left} for need, left in needs]
    return {
        "nodes": Table.of("Nodes that fit, best first", rows, _COLUMNS, shown=shown, detail=True),
        "avoid": Table.of(
            "Nodes to avoid, worst first",
            [row for row in worst_first if row["avoided"]],
            _COLUMNS,
            shown=("node", "band", *["excluded"] * _is_short(plan), "reason"),
        ),
        "best": Table.of("Best nodes", best, _COLUMNS, shown=shown, detail=not plan.avoided),
        "worst": Table.of("Worst nodes", worst, _COLUMNS, shown=(*shown, "reason"), detail=True),
        "requirements": Table.of(
            "Requirements", steps, ("requirement", "nodes"), detail=bool(rows) or len(steps) < 3
        ),
    }


def _is_short(plan: _Plan) -> bool:
    return len(plan.excluded) < len(plan.avoided or ())


def _summary(scope: Scope, plan: _Plan, rows: Sequence[Row], *, weights: bool) -> list[str]:
    nodes, free = count(len(rows), "node"), [row["free"] for row in rows]
    if plan.avoided:
        lead = f"Avoid {_listed(list(plan.avoided))}."
    elif len(rows) == 1:
        lead = f"Only {rows[0]['node']} can take it."
    elif all(row["band"] == UNPROVEN for row in rows):
        lead = f"There is too little data to tell the {nodes} apart, so take any."
    else:
        lead = f"The data cannot tell the {nodes} apart: none is clearly worse, so take any."
    if not plan.ways:
        return [lead, *_why_short(scope, plan, weights=weights)]
    if partition := plan.ways[0].fit.partition:
        lead += (
            f" Use the partition {partition}{f' of {plan.cluster}' * (len(scope.clusters) > 1)}."
        )
    run = plan.ways[0].fit.request
    if len(run.nodelist) >= run.node_count:
        bad = [name for name in plan.avoided or () if name in run.nodelist]
        advice = f" Take {_listed(bad)} out of it." if bad else ""
        return [lead, f"Its --nodelist keeps it to {_listed(run.nodelist)}.{advice}"]
    places = len({(way.offer.cluster, way.fit.partition) for way in plan.ways})
    fits = f"It fits on {nodes}" + f" in {places:,} partitions" * (places > 1)
    if set(free) != {None}:
        fits += f", and {sum(map(bool, free)) or 'none'} could start it now"
    return [lead, f"{fits}.", *_why_short(scope, plan, weights=weights)]


def _why_short(scope: Scope, plan: _Plan, *, weights: bool) -> list[str]:
    if weights or plan.job.excludes_by_file or not _is_short(plan):
        return []
    share = percent(scope.settings.placement.max_exclude_share)
    return [
        f"Of the nodes to avoid, {len(plan.excluded) or 'none'} can be excluded: the list leaves "
        f"those that the job needs, and takes at most {share} of all (placement.max_exclude_share)."
    ]


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _why_not(way: Way) -> str:
    said, why = "Nothing fits.", way.obstacle[1]
    if way.fit.limit == "options":
        return f"Mend the job first. {why}"
    if way.fit.verdict is Verdict.BEYOND_SEEN:
        said = "Nothing is known to fit."
    elif way.fit.verdict is Verdict.REFUSED and way.fit.steps:
        # What no node has is not one partition's fault.
        anywhere = lay_out(way.offer.nodes, way.fit.request, way.request.node_count, inf)
        why = f"It asks for {anywhere.lack}." if anywhere.lack else why
    other = by_partition(way.offer, way.request)[0]
    is_better = other.fits and not way.fit.fits and other.partition != way.fit.partition
    return f"{said} {why}" + f" Try --partition {other.partition}." * is_better


def _line(scope: Scope, plan: _Plan) -> str | None:
    if not plan.ways:
        return None
    way = plan.ways[0]
    unselected = set(way.fit.nodes) - {node.row["node"] for node in way.suited}
    barred = [*plan.excluded, *(unselected if scope.selection.node else ())]
    if (words := plan.job.options_for(way.offer, way.fit, barred)) is None:
        return None
    if way.nodes[0].health.fleet.named and plan.job.request.cluster != plan.cluster:
        words.append(f"--clusters={plan.cluster}")
    return plan.job.line(words)


def _commands(plan: _Plan, line: str | None, notes: list[str]) -> dict[str, str]:
    scheduler = plan.job.scheduler
    barred = [*plan.job.request.exclude, *plan.excluded]
    avoiding = scheduler.avoid_lines(barred)
    if plan.excluded and not avoiding:
        notes.insert(0, f"{scheduler.name} cannot keep a job off a node. An operator can drain it.")
    if plan.job.excludes_by_file and plan.avoided:
        notes.insert(0, "The job reads its --exclude from a file. Add the nodes to avoid to that.")
    if line:
        is_named = plan.job.script_name or not line.endswith(ANY_SCRIPT)
        return {
            scheduler.submit_title
            + f", with your script in place of {ANY_SCRIPT}" * (not is_named): line
        }
    if plan.ways:
        notes.insert(0, f"No options of {scheduler.submit} are known to ask for just these nodes.")
    if not (plan.excluded and avoiding):
        return {}
    where = f" on {plan.cluster}" * (len(plan.of_cluster(plan.cluster)) < len(plan.fitting))
    return {title + where: text for title, text in scheduler.avoid_advice(barred).items()}


def _weights(scope: Scope, plan: _Plan, notes: list[str]) -> dict[str, str]:
    lines = [
        line
        for cluster in dict.fromkeys(node.row["cluster"] for node in plan.fitting)
        for line in avoid.weight_lines(plan.of_cluster(cluster), scope.settings.placement)
    ]
    able = [it for it in schedulers_in(scope) if it.weight_note]
    notes += [it.weight_note for it in able if lines]
    if not able:
        notes.insert(0, "This scheduler has no weights for nodes. Leave out --weights.")
    return {f"To make {able[0].name} fill these nodes last": "\n".join(lines)} if lines else {}


def _file_note(listed: Sequence[str], excluded: int) -> str:
    note = f"The exclude file lists {host_list(listed) or 'no node'}."
    if len(listed) < excluded:
        note += " It leaves out those with no equal to stand in, or in too small a partition."
    return note


def _notes(scope: Scope, plan: _Plan) -> list[str]:
    notes = []
    if any(node.machine.inferred for node in plan.fitting):
        notes.append(
            "Without an inventory, nodes and their sizes are inferred from the jobs that ran on "
            f"them, and a name that is gone may be refused. "
            f"Load {how_to_get(scope, 'nodes')}."
        )
    elif plan.fitting and not any(node.machine.live for node in plan.fitting):
        notes.append("No recent node state is loaded. `nodewise sync` would show which are free.")
    if plan.ways and plan.job.request.time_limit_s:
        offer = plan.ways[0].offer
        if not (offer.partitions or any(seen.time_s for seen in offer.seen.values())):
            notes.append("No limit or job is loaded, so it is unknown how long a job may run here.")
    if scope.selection.user:
        notes.append("--user has no effect: a node is judged on everybody's jobs.")
    return notes
