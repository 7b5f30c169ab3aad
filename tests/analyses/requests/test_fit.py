"""What fits, how much of it, and in which words. test_real_sbatch.py checks the verdicts."""

import math
from dataclasses import replace

import pytest

from nodewise.analyses.requests.fit import fit, largest, with_amount
from nodewise.analyses.requests.lines import lines
from nodewise.analyses.requests.obstacles import Verdict
from nodewise.analyses.requests.offer import offer_from, offer_of
from nodewise.domain.request import Request, request_of
from nodewise.domain.selection import Selection
from nodewise.domain.units import DAY_S, GIB
from nodewise.query.scope import Scope
from nodewise.sources.slurm.limits import limit_rows
from nodewise.sources.slurm.options import options
from nodewise.sources.slurm.script import read_request
from nodewise.store.storage import Store
from support.records import job, load

LIMITS = """PartitionName=big Default=YES MaxTime=2-00:00:00 DefaultTime=60 TotalNodes=4
PartitionName=small MaxTime=04:00:00 MaxMemPerNode=102400 QoS=part TotalNodes=4
Name|Flags|MaxWall|MaxTRES|MinTRES
normal||||
part||02:00:00||
own||03:00:00||
over|OverPartQOS,PartitionTimeLimit|7-00:00:00||
gpus|||gres/gpu=3|gres/gpu=2
"""


def nodes(partition, model, vram, gres, features=None):
    shape = {"partitions": [partition], "gpu_model": model, "gres": gres, "cpus": 32}
    shape |= {"mem_bytes": 256 * GIB, "gpu_mem_bytes": vram * GIB}
    shape["features"] = [model, f"vram{vram}"] if features is None else features
    return [{"node": f"{model}-{vram}-{n}", **shape} for n in range(2)]


NODES = [
    *nodes("big", "a100", 80, "gpu:a100:4"),
    *nodes("big", "a100", 40, "gpu:a100:4"),
    *nodes("small", "l4", 23, "gpu:4"),
    *nodes("small", "t4", 16, "gpu:4"),
]
OFFER = offer_from("north", NODES, limit_rows(LIMITS))


def asks(text):
    return read_request(None, text)


def stored_offer(workspace, cluster):
    store = Store(workspace.path)
    with store.snapshot() as snapshot:
        return offer_of(Scope(snapshot.engine, Selection(), store.settings), cluster)


def test_whole_nodes_become_amounts():
    run = fit(OFFER, asks("-N 2 --gpus-per-node=1 --exclusive --mem=0")).request
    assert (run.cpus, run.mem_bytes, run.gpus, run.time_limit_s) == (64, 512 * GIB, 8, 3600)


def test_it_takes_as_many_nodes_as_it_needs():
    found = fit(OFFER, asks("-n 10 -c 8 --mem=10G -C vram40|vram80"))
    assert (found.request.node_count, found.request.mem_bytes) == (3, 30 * GIB)
    assert fit(OFFER, asks("-C a100&vram40")).nodes == ["a100-40-0", "a100-40-1"]


def test_the_default_partition_decides_where_it_is_known():
    found = fit(OFFER, asks("-G 1 -C l4"))
    assert (found.verdict, found.partition) == (Verdict.REFUSED, "big")
    assert found.reason.endswith("Add --partition=small.")
    routed = f"{LIMITS}EnforcePartLimits = NO\nJobSubmitPlugins = lua"
    for limits in ([], limit_rows(routed)):
        found = fit(offer_from("north", NODES, limits), asks("-G 1 -C l4"))
        assert (found.verdict, found.partition) == (Verdict.FITS, "small")


def test_a_type_is_refused_where_the_gres_has_none():
    found = fit(OFFER, asks("-p small --gres=gpu:l4:1"))
    assert (found.verdict, found.limit) == (Verdict.REFUSED, "gpu_model")
    assert "GRES has no type" in found.reason


@pytest.mark.parametrize(
    ("text", "resource", "most"),
    [
        ("-p big", "time_limit_s", 2 * DAY_S),
        ("-p small -q own", "time_limit_s", 2 * 3600),
        ("-p small -q over", "time_limit_s", 7 * DAY_S),
        ("-p big --mem-per-cpu=1G", "mem_per_node_bytes", 256 * GIB),
        ("-p small", "mem_per_node_bytes", 100 * GIB),
        ("-N 1 -n 3", "cpus_per_task", 10),
        ("-q gpus", "gpus_per_node", 3),
        ("-C vram80", "nodes", 2),
        ("-c 33", "time_limit_s", None),
    ],
)
def test_the_most_that_fits(text, resource, most):
    assert largest(OFFER, asks(text), resource) == most


@pytest.mark.parametrize(
    ("change", "written"),
    [
        ({"gpu_model": "l4"}, "--partition=small --gres=gpu:2 --constraint=l4"),
        ({"vram_bytes": 80 * GIB}, "--gres=gpu:a100:2 --constraint=vram80"),
        ({"gpu_model": "a100-40gb"}, "--gres=gpu:a100:2 --constraint=vram40"),
        ({"mem_per_node_bytes": 1.5 * GIB, "time_limit_s": 90000}, "--mem=1536M --time=1-01:00:00"),
        ({"mem_per_node_bytes": 384 * GIB}, None),
        ({"gpu_model": "h100"}, None),
    ],
)
def test_lines_are_in_the_clusters_words(change, written):
    before = asks("-p big --gres=gpu:a100:2 --mem=10G -t 60")
    expected = written and [f"#SBATCH {option}" for option in written.split()]
    assert lines(OFFER, before, replace(before, **change)) == expected


