import json
from datetime import UTC, datetime

import pytest

from nodewise.domain.errors import InputError
from support.needs import trace
from support.staged import fuzz, stage

GIB = 2**30


def node(name="g1", **fields):
    given = {"CPUAlloc": 4, "CPUTot": 32, "RealMemory": 1024, "State": "MIXED", **fields}
    return f"NodeName={name} " + " ".join(f"{key}={value}" for key, value in given.items()) + "\n"


def test_scontrol_gives_hardware_state_and_allocation(workspace, captured):
    staged = stage(workspace, captured / "scontrol_node.txt")
    assert staged.values("node", "gpu_model", "gpus", "gpus_allocated", "state", "reason") == [
        ("cpu01", None, 0, 0, "IDLE", ""),
        ("gpu01", "a100", 4, 2, "MIXED", ""),
        ("gpu02", "a100", 4, 0, "IDLE+DRAIN", 'ECC errors | "gpu 2'),
        ("gpu03", "v100", 2, 0, "IDLE", ""),
    ]
    gpu01 = staged.by("node")["gpu01"]
    assert (gpu01["cpus"], gpu01["cpus_allocated"], gpu01["weight"]) == (16, 1, 100)
    assert (gpu01["mem_bytes"], gpu01["mem_allocated_bytes"]) == (125 * GIB, 1000 * 2**20)
    assert (gpu01["partitions"], gpu01["features"]) == (["gpu"], ["a100"])
    assert gpu01["gpu_mem_bytes"] is None
    assert gpu01["first_seen_at"] == datetime(2026, 12, 25, 3, 56, 27, tzinfo=UTC)
    assert set(staged.values("observed_at")) == {(datetime(2026, 12, 25, 4, 7, 36, tzinfo=UTC),)}


def test_sinfo_json_agrees_with_scontrol(workspace, captured):
    text, as_json = (stage(workspace, captured / n) for n in ("scontrol_node.txt", "sinfo.json"))
    # This version's JSON does not say what is kept for the system.
    unstated = {"system_cpus": None, "system_mem_bytes": None}
    assert as_json.by("node") == {node: row | unstated for node, row in text.by("node").items()}


def test_both_layouts_agree_and_free_text_holds_no_fields(workspace, captured):
    one, many = (stage(workspace, captured / f"nodes_{n}.txt") for n in ("oneliner", "paragraphs"))
    assert one.by("node") == many.by("node")
    assert one.values("node", "gpus", "state", "reason")[1:3] == [
        ("gpu01", 4, "IDLE", ""),
        ("gpu02", 4, "IDLE+DRAIN", "Lüfter | State=DOWN [x]"),
    ]


def test_gpus_from_gres_and_features(read):
    cases = [
        ("gpu:a100:4(S:0-1,3)", "a100,vram40,vram80", ("a100", 4, 80 * GIB, None, None)),
        ("gpu:a100-80g:2", "(null)", ("a100-80g", 2, 80 * GIB, None, None)),
        ("gpu:v100:2", "512gb,32gb", ("v100", 2, 32 * GIB, None, None)),
        ("gpu:a100:2", "a100_40gb", ("a100", 2, 40 * GIB, None, None)),
        ("gpu:v100:2,gpu_mem:no_consume:16G", "ib", ("v100", 2, 16 * GIB, None, None)),
        ("gpu:h100:8", "ib", ("h100", 8, 80 * GIB, None, ["gpu_mem_bytes"])),
        ("gpu:4", "epyc,v100", ("v100", 4, None, None, ["gpu_model"])),
        ("gpu:2,shard:16,mps:200", "ib", (None, 2, None, 16, None)),
        ("gpu:a100:1,gpu:v100:2", "vram40", ("a100+v100", 3, None, None, None)),
        ("gpu:h100_1g.10gb:14", "vram80", ("h100_1g.10gb", 2, None, None, None)),
        ("(null)", "a100", (None, 0, None, None, None)),
    ]
    text = "".join(node(n, Gres=c[0], AvailableFeatures=c[1]) for n, c in enumerate(cases))
    columns = ("gpu_model", "gpus", "gpu_mem_bytes", "gpu_shards", "assumed")
    rows = read(text).by("node")
    assert [tuple(rows[str(n)][c] for c in columns) for n in range(len(cases))] == [
        expected for _, _, expected in cases
    ]


