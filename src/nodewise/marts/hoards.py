"""The measures of RAM and cores that ranked jobs held beyond their share of a node's GPUs."""

from nodewise.marts.job_metrics import EXCESS, stranded, with_metrics
from nodewise.marts.placements import with_node_price
from nodewise.marts.ranked_jobs import BY_CLUSTER, JobList, RankedModel
from nodewise.marts.summary import Summary
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# What can be hoarded: its name in prose, and the efficiency that shows whether a job needed it.
HOARDED = {"ram": ("RAM", "ram_efficiency"), "core": ("cores", "cpu_efficiency")}
HOARD_COLUMNS = ("cluster", "hoarded_nodes", "begin_s", "end_s", "stranded_gpu_hours")
_PER_JOB = ("gpus", "cpus", "mem_bytes", "gpu_hours", "ram_hoarding", "core_hoarding",
            "ram_efficiency", "cpu_efficiency", "stranded_gpu_hours")  # fmt: skip


def _measured(scope: Scope, jobs: str) -> Relation:
    measured = with_metrics(scope, jobs, requests=False, among=scope.jobs)
    return Relation.of("measured", measured).adding(
        "hoarding",
        hoarded_nodes="CASE WHEN stranded_gpu_hours > 0 THEN node_list END",
        priced_nodes="CASE WHEN stranded_gpu_hours > 0 THEN nodes_like_these END",
    )


HOARDING = RankedModel(
    "hoarding",
    ("ranked_gpu_node_jobs", "The `ranked_jobs` with GPUs, or on a node that has some"),
    "on_gpu_nodes",
    _measured,
    ("mem_bytes", "ram_hoarding", "core_hoarding", "ram_efficiency", "cpu_efficiency", "node_gpus",
     "hoarded_nodes"),
    ("stranded_gpu_hours", "vram_gib_hours"),
    keys=("priced_nodes",),
    joins={"node_gpu_price": with_node_price},
)  # fmt: skip
_define = HOARDING.define
_STRANDED = HOARDING.part("sum(stranded_gpu_hours)")

_define(
    "judged_jobs",
    HOARDING.count(f"{EXCESS} IS NOT NULL"),
    "The `ranked_gpu_node_jobs` whose share of their nodes is known",
)
_define(
    "hoarding_jobs",
    HOARDING.where(f"{EXCESS} > 0", "1"),
    "The `judged_jobs` with a larger share of RAM or cores than of GPUs",
)
_define("stranded_gpu_hours", f"sum({_STRANDED})", "The GPU-hours that go with such an excess")
_define(
    "stranded_cost",
    f"sum({_STRANDED} * coalesce(node_gpu_price, 0))",
    "The cost of `stranded_gpu_hours`",
)
for _name, (_words, _efficiency) in HOARDED.items():
    _excess, _hours = f"{_name}_hoarding", f"{_name}_stranded_gpu_hours"
    # Weighted by VRAM-hours, or by the next best thing where a group has none.
    _means = [HOARDING.mean(_excess, weight) for weight in ("vram_gib_hours", "gpu_hours", "hours")]
    _define(
        _excess,
        f"coalesce({', '.join(_means)})",
        f"The mean share of {_words} less share of GPUs, among `judged_jobs`",
    )
    _define(
        f"{_excess}_jobs",
        HOARDING.where(f"{_excess} > 0", "1"),
        f"The `judged_jobs` that hoarded {_words}",
    )
    _define(_hours, HOARDING.sum(stranded(_excess)), f"The GPU-hours that {_words} stranded")
    _define(
        f"hoarded_{_efficiency}",
        HOARDING.mean(_efficiency, stranded(_excess)),
        f"The `{_efficiency}` of `{_excess}_jobs`, weighted by `{_hours}`",
    )


def _hoards(scope: Scope) -> str:
    columns = ", ".join(HOARD_COLUMNS)
    return f"SELECT file_id, {columns} FROM {HOARDING.jobs(scope)} j WHERE stranded_gpu_hours > 0"


HOARDS = Summary("hoards", _hoards, BY_CLUSTER)
WORST_HOARDS = JobList(
    "worst-hoards", HOARDING.jobs, f"{EXCESS} > 0", "stranded_gpu_hours", _PER_JOB, "priced_nodes"
)
HOARDING_SUMMARIES = (*HOARDING.summaries, HOARDS, WORST_HOARDS.summary)
