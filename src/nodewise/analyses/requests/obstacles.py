"""What a request can run into: sbatch's own checks, a partition's limits, a QOS's, or history."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from nodewise.analyses.requests.layout import Nodes, features_in
from nodewise.analyses.requests.limits import Qos, has_flag
from nodewise.analyses.requests.offer import Offer, Seen
from nodewise.domain.errors import suggest
from nodewise.domain.request import Request
from nodewise.domain.units import MINUTE_S, count, duration, number, size

_SPREAD = {
    "MaxTRES": "a job", "MaxTRESPerNode": "a node", "MaxTRESPU": "a user",
    "MaxTRESPA": "an account", "GrpTRES": "all jobs together",
}  # fmt: skip
_TRES = {"cpu": ("cpus", "core"), "node": ("nodes", "node"), "gres/gpu": ("gpus", "GPU")}


class Verdict(StrEnum):
    """From the best to the worst."""

    FITS = "fits"
    BEYOND_SEEN = "beyond what was seen"
    NEVER_STARTS = "never starts"
    REFUSED = "refused"


class Obstacle(NamedTuple):
    """What a limit does to a request, its name as in `Fit.limit`, and sentences on why."""

    verdict: Verdict
    limit: str
    reason: str


def refusal(offer: Offer, request: Request) -> Obstacle | None:
    """Returns why a request is refused whatever its partition, if it is."""
    return next((Obstacle(Verdict.REFUSED, *it) for it in _wrong_anywhere(offer, request)), None)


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
        if rest or not (request.nodes or nodes) <= nodes <= request.node_ceiling:
            yield "--gpus must be the GPUs of each node times the nodes."
    if per_task and not (gpus or request.tasks or request.nodes or request.tasks_per_node):
        yield "--gpus-per-task needs --ntasks or --gpus."
    if gpus and per_task and gpus != per_task * request.task_count:
        yield "--gpus must be --gpus-per-task times the tasks."
    if request.mem_per_gpu_bytes and not request.gpus:
        yield "--mem-per-gpu needs a GPU. Ask for one, or use --mem."
    if (request.time_min_s or 0) > (request.time_limit_s or math.inf):
        yield "--time-min is longer than --time."


def _time_asked(request: Request) -> tuple[float, str]:
    least_s = request.time_min_s or (math.inf if request.unlimited else request.time_limit_s or 0)
    return least_s, duration(least_s) if least_s < math.inf else "unlimited time"


def barred_from(offer: Offer, request: Request, name: str | None) -> list[Obstacle]:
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
    obstacles = [Obstacle(verdict, *over) for over in _over_partition(offer, request, name)]
    verdict = Verdict.REFUSED if len(request.partitions) > 1 else verdict
    sizes = _over_size(offer.nodes_in(name), request, name)
    obstacles += [Obstacle(verdict, *over) for over in sizes]
    if partition.state != "UP":
        verdict = Verdict.NEVER_STARTS if partition.state == "DOWN" else Verdict.REFUSED
        reason = f"The partition {name} is in the state {partition.state}."
        obstacles.append(Obstacle(verdict, "partition", reason))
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
    partition, qos = offer.partitions[name], offer.qos_over(request, name)
    nodes = count(request.node_count, "node")
    most = max(request.node_count, request.most_nodes or 0)
    if most > partition.max_nodes and not has_flag(qos, "partitionmaxnodes"):
        yield (
            "nodes",
            f"It asks for {count(most, 'node')}, and {name} allows {partition.max_nodes:g}.",
        )
    if request.node_ceiling < partition.min_nodes and not has_flag(qos, "partitionminnodes"):
        yield "minimum", f"It asks for {nodes}, and {name} needs {partition.min_nodes:,.0f}."
    time_s, time = _time_asked(request)
    if time_s > partition.max_time_s and not has_flag(qos, "partitiontimelimit"):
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
    if _is_barred(own := offer.qos_name(request, name), partition.allow_qos, partition.deny_qos):
        hint = f" Use --qos={partition.allow_qos[0]}." if partition.allow_qos else ""
        yield "qos", f"The QOS {own} may not use {name}.{hint}"


def _is_barred(name: str, allowed: Sequence[str], denied: Sequence[str]) -> bool:
    # In an anonymised workspace a real name cannot be compared with the list.
    if not name.startswith("account-") and any(n.startswith("account-") for n in allowed):
        return False
    return name.lower() not in allowed if allowed else name.lower() in denied


def over_qos(qos: Sequence[Qos], asked: Request, run: Request) -> Iterator[Obstacle]:
    """With DenyOnLimit sbatch refuses what was asked for. The rest shows when nodes are chosen."""
    at_once = Verdict.REFUSED if has_flag(qos, "denyonlimit") else Verdict.NEVER_STARTS
    for each in [each for each in qos if each.most_submitted is not None][:1]:
        if (asked.array_tasks or 1) > (most := each.most_submitted or 0):
            reason = f"The QOS {each.name} allows {count(most, 'job')} in the queue."
            yield Obstacle(Verdict.REFUSED, "array", reason)
    if too_long := over_qos_time(qos, asked):
        yield Obstacle(at_once, "time", too_long)
    if asked.mem_per_node_bytes == 0:
        asked = replace(asked, mem_per_node_bytes=run.mem_per_node_bytes)
    if at_once is Verdict.REFUSED:
        yield from (Obstacle(at_once, *over) for over in _over_tres(qos, asked))
    yield from (Obstacle(Verdict.NEVER_STARTS, *over) for over in _over_tres(qos, run))


def over_qos_time(qos: Sequence[Qos], request: Request) -> str | None:
    """Returns a sentence if it asks for more time than its QOS allows."""
    time_s, time = _time_asked(request)
    name, most_s = next(((it.name, it.max_time_s) for it in qos if it.max_time_s), ("", math.inf))
    if time_s <= most_s:
        return None
    return f"It asks for {time}, and the QOS {name} allows {duration(most_s)}."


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


def beyond_seen(offer: Offer, request: Request, name: str | None) -> Iterator[Obstacle]:
    """Where the limits are unknown, only what has run is known to be allowed."""
    if name in offer.partitions and (offer.qos or not offer.enforces_qos):
        return
    seen = offer.seen.get(name) or offer.seen.get(None, Seen())
    where = f" in {name}" if name and name in offer.seen else ""
    unknown = "Its limits are not loaded, so the job may be refused or never start."
    if seen.time_s and _time_asked(request)[0] > math.ceil(seen.time_s / MINUTE_S) * MINUTE_S:
        reason = f"No job has started{where} with a time limit over {duration(seen.time_s)}."
        yield Obstacle(Verdict.BEYOND_SEEN, "time", f"{reason} {unknown}")
    if seen.nodes and request.node_count > seen.nodes:
        reason = f"No job has run{where} on more than {count(seen.nodes, 'node')}."
        yield Obstacle(Verdict.BEYOND_SEEN, "nodes", f"{reason} {unknown}")
