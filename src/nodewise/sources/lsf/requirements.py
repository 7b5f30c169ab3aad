"""What LSF's resource requirement strings ask for: `rusage[mem=4G:ngpus_physical=2] span[..]`."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from nodewise.domain.request import Request

_AMOUNT = r"=([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(?:([KMGT])B?)?(?:/(task|host|job))?"
_MEM = re.compile(rf"\bmem{_AMOUNT}", re.IGNORECASE)
_GPUS = re.compile(rf"\b(?:ngpus(?:_physical|_excl_[pt]|_shared)?|num){_AMOUNT}")


@dataclass(frozen=True)
class Needs:
    """An amount is for each `task`, `host` or `job`. `mem_unit` is None where the site's holds."""

    mem: float | None
    mem_unit: str | None
    mem_per: str | None
    gpus: float
    gpus_per: str
    model: str | None
    slots_per_host: int | None
    is_on_one_host: bool

    def mem_bytes(self, usual_unit: str) -> float | None:
        """Returns the amount of RAM in bytes."""
        unit = "KMGT".index((self.mem_unit or usual_unit)[0].upper()) + 1
        return self.mem * 1024.0**unit if self.mem else None


@lru_cache(maxsize=2**14)
def needs_of(text: str, gpu_option: str = "") -> Needs:
    """Reads a requirement, and bsub's `-gpu`. Of alternatives it takes the first."""
    usage = " ".join(re.findall(r"rusage\s*\[([^]|]*)", text))
    mem, gpus = _MEM.search(usage), _GPUS.search(f"{gpu_option} {usage}")
    model = re.search(r"\bgmodel=([^:\s-]+)", gpu_option)
    tile = re.search(r"\bptile=([0-9]{1,7})", text)
    return Needs(
        mem=float(mem[1]) if mem else None,
        mem_unit=mem[2] if mem else None,
        mem_per=mem[3].lower() if mem and mem[3] else None,
        gpus=float(gpus[1]) if gpus else float(bool(gpu_option)),
        gpus_per=(gpus and gpus[3]) or "host",
        model=model[1] if model else None,
        slots_per_host=(int(tile[1]) or None) if tile else None,
        is_on_one_host=bool(re.search(r"span\s*\[\s*hosts=1\b", text)),
    )


def request_of(needs: Needs, slots: int, unit: str = "MB", per: str = "host") -> Request:
    """Returns a request for some slots. `unit` and `per` are the site's, for RAM."""
    nodes = math.ceil(slots / needs.slots_per_host) if needs.slots_per_host else None
    nodes = 1 if needs.is_on_one_host or slots == 1 else nodes
    mem, per, gpus = needs.mem_bytes(unit), needs.mem_per or per, math.ceil(needs.gpus)
    if gpus and needs.gpus_per == "task" and nodes:
        gpus *= math.ceil(slots / nodes)
    is_per_task = needs.gpus_per == "task" and not nodes
    return Request(
        nodes=nodes,
        # On one host, slots are cores that a job uses as it likes.
        tasks=None if nodes == 1 else slots,
        tasks_per_node=None if nodes == 1 else needs.slots_per_host,
        cpus_per_task=slots if nodes == 1 else None,
        gpus_per_node=None if is_per_task else gpus or None,
        gpus_per_task=gpus or None if is_per_task else None,
        gres_type=needs.model,
        gpu_model=needs.model and needs.model.lower(),
        mem_per_node_bytes=mem / (nodes or 1 if per == "job" else 1)
        if mem and per != "task"
        else None,
        mem_per_cpu_bytes=mem if per == "task" else None,
    )
