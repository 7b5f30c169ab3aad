"""The inventory in `pbsnodes -av -F json`, where a node may be divided into vnodes."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from nodewise.domain.nodes import short_name
from nodewise.sources.base import InputFile, Intake, Source, each_file
from nodewise.sources.batch import answers
from nodewise.sources.batch.answers import Row, whole_number
from nodewise.sources.pbs.qstat import is_answer, mended
from nodewise.sources.pbs.resources import MODEL_KEYS, size

_FLAGS = {
    **dict.fromkeys(("down", "state-unknown", "unresolvable"), "DOWN"),
    "offline": "DRAIN",
    "maintenance": "MAINT",
    "sleep": "POWERED_DOWN",
}
_WHOLE = {"job-exclusive", "resv-exclusive"}


def add_nodes(file: InputFile, intake: Intake, now: datetime | None = None) -> None:
    """Hands over the nodes."""
    whole, hosts, rows = answers.answer(file, "pbsnodes", "nodes", mended), defaultdict(list), []
    for name, vnode in dict(whole.get("nodes", {})).items():
        # A stale vnode is one that its node no longer reports.
        if "stale" not in str(vnode.get("state")).lower():
            hosts[short_name(_listed(vnode, "available").get("host", name))].append(vnode)
    for host, vnodes in hosts.items():
        try:
            rows.append({"node": host} | _node(vnodes))
        except ValueError:
            rows.append({"_problem": f"node {host} has an amount that cannot be read"})
    answers.add_nodes(intake, file, rows, now or _instant(whole.get("timestamp")))


def _listed(vnode: Row, which: str) -> dict[str, str]:
    listed = vnode.get(f"resources_{which}")
    return {key: str(it) for key, it in listed.items()} if isinstance(listed, dict) else {}


def _instant(text: object) -> datetime | None:
    second = whole_number(text)
    return datetime.fromtimestamp(second, UTC) if second and second < 2**32 else None


def _node(vnodes: Sequence[Row]) -> Row:
    def total(key: str, which: str = "available") -> int:
        # `@name` points to a resource that another vnode holds.
        amounts = (_listed(vnode, which).get(key, "0") for vnode in vnodes)
        return sum(size(it.removesuffix("<various>") or "0") for it in amounts if it[:1] != "@")

    def stated(*keys: str) -> list[str]:
        found = ((_listed(vnode, "available") | vnode).get(key) for vnode in vnodes for key in keys)
        return sorted({word for text in found if text for word in str(text).split(",")})

    states, cores = stated("state"), total("ncpus")
    flags = [_FLAGS[state] for state in states if state in _FLAGS]
    in_use = cores if _WHOLE & {*states} else total("ncpus", "assigned")
    changed = _instant(max(stated("last_state_change_time"), default=None))
    comment = next((str(vnode["comment"]) for vnode in vnodes if vnode.get("comment")), "")
    vram = stated("gpu_mem") if total("ngpus") else []
    return {
        "cpus": cores,
        "cpus_allocated": in_use,
        "mem_bytes": total("mem") or None,
        "mem_allocated_bytes": total("mem", "assigned"),
        "gpus": total("ngpus"),
        "gpus_allocated": total("ngpus", "assigned"),
        "gpu_model": "+".join(stated(*MODEL_KEYS)[:1]) or None if total("ngpus") else None,
        "gpu_mem_bytes": size(vram[0]) if len(vram) == 1 and vram[0].endswith("b") else None,
        "partitions": stated("queue", "Qlist", "qlist", "queue_list") or None,
        "state": answers.node_state(cores, in_use, *flags),
        "reason": comment if flags else "",
        "reason_at": changed if flags else None,
        "first_seen_at": changed,
    }


SOURCE = Source("pbs-nodes", lambda file, _: is_answer(file, "nodes"), each_file(add_nodes))
