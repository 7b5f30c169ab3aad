from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.tables import events, jobs, nodes
from support.staged import read


def test_an_inventory_as_sinfo_lists_it(tmp_path):
    found = read(
        tmp_path,
        "Host,Partition,Gres,Cores,Memory (GB)\n"
        "g[1-2],gpu*,gpu:a100:4,64,512\ng2,long,gpu:a100:4,64,512\nc1,cpu,(null),8,16\n"
        "two words,cpu,0,8,16\n",
    )
    rows = {row["node"]: row for row in found.rows}
    assert (found.format, list(found.rejects)) == ("nodes", [5])
    assert {name: row["partitions"] for name, row in rows.items()} == {
        "c1": ["cpu"], "g1": ["gpu"], "g2": ["gpu", "long"],
    }  # fmt: skip
    assert {"gpus": 4, "gpu_model": "a100", "mem_bytes": 512 * 2**30}.items() <= rows["g1"].items()
    assert rows["c1"]["gpus"] == 0


def test_events(tmp_path):
    found = read(
        tmp_path,
        "hostname,start,end,type,description\n"
        "g1,2025-03-01 10:00,,GPU,fell off the bus\ng2,2025-03-02,2025-03-01,GPU,x\n",
    )
    wanted = {"node": "g1", "started_at": datetime(2025, 3, 1, 10, tzinfo=UTC), "ended_at": None}
    assert (wanted | {"category": "GPU"}).items() <= found.rows[0].items()
    assert (found.format, found.rejects) == ("node-events", {3: "it ends before it starts"})


@pytest.mark.parametrize(
    ("header", "formats"),
    [
        ("node,gpus", ["nodes"]),
        ("cluster,node,gpus,state,reason,observed_at", ["nodes"]),
        ("node,started_at,ended_at,category,reason", ["node-events"]),
        ("job_id,node,gpus,state", ["jobs"]),
        ("job_id,gpu_util", ["jobs"]),
        ("id,user,node,gpus,status,start", ["jobs"]),
        ("timestamp,node,gpu,job_id,gpu_util", []),
        ("timestamp,node,gpu_model,gpu_mem_bytes,gpu_util,xid", []),
        ("timestamp, name, utilization.gpu [%], memory.used [MiB]", []),
        ("id,name,status", []),
        ("name,user,gpus,state", []),
    ],
)
def test_each_table_is_claimed_by_its_own_reader_only(tmp_path, header, formats):
    (tmp_path / "t").write_text(header + "\n")
    file, options = InputFile("t", tmp_path / "t"), ReadOptions(ZoneInfo("UTC"))
    sources = (nodes.SOURCE, jobs.SOURCE, events.SOURCE)
    assert [source.name for source in sources if source.detect(file, options)] == formats
