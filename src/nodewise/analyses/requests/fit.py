"""Whether a cluster accepts a request and can start it. Nothing else decides that."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple

from nodewise.analyses.requests.layout import Layout, Nodes, features_in, lay_out
from nodewise.analyses.requests.limits import Partition, Qos
from nodewise.analyses.requests.offer import Offer, Seen
from nodewise.domain.errors import suggest
from nodewise.domain.request import Request
from nodewise.domain.units import GIB, MINUTE_S, count, duration, number, size


class Verdict(StrEnum):
    """From the best to the worst."""

    FITS = "fits"
    BEYOND_SEEN = "beyond what was seen"
    NEVER_STARTS = "never starts"
    REFUSED = "refused"


@dataclass(frozen=True)
class Fit:
    """What becomes of a request. Nodes that are down or busy count, as they do for sbatch.

    Attributes:
        reason: Sentences on why it does not fit; empty if it does.
        limit: What it runs into: `time`, `mem`, `cpus`, `gpus`, `nodes`, `gpu_model`, `vram`,
            `gres`, `constraint`, `minimum`, `partition`, `account`, `qos`, `array` or `options`.
        request: As it would run: in one partition, with the site's defaults, with the nodes
            counted, and with `--exclusive` and `--mem=0` as amounts.
        nodes: Those that can take a part of it, where an inventory names them.
        steps: Each need of a node, with how many nodes were left after it.
    """

    verdict: Verdict
    reason: str
    limit: str | None
    request: Request
    nodes: Sequence[str] = ()
    steps: Sequence[tuple[str, int]] = ()

    @property
    def fits(self) -> bool:
        """Whether nothing stands in its way."""
        return self.verdict is Verdict.FITS

    @property
    def partition(self) -> str | None:
        """The partition that it was judged in."""
        return self.request.partition_name


class _Obstacle(NamedTuple):
    verdict: Verdict
    limit: str
    reason: str


Resource = Literal["time_limit_s", "mem_per_node_bytes", "cpus_per_task", "gpus_per_node", "nodes"]
_RANK = {verdict: rank for rank, verdict in enumerate(Verdict)}
_STEPS = {"time_limit_s": MINUTE_S, "mem_per_node_bytes": GIB}
_MOST_STEPS = 2**22
_SPREAD = {
    "MaxTRES": "a job", "MaxTRESPerNode": "a node", "MaxTRESPU": "a user",
    "MaxTRESPA": "an account", "GrpTRES": "all jobs together",
}  # fmt: skip
_TRES = {"cpu": ("cpus", "core"), "node": ("nodes", "node"), "gres/gpu": ("gpus", "GPU")}


def fit(offer: Offer, request: Request) -> Fit:
    """Returns what becomes of a request, in the best of the partitions that it may go to.

    One that names none goes to the default partition. Where that is unknown, or a plug-in may
    choose, it goes to the busiest that can take it.
    """
    if wrong := next(_wrong_anywhere(offer, request), None):
        return Fit(Verdict.REFUSED, wrong[1], wrong[0], request)
    if request.partitions:
        return _fit_in_named(offer, request)
    if offer.default_partition is None or offer.routes_jobs:
        return by_partition(offer, request)[0]
    usual = _fit_in(offer, request, offer.default_partition)
    if usual.fits or not (best := by_partition(offer, request)[0]).fits:
        return usual
    return replace(usual, reason=f"{usual.reason} Add --partition={best.partition}.")


def by_partition(offer: Offer, request: Request) -> list[Fit]:
    """Returns what would become of a request in each partition, the best first."""
    request = replace(request, partitions=())
    if wrong := next(_wrong_anywhere(offer, request), None):
        return [Fit(Verdict.REFUSED, wrong[1], wrong[0], request)]
    names: Sequence[str | None] = offer.partition_names or [None]
    if request.gpus:
        names = sorted(names, key=lambda name: all(it.gpus == 0 for it in offer.nodes_in(name)))
    return sorted((_fit_in(offer, request, name) for name in names), key=_rank)


def largest(offer: Offer, request: Request, resource: Resource) -> float | None:
    """Returns the most of one resource with which a request fits, in whole minutes or GiB.

    It is `inf` if nothing is known to bound it, and None if no amount fits.
    """
    step = _STEPS.get(resource, 1)

    def with_steps(steps: int) -> Fit:
        return fit(offer, with_amount(request, resource, steps * step))

    def is_too_much(steps: int) -> bool:
        found = with_steps(steps)
        return not found.fits and found.limit != "minimum"

    most = bisect_left(range(1, _MOST_STEPS + 1), True, key=is_too_much)
    if not most or not with_steps(most).fits:
        return None
    return math.inf if most == _MOST_STEPS else most * step


def with_amount(request: Request, resource: Resource, amount: float) -> Request:
    """Returns a request for that much of a resource, without its other ways to ask for it."""
    whole = math.ceil(amount)
    match resource:
        case "time_limit_s":
            return replace(request, time_limit_s=amount, time_min_s=None, unlimited=False)
        case "mem_per_node_bytes":
            request = replace(request, mem_per_cpu_bytes=None, mem_per_gpu_bytes=None)
            return replace(request, mem_per_node_bytes=amount)
        case "cpus_per_task":
            return replace(request, cpus_per_task=whole, cpus_per_gpu=None, min_cpus_per_node=None)
        case "gpus_per_node":
            return replace(request, gpus_per_node=whole, gpus_per_job=None, gpus_per_task=None)
    return replace(request, nodes=whole, most_nodes=None)


def _fit_in_named(offer: Offer, request: Request) -> Fit:
    barred = [each for name in request.partitions for each in _barred_from(offer, request, name)]
    is_barred = any(obstacle.verdict is Verdict.REFUSED for obstacle in barred)
    if is_barred and len(request.partitions) > 1 and offer.config.get("EnforcePartLimits") == "ALL":
        return _judged(barred, request)
    found = sorted((_fit_in(offer, request, name) for name in request.partitions), key=_rank)
    # Where the best partition holds it back, another's refusal decides.
    return found[-1] if _barred_from(offer, request, found[0].partition) else found[0]


def _rank(found: Fit) -> tuple[int, int]:
    """Of those that cannot take it, the partition that meets most of its needs tells most."""
    return _RANK[found.verdict], 0 if found.fits else -sum(left > 0 for _, left in found.steps)


def _wrong_anywhere(offer: Offer, request: Request) -> Iterator[tuple[str, str]]:
    if faults := [*request.refusals, *_contradictions(request)]:
        yield "options", " ".join(faults)
    for name in request.partitions:
        if (known := offer.partition_names) and name not in known:
            yield "partition", f"No partition {name!r} is known here. {suggest(name, known)}"
    if request.qos and offer.qos and request.qos not in offer.qos:
        yield "qos", f"No QOS {request.qos!r} is known here. {suggest(request.qos, offer.qos)}"
    if (request.array_last or 0) >= offer.max_array_size and request.array_tasks:
        yield "array", f"An array's index can be at most {offer.max_array_size - 1:,.0f} here."
    if not offer.nodes or any(make.inferred for make in offer.nodes):
        return
    for name in (*request.nodelist, *request.exclude):
        if name not in offer.node_names:
            yield "nodes", f"No node {name!r} is known here."
    if request.constraint and all(make.features is not None for make in offer.nodes):
        features = sorted({feature for make in offer.nodes for feature in make.features or ()})
        for name in features_in(request.constraint):
            if name not in features:
                hint = suggest(name, features) if features else ""
                yield "constraint", f"No node has the feature {name!r}. {hint}".strip()


def _contradictions(request: Request) -> Iterator[str]:
    gpus, per_node, per_task = request.gpus_per_job, request.gpus_per_node, request.gpus_per_task
    if gpus and gpus < (request.nodes or 0):
        yield "--gpus is less than --nodes, and each node needs a GPU."
    elif gpus and per_node:
        nodes, rest = divmod(gpus, per_node)
        if rest or not (request.nodes or nodes) <= nodes <= _most_nodes(request):
            yield "--gpus must be the GPUs of each node times the nodes."
    if per_task and not (gpus or request.tasks or request.nodes or request.tasks_per_node):
        yield "--gpus-per-task needs --ntasks or --gpus."
    if gpus and per_task and gpus != per_task * request.task_count:
        yield "--gpus must be --gpus-per-task times the tasks."
    if request.mem_per_gpu_bytes and not request.gpus:
        yield "--mem-per-gpu needs a GPU. Ask for one, or use --mem."
    if (request.time_min_s or 0) > (request.time_limit_s or math.inf):
        yield "--time-min is longer than --time."


def _most_nodes(request: Request) -> float:
    return request.most_nodes or request.nodes or math.inf


def _fit_in(offer: Offer, request: Request, name: str | None) -> Fit:
    partition = offer.partitions.get(name or "", Partition())
    qos = _qos_of(offer, request, name)
    asked = _with_defaults(replace(request, partitions=(name,) if name else ()), partition, qos)
    nodes, where = offer.nodes_in(name), f" in {name}" if name else ""
    fewest, most = _node_range(asked, partition, qos)
    layout = lay_out(nodes, asked, fewest, most, partition.max_cpus_per_node)
    run = _as_run(asked, layout)
    obstacles = _barred_from(offer, request, name)
    # Slurm looks at no node for a job that its partition or its QOS's time limit holds back.
    is_held = bool(obstacles) or any(_over_qos_time(qos, asked))
    obstacles += _over_qos(qos, replace(asked, nodes=fewest), run)
    if layout.limit and any(make.inferred for make in nodes):
        reason = f"It asks for {layout.lack}, going by the jobs that have run{where}."
        obstacles.append(_Obstacle(Verdict.BEYOND_SEEN, layout.limit, reason))
    elif layout.limit and nodes:
        reason = f"It does not fit{where}: it asks for {layout.lack}."
        # It counts the GPUs against the nodes before that.
        is_held &= (asked.gpus_per_job or fewest) >= fewest
        verdict = Verdict.NEVER_STARTS if is_held else Verdict.REFUSED
        obstacles.append(_Obstacle(verdict, layout.limit, reason))
    names = [node for each in layout.nodes.values() for node in each if node]
    return _judged([*obstacles, *_beyond_seen(offer, run, name)], run, names, layout.steps)


def _judged(
    obstacles: Sequence[_Obstacle],
    request: Request,
    nodes: Sequence[str] = (),
    steps: Sequence[tuple[str, int]] = (),
) -> Fit:
    """The worst obstacle decides. Others are told too, or mending it would only show the next."""
    if not obstacles:
        return Fit(Verdict.FITS, "", None, request, nodes, steps)
    worst, *others = sorted(obstacles, key=lambda each: -_RANK[each.verdict])
    reasons = {worst.limit: worst.reason}
    for each in others:
        if each.verdict is not Verdict.BEYOND_SEEN:
            reasons.setdefault(each.limit, each.reason)
    return Fit(worst.verdict, " ".join(reasons.values()), worst.limit, request, nodes, steps)


def _qos_of(offer: Offer, request: Request, partition: str | None) -> list[Qos]:
    """Returns the QOS whose limits hold. Of two that set one limit, the first counts."""
    own = offer.qos.get(qos_name(offer, request, partition))
    shared = offer.qos.get(offer.partitions.get(partition or "", Partition()).qos or "")
    both = [own, shared] if own and "overpartqos" in own.flags else [shared, own]
    return [qos for qos in both if qos] if offer.enforces_qos else []


def qos_name(offer: Offer, request: Request, partition: str | None) -> str:
    """Returns the QOS that a request names, or else is likely to get."""
    return request.qos or offer.seen.get(partition, Seen()).usual_qos or "normal"


def _is_lifted(flag: str, qos: Sequence[Qos]) -> bool:
    return any(flag in each.flags for each in qos)


def _with_defaults(request: Request, partition: Partition, qos: Sequence[Qos]) -> Request:
    """Returns a request with what the site fills in, and the cores that its memory costs."""
    if request.gpus and partition.default_cpus_per_gpu and not request.cpus_per_task:
        cores = request.cpus_per_gpu or int(partition.default_cpus_per_gpu)
        request = replace(request, cpus_per_gpu=cores)
    if request.mem_per_node_bytes is None and not request.mem_bytes:
        if request.gpus and partition.default_mem_per_gpu_bytes:
            request = replace(request, mem_per_gpu_bytes=partition.default_mem_per_gpu_bytes)
        else:
            request = replace(request, mem_per_node_bytes=partition.default_mem_per_node_bytes)
            request = replace(request, mem_per_cpu_bytes=partition.default_mem_per_cpu_bytes)
    per_cpu, per_node = request.mem_per_cpu_bytes or 0, request.mem_per_node_bytes or 0
    if (times := math.ceil(per_cpu / partition.max_mem_per_cpu_bytes)) > 1:
        cores = (request.cpus_per_task or 1) * times
        request = replace(request, cpus_per_task=cores, mem_per_cpu_bytes=per_cpu / times)
    if (cores := math.ceil(per_node / partition.max_mem_per_cpu_bytes)) > 1:
        request = replace(request, min_cpus_per_node=max(cores, request.min_cpus_per_node or 0))
    longest_s = next((each.max_time_s for each in qos if each.max_time_s), math.inf)
    default_s = min(partition.default_time_s or partition.max_time_s, longest_s)
    if not (request.time_limit_s or request.unlimited) and default_s < math.inf:
        request = replace(request, time_limit_s=default_s)
    return replace(request, exclusive=True) if partition.exclusive else request


def _node_range(request: Request, partition: Partition, qos: Sequence[Qos]) -> tuple[int, float]:
    fewest = request.node_count
    if _most_nodes(request) >= partition.min_nodes and not _is_lifted("partitionminnodes", qos):
        fewest = max(fewest, int(partition.min_nodes))
    most = min(
        _most_nodes(request),
        request.tasks or math.inf,
        (request.gpus_per_job or math.inf) / (request.gpus_per_node or 1),
        math.inf if _is_lifted("partitionmaxnodes", qos) else partition.max_nodes,
    )
    return fewest, max(fewest, most)


def _as_run(request: Request, layout: Layout) -> Request:
    """Where the nodes differ, a whole one is the smallest that it may get."""
    if not layout.taken:
        return request

    def whole(amount: str) -> int | None:
        return math.ceil(min(getattr(make, amount) or 0 for make in layout.nodes)) or None

    if len(layout.taken) > request.node_count:
        request = replace(request, nodes=len(layout.taken))
    if request.mem_per_node_bytes == 0:
        request = replace(request, mem_per_node_bytes=whole("mem_bytes") or 0)
    if request.exclusive:
        request = replace(request, min_cpus_per_node=whole("cpus"))
        if (gpus := whole("gpus")) and gpus * request.node_count > request.gpus:
            request = with_amount(request, "gpus_per_node", gpus)
    return request


def _time_asked(request: Request) -> tuple[float, str]:
    least_s = request.time_min_s or (math.inf if request.unlimited else request.time_limit_s or 0)
    return least_s, duration(least_s) if least_s < math.inf else "unlimited time"


def _barred_from(offer: Offer, request: Request, name: str | None) -> list[_Obstacle]:
    """Unless EnforcePartLimits is set, sbatch accepts a job that its partition will never start."""
    if name is None or (partition := offer.partitions.get(name)) is None:
        return []
    is_enforced = offer.config.get("EnforcePartLimits", "NO") != "NO"
    verdict = Verdict.REFUSED if is_enforced else Verdict.NEVER_STARTS
    if is_enforced:
        request = replace(request, time_min_s=None)
        # Then the bottom of a range of nodes must be allowed too.
        if request.nodes and request.nodes < partition.min_nodes:
            request = replace(request, most_nodes=None)
    obstacles = [_Obstacle(verdict, *over) for over in _over_partition(offer, request, name)]
    verdict = Verdict.REFUSED if len(request.partitions) > 1 else verdict
    sizes = _over_size(offer.nodes_in(name), request, name)
    obstacles += [_Obstacle(verdict, *over) for over in sizes]
    if partition.state != "UP":
        verdict = Verdict.NEVER_STARTS if partition.state == "DOWN" else Verdict.REFUSED
        reason = f"The partition {name} is in the state {partition.state}."
        obstacles.append(_Obstacle(verdict, "partition", reason))
    return obstacles


def _over_size(nodes: Nodes, request: Request, name: str) -> Iterator[tuple[str, str]]:
    if not nodes or any(make.inferred for make in nodes):
        return
    if request.node_count > (most := sum(map(len, nodes.values()))):
        yield "nodes", f"It asks for {count(request.node_count, 'node')}, and {name} has {most:,}."
    cpus = sum((make.cpus or math.inf) * len(names) for make, names in nodes.items())
    asked = request.task_count * (request.cpus_per_task or 1)
    if asked > cpus and not request.overcommit:
        yield "cpus", f"It asks for {count(asked, 'core')}, and {name} has {cpus:,.0f}."


def _over_partition(offer: Offer, request: Request, name: str) -> Iterator[tuple[str, str]]:
    partition, qos = offer.partitions[name], _qos_of(offer, request, name)
    nodes = count(request.node_count, "node")
    most = max(request.node_count, request.most_nodes or 0)
    if most > partition.max_nodes and not _is_lifted("partitionmaxnodes", qos):
        yield (
            "nodes",
            f"It asks for {count(most, 'node')}, and {name} allows {partition.max_nodes:g}.",
        )
    if _most_nodes(request) < partition.min_nodes and not _is_lifted("partitionminnodes", qos):
        yield "minimum", f"It asks for {nodes}, and {name} needs {partition.min_nodes:,.0f}."
    time_s, time = _time_asked(request)
    if time_s > partition.max_time_s and not _is_lifted("partitiontimelimit", qos):
        yield "time", f"It asks for {time}, and {name} allows {duration(partition.max_time_s)}."
    cores = (request.cpus_per_task or 1) * (request.tasks_per_node or 1)
    ram = request.mem_per_node_bytes or (request.mem_per_cpu_bytes or 0) * cores
    if request.mem_per_node_bytes == 0:
        ram = min((make.mem_bytes or 0 for make in offer.nodes_in(name)), default=0)
    if ram > (allowed := partition.max_mem_per_node_bytes):
        yield "mem", f"It asks for {size(ram)} of RAM on a node, and {name} allows {size(allowed)}."
    # An account that has run there may be the child of one that is allowed.
    accounts = partition.allow_accounts
    accounts = accounts and (*accounts, *offer.seen.get(name, Seen()).accounts)
    if request.account and _is_barred(request.account, accounts, partition.deny_accounts):
        yield "account", f"The account {request.account} may not use {name}."
    if _is_barred(own := qos_name(offer, request, name), partition.allow_qos, partition.deny_qos):
        hint = f" Use --qos={partition.allow_qos[0]}." if partition.allow_qos else ""
        yield "qos", f"The QOS {own} may not use {name}.{hint}"


def _is_barred(name: str, allowed: Sequence[str], denied: Sequence[str]) -> bool:
    # In an anonymised workspace a real name cannot be compared with the list.
    if not name.startswith("account-") and any(n.startswith("account-") for n in allowed):
        return False
    return name.lower() not in allowed if allowed else name.lower() in denied


def _over_qos(qos: Sequence[Qos], asked: Request, run: Request) -> Iterator[_Obstacle]:
    """With DenyOnLimit sbatch refuses what was asked for. The rest shows when nodes are chosen."""
    at_once = Verdict.REFUSED if _is_lifted("denyonlimit", qos) else Verdict.NEVER_STARTS
    for each in [each for each in qos if each.most_submitted is not None][:1]:
        if (asked.array_tasks or 1) > (most := each.most_submitted or 0):
            reason = f"The QOS {each.name} allows {count(most, 'job')} in the queue."
            yield _Obstacle(Verdict.REFUSED, "array", reason)
    yield from (_Obstacle(at_once, "time", reason) for reason in _over_qos_time(qos, asked))
    if asked.mem_per_node_bytes == 0:
        asked = replace(asked, mem_per_node_bytes=run.mem_per_node_bytes)
    if at_once is Verdict.REFUSED:
        yield from (_Obstacle(at_once, *over) for over in _over_tres(qos, asked))
    yield from (_Obstacle(Verdict.NEVER_STARTS, *over) for over in _over_tres(qos, run))


def _over_qos_time(qos: Sequence[Qos], request: Request) -> Iterator[str]:
    time_s, time = _time_asked(request)
    for each in [each for each in qos if each.max_time_s][:1]:
        if time_s > (most := each.max_time_s or 0):
            yield f"It asks for {time}, and the QOS {each.name} allows {duration(most)}."


def _over_tres(qos: Sequence[Qos], request: Request) -> Iterator[tuple[str, str]]:
    totals = {"cpu": request.cpu_count, "mem": request.mem_bytes, "node": request.node_count}
    totals |= {"gres/gpu": request.gpus, f"gres/gpu:{request.gpu_model}": request.gpus}
    totals |= {f"gres/{key}".lower(): n * request.node_count for key, n in request.other_gres}
    for setting in (*_SPREAD, "MinTRES"):
        bounds = {k: (n, q) for q in reversed(qos) for k, n in q.tres.get(setting, {}).items()}
        for key, (bound, owner) in bounds.items():
            if (total := totals.get(key)) is None:
                continue
            amount = total / request.node_count if setting == "MaxTRESPerNode" else total
            limit, noun = _TRES.get(key.partition(":")[0], ("mem" if key == "mem" else "gres", key))
            asks = f"{size(amount)} of RAM" if key == "mem" else count(amount, noun)
            said = f"It asks for {asks}, and the QOS {owner.name}"
            words = size(bound) if key == "mem" else number(bound)
            if setting == "MinTRES" and amount < bound:
                yield "minimum", f"{said} needs {words}."
            elif setting != "MinTRES" and amount > bound:
                yield limit, f"{said} allows {words} for {_SPREAD[setting]}."


def _beyond_seen(offer: Offer, request: Request, name: str | None) -> Iterator[_Obstacle]:
    """Where the limits are unknown, only what has run is known to be allowed."""
    if name in offer.partitions and (offer.qos or not offer.enforces_qos):
        return
    seen = offer.seen.get(name) or offer.seen.get(None, Seen())
    where = f" in {name}" if name and name in offer.seen else ""
    unknown = "Its limits are not loaded, so the job may be refused or never start."
    if seen.time_s and _time_asked(request)[0] > math.ceil(seen.time_s / MINUTE_S) * MINUTE_S:
        reason = f"No job has started{where} with a time limit over {duration(seen.time_s)}."
        yield _Obstacle(Verdict.BEYOND_SEEN, "time", f"{reason} {unknown}")
    if seen.nodes and request.node_count > seen.nodes:
        reason = f"No job has run{where} on more than {count(seen.nodes, 'node')}."
        yield _Obstacle(Verdict.BEYOND_SEEN, "nodes", f"{reason} {unknown}")
