"""The inventory in `bhosts -json -o`."""

from datetime import UTC, datetime

from nodewise.domain.sql import literal
from nodewise.sources.base import InputFile, Intake, Source, each_file
from nodewise.sources.batch import answers
from nodewise.sources.batch.answers import Row, whole_number
from nodewise.sources.lsf.bjobs import is_answer, kib, records

# Older fix packs refuse the fields that they lack.
FIELDS = (
    "host_name status max njobs ngpus ngpus_alloc total_mem reserved_mem comments",
    "host_name status max njobs ngpus ngpus_alloc",
    "host_name status max njobs",
)
_FLAGS = {
    **dict.fromkeys(("unavail", "unreach", "unlicensed", "closed_LIM"), "DOWN"),
    **dict.fromkeys(("closed_Adm", "closed_Lock", "closed_EGO", "closed_RC"), "DRAIN"),
}


def add_nodes(file: InputFile, intake: Intake, now: datetime | None = None) -> None:
    """Hands over the hosts. bhosts names no GPU model, queue or time, so the jobs tell those."""
    own = f"coalesce(cluster = {literal(intake.options.cluster)}, TRUE)"
    shown = intake.db.execute(f"""
        SELECT node, list_sort(list_distinct(list(DISTINCT partition_name))),
            arg_max(gpu_model, ended_at), arg_max(gpu_mem_total_bytes / nullif(gpus, 0), ended_at)
        FROM (SELECT unnest(nodes) AS node, partition_name, gpu_model, gpu_mem_total_bytes, gpus,
                  ended_at FROM {intake.known("jobs")} WHERE {own})
        GROUP BY node""").fetchall()
    known = {node: rest for node, *rest in shown}
    rows = [_node(host) for host in records(file, "bhosts", "HOST_NAME")]
    for row in (row for row in rows if row["node"] in known):
        queues, model, vram = known[row["node"]]
        told = {"gpu_mem_bytes": vram and round(vram), "gpu_model": model} if row["gpus"] else {}
        told = {name: it for name, it in (told | {"partitions": queues}).items() if it}
        row |= told | {"assumed": list(told)}
    ((latest,),) = intake.db.execute(
        f"SELECT epoch(max(observed_at)) FROM {intake.known('jobs')} WHERE {own}"
    ).fetchall()
    answers.add_nodes(intake, file, rows, now or (latest and datetime.fromtimestamp(latest, UTC)))


def _node(host: dict[str, str]) -> Row:
    status, cores = host.get("STATUS", ""), whole_number(host.get("MAX"))
    in_use = cores if status == "closed_Excl" else whole_number(host.get("NJOBS"))
    flag = _FLAGS.get(status, "")
    mem, reserved = (kib(host.get(name, "")) for name in ("TOTAL_MEM", "RESERVED_MEM"))
    return {
        "node": host.get("HOST_NAME", "").partition("@")[0],
        "cpus": cores,
        "cpus_allocated": in_use,
        "gpus": whole_number(host.get("NGPUS")),
        "gpus_allocated": whole_number(host.get("NGPUS_ALLOC")),
        "mem_bytes": round(mem * 1024) if mem else None,
        "mem_allocated_bytes": None if reserved is None else round(reserved * 1024),
        "state": answers.node_state(cores, in_use, flag) if status else None,
        "reason": host.get("COMMENTS", "") if flag else "",
    }


SOURCE = Source("lsf-bhosts", lambda file, _: is_answer(file, "bhosts"), each_file(add_nodes))