def test_without_type_or_feature_only_a_partition_of_one_model_will_do():
    before = asks("-p big --gres=gpu:a100:1")
    l4, t4 = nodes("small", "l4", 23, "gpu:4", []), nodes("small", "t4", 16, "gpu:4", [])
    after = replace(before, gpu_model="l4")
    alone = ["#SBATCH --partition=small", "#SBATCH --gres=gpu:1"]
    assert lines(offer_from("north", NODES[:4] + l4), before, after) == alone
    assert lines(offer_from("north", NODES[:4] + l4 + t4), before, after) is None


@pytest.mark.parametrize(
    ("constraint", "written"),
    [
        ("ib", "--constraint='ib&l4'"),
        ("(a100)&(ib)", "--constraint='ib&l4'"),
        ("vram80,ib", "--constraint='ib&l4'"),
        ("ib|nvlink", "--constraint='(ib|nvlink)&l4'"),
        ("a100", "--constraint=l4"),
        ("a100&nvlink", None),
        ("[ib*1]", None),
    ],
)
def test_a_move_to_another_gpu_keeps_the_jobs_other_features(constraint, written):
    every = [*nodes("big", "a100", 80, "gpu:4", ["a100", "vram80", "ib", "nvlink"])]
    every += nodes("big", "l4", 23, "gpu:4", ["l4", "ib"])
    before = replace(asks("-p big --gres=gpu:1"), constraint=constraint)
    moved = lines(offer_from("north", every), before, replace(before, gpu_model="l4"))
    assert (moved and moved[-1]) == (written and f"#SBATCH {written}")


def test_a_name_stays_text_in_a_line():
    (option,) = options(Request(partitions=("a b\nrm x",)))
    assert option == "--partition='a b?rm x'"


def test_a_real_account_is_not_compared_with_pseudonyms():
    limits = limit_rows("PartitionName=big AllowAccounts=account-0123456789ab TotalNodes=4")
    offer = offer_from("north", NODES, limits)
    assert fit(offer, asks("-p big -A lab")).fits
    assert fit(offer, asks("-p big -A account-ba9876543210")).limit == "account"


def test_without_limits_or_nodes_it_stays_within_what_ran(workspace):
    held = {"partition_name": "gpu", "time_limit_s": 7200.0, "gpus": 4.0, "cpus": 16.0}
    ran = job(1, node_count=2, mem_bytes=64 * GIB, gpu_model="a100", **held)
    load(workspace, "north", jobs=[ran])
    offer = stored_offer(workspace, "north")
    request = asks("-p gpu --gres=gpu:a100:2 -t 120")
    assert fit(offer, request).fits
    for resource, most in (("time_limit_s", 7200), ("mem_per_node_bytes", 32 * GIB), ("nodes", 2)):
        assert largest(offer, request, resource) == most
        assert fit(offer, with_amount(request, resource, 2 * most)).verdict is Verdict.BEYOND_SEEN
    assert fit(offer, asks("-t 300-0")).verdict is Verdict.BEYOND_SEEN
    assert largest(offer_from("empty"), request, "time_limit_s") == math.inf


def test_jobs_tell_the_partitions_of_nodes_that_name_none(workspace):
    places = (("big", "a100"), ("small", "l4"))
    jobs = [job(n, partition_name=p, gpu_model=model) for n, (p, model) in enumerate(places)]
    listed = [{"node": m, "gpu_model": m, "gres": f"gpu:{m}:4", "gpus": 4.0} for _, m in places]
    load(workspace, "north", jobs=jobs, nodes=listed)
    before = asks("-p big --gres=gpu:a100:1")
    moved = lines(stored_offer(workspace, "north"), before, replace(before, gpu_model="l4"))
    assert moved == ["#SBATCH --partition=small", "#SBATCH --gres=gpu:l4:1"]


def test_what_slurm_keeps_for_the_system_is_not_on_offer(workspace, tmp_path):
    (tmp_path / "nodes.txt").write_text(
        "NodeName=g1 CPUEfctv=30 CPUTot=32 Gres=gpu:4(S:0-1),shard:8 AvailableFeatures=l4\n"
        "   RealMemory=65536 MemSpecLimit=4096 Partitions=gpu State=IDLE\n"
    )
    workspace.ingest(tmp_path / "nodes.txt", cluster="north")
    offer = stored_offer(workspace, "north")
    assert largest(offer, Request(), "mem_per_node_bytes") == 60 * GIB
    assert largest(offer, Request(), "cpus_per_task") == 30
    fitting = [fit(offer, asks(f"--gres={gres}")).fits for gres in ("shard:8", "shard:9", "gpu:l4")]
    assert fitting == [True, False, False]


def test_every_simulated_job_fits_its_cluster(simulated):
    offer = stored_offer(simulated, "simulated")
    shapes = simulated.sql("""SELECT DISTINCT partition_name, account, qos, node_count, cpus,
        mem_bytes, gpus, gpu_model, time_limit_s FROM jobs WHERE elapsed_s > 0""").rows
    assert len(shapes) > 100
    assert {fit(offer, request_of(shape)).reason for shape in shapes} == {""}
    assert fit(offer, asks("-p cpu -t 300-0")).verdict is Verdict.REFUSED
    assert fit(offer, asks("--gres=gpu:l40s:1")).partition == "l40s"
