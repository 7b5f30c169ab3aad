"""The partitions that can take a job, each with its nodes that are up, the best first."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from nodewise.analyses.requests.fit import Fit, by_partition, fit
from nodewise.analyses.requests.layout import has_model, lay_out
from nodewise.analyses.requests.limits import Partition
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import Hardware, Offer, hardware_from, offer_of
from nodewise.domain.request import Request
from nodewise.domain.units import count
from nodewise.query.scope import Scope
from nodewise.risk.nodes.inventory import Machine
from nodewise.risk.nodes.rows import Judged
from nodewise.risk.placement.avoid import nodes_to_avoid
from nodewise.risk.placement.submission import Submission


@dataclass(frozen=True)
class Way:
    """A job in one partition.

    Attributes:
        request: The job as it was judged there.
        suited: The selected nodes that could take a part of it, up or not, worst first.
    """

    offer: Offer
    request: Request
    fit: Fit
    suited: Sequence[Judged]

    @cached_property
    def nodes(self) -> list[Judged]:
        """Those of them that are up."""
        return [node for node in self.suited if node.row["in_service"]]

    @cached_property
    def is_open(self) -> bool:
        """Whether it fits on the nodes that are up."""
        return self.fit.fits and self.holds_without(())

    def holds_without(self, barred: Collection[str]) -> bool:
        """Returns whether the job still fits if it is kept off some nodes too."""
        left = {node.row["node"] for node in self.nodes} - set(barred)
        if not self.fit.nodes:
            return len(left) >= self.fit.request.node_count and left >= {*self.request.nodelist}
        lost = (*self.request.exclude, *(name for name in self.fit.nodes if name not in left))
        return bool(left) and fit(self.offer, replace(self.request, exclude=lost)).fits

    @property
    def steps(self) -> list[tuple[str, int]]:
        """Each need, with how many nodes were left after it."""
        if self.fit.fits:
            return [*self.fit.steps, ("up", len(self.nodes))]
        is_on_the_job = all(left for _, left in self.fit.steps)
        return [*self.fit.steps, *[(self.fit.limit or "", 0)] * is_on_the_job]

    @property
    def obstacle(self) -> tuple[str, str]:
        """The requirement that failed, and a sentence on why."""
        if not self.fit.fits:
            unmet = next((need for need, left in self.fit.steps[1:] if not left), None)
            return unmet or self.fit.limit or "", self.fit.reason
        where = f" in {self.fit.partition}" if self.fit.partition else ""
        if not self.suited:
            return "node", f"None of the selected nodes{where} can take it."
        said = f"{count(len(self.suited), 'node')}{where} would do"
        down = {node.row["node"] for node in self.suited if not node.row["in_service"]}
        if named := sorted(down & set(self.request.nodelist)):
            return "up", f"It asks by name for what is out of service: {', '.join(named)}."
        if down:
            are = "is" if len(down) == 1 else "are"
            needs = f" It needs {self.fit.request.node_count:,}." * bool(self.nodes)
            return "up", f"{said}, but {len(down):,} {are} out of service.{needs}"
        return "nodes", f"Only {said}, and it needs more."


def ways(scope: Scope, job: Submission, worst_first: Sequence[Judged]) -> list[Way]:
    """Returns each cluster, partition and GPU model that the job may go to, the best first.

    If none is open, the first comes closest.
    """
    selection, found = scope.selection, []
    for cluster in dict.fromkeys(sorted(node.row["cluster"] for node in worst_first)):
        offer = offer_of(scope, cluster)
        nodes = [node for node in worst_first if node.row["cluster"] == cluster]
        named = selection.partition or job.request.partitions
        for model in selection.gpu_model or [job.request.gpu_model]:
            request = replace(job.request, gpu_model=model)
            found += [
                Way(offer, replace(request, partitions=own), each, _suited(offer, each, nodes))
                for own, each in _in_each_partition(offer, request, named)
            ]
    return sorted(found, key=lambda way: _preference(way, job))


def make_of(machine: Machine) -> Hardware:
    """Returns a node's hardware, with the VRAM of its model where none is recorded."""
    return hardware_from(vars(machine))


def size_of(machine: Machine, job: Submission) -> float:
    """A job takes the smallest GPU that is enough, and one that needs none takes none."""
    if job.wants_no_gpu:
        return bool(machine.gpus or machine.gpu_model)
    return (make_of(machine).vram_bytes or inf) if job.request.gpus else 0


def is_free(machine: Machine, request: Request) -> bool | None:
    """Returns whether a job's part could start on a node now, or None without live data."""
    needs = [
        (request.gpus, machine.gpus, machine.gpus_allocated),
        (request.cpu_count, machine.cpus, machine.cpus_allocated),
        (request.mem_bytes, machine.mem_bytes, machine.mem_allocated_bytes),
    ]
    room = [
        have - used >= need / request.node_count
        for need, have, used in needs
        if need and have is not None and used is not None
    ]
    return all(room) if machine.live and room else None


def _in_each_partition(
    offer: Offer, request: Request, named: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], Fit]]:
    for name in named:
        yield (name,), fit(offer, replace(request, partitions=(name,)))
    for each in () if named else by_partition(offer, request):
        yield each.request.partitions, each


def _suited(offer: Offer, found: Fit, nodes: Sequence[Judged]) -> list[Judged]:
    """Where no inventory names them, they are those whose jobs had such a partition and GPU."""
    if names := set(found.nodes):
        return [node for node in nodes if node.row["node"] in names]
    makes = lay_out(offer.nodes_in(found.partition), found.request, 1, inf).nodes
    models = {make.gpu_model for make in makes} or {None}
    return [
        node
        for node in nodes
        if found.fits
        and node.machine.inferred
        and node.row["node"] not in found.request.exclude
        and found.partition in (None, *(node.machine.partitions or ()))
        and any(has_model(make_of(node.machine), model) for model in models)
    ]


def _preference(way: Way, job: Submission) -> tuple[float, ...]:
    """Ties keep the order of `by_partition`: the busiest first."""
    if not way.is_open:
        met = sum(left > 0 for _, left in way.steps)
        return 1, list(Verdict).index(way.fit.verdict), -met
    name, offer, run = way.fit.partition, way.offer, way.fit.request
    avoided = nodes_to_avoid(way.nodes)
    sound = [node.machine for node in way.nodes if node.row["node"] not in avoided]
    # Where nobody is seen to run, or only some accounts may, this user may be refused.
    is_reserved = offer.partitions.get(name or "", Partition()).allow_accounts and not run.account
    return (
        0,
        bool(is_reserved),
        not way.holds_without(avoided),
        name != offer.default_partition,
        run.node_count,
        name not in offer.seen,
        job.wants_no_gpu and all(size_of(machine, job) for machine in sound),
        sum(bool(is_free(machine, run)) for machine in sound) < run.node_count,
        min((size_of(machine, job) for machine in sound), default=inf),
    )