def test_gpus_in_use_count_shards_and_slices_and_may_be_unknown(read):
    text = (
        node("a", Gres="gpu:2,shard:16", GresUsed="gpu:(null):1(IDX:0),shard:(null):4(0/8,4/8)")
        + node("b", Gres="gpu:1g.10gb:7", CfgTRES="gres/gpu=7", AllocTRES="gres/gpu=7")
        + node("c", Gres="gpu:4", CfgTRES="cpu=32", AllocTRES="cpu=4", State="DOWN*")
    )
    assert read(text).values("node", "gpus_allocated", "state") == [
        ("a", 1.5, "MIXED"),
        ("b", 1, "MIXED"),
        ("c", None, "DOWN+NOT_RESPONDING"),
    ]


def test_a_bad_node_is_rejected_and_the_rest_load(read):
    staged = read("$ scontrol -o show node\n" + node("a", CPUTot="many") + node("b"))
    assert staged.rejects == {2: "the core count 'many' is not a whole number"}
    assert list(staged.by("node")) == ["b"]


@pytest.mark.parametrize("step", [1, -1])
def test_recovery_clears_the_reason_in_either_order(workspace, tmp_path, step):
    days = [
        node(State="DOWN", Reason="fan [root@2025-03-01T10:00:00]"),
        node(State="IDLE", BootTime="2025-03-02T10:00:00"),
    ]
    for text in days[::step]:
        (path := tmp_path / "nodes.txt").write_text(text)
        workspace.ingest(path)
    query = "SELECT state, reason, day(first_seen_at) AS first FROM nodes"
    assert workspace.sql(query).data.to_pylist() == [{"state": "IDLE", "reason": "", "first": 1}]


def test_grouped_sinfo_gives_each_node_once(read):
    def group(partition, names, allocated, most_memory):
        return {
            "nodes": {"nodes": names},
            "node": {"state": ["MIXED"]},
            "partition": {"name": partition},
            "cpus": {"minimum": 8, "maximum": 8, "allocated": allocated},
            "memory": {"minimum": 1024, "maximum": most_memory},
            "gres": {"total": "gpu:l4:2", "used": "gpu:l4:1(IDX:0)"},
        }

    groups = [group("p", ["a"], 3, 1024), group("q", ["a", "b"], 5, 2048)]
    staged = read(json.dumps({"sinfo": groups}, indent=1))
    assert staged.values("node", "partitions", "cpus", "cpus_allocated", "mem_bytes", "gpus") == [
        ("a", ["p", "q"], 8, 3, GIB, 2),
        ("b", ["q"], 8, None, None, 2),
    ]


def test_json_that_is_cut_short_or_holds_an_error_is_refused(read, captured):
    with pytest.raises(InputError, match="cut short"):
        read((captured / "sinfo.json").read_text()[:3000])
    failed = {"meta": {"plugin": {}}, "nodes": [], "errors": [{"error": "Access denied"}]}
    with pytest.raises(InputError, match="Access denied"):
        read(json.dumps(failed))


def test_real_slurmrestd_nodes(workspace):
    staged = stage(workspace, trace("slurm-nodes/rest-25.11-nodes.json"))
    assert staged.values("node", "cluster", "gpu_model", "gpus", "state")[::2] == [
        ("cn1", "hpc", None, 0, "IDLE+DRAIN"),
        ("cn3", "hpc", None, 0, "ALLOCATED"),
        ("gpu1", "hpc", "h100", 4, "IDLE"),
        ("gpu3", "hpc", None, 4, "IDLE"),
    ]


def test_real_nodes_with_only_their_tres(workspace):
    rows = stage(workspace, trace("slurm-nodes/habrok-oneline.txt")).rows
    assert (len(rows), sum(row["gpus"] for row in rows)) == (183, 6 * 4 + 34)


@pytest.mark.parametrize("name", ["scontrol_node.txt", "sinfo.json"])
def test_damage_ends_in_rows_or_a_refusal(workspace, captured, tmp_path, name):
    content = (captured / name).read_bytes()
    assert fuzz(workspace, tmp_path / name, content, range(12), format="slurm-nodes")


def test_slices_whose_type_gives_no_share_are_an_unknown_amount(read):
    staged = read(node(Gres="gpu:a100_mig:28", GresUsed="gpu:a100_mig:2(IDX:0-1)"))
    columns = ("gpu_model", "gpus", "gpus_allocated", "gpu_mem_bytes")
    assert staged.values(*columns) == [("a100_mig", None, None, None)]
