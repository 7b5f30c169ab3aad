"""What a pod's spec reserves, by the scheduler's own arithmetic."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from nodewise.domain.request import Request

Json = Mapping[str, Any]

PRODUCT_LABEL = "nvidia.com/gpu.product"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# A cordon has no reason of its own.
REASON_ANNOTATION = "nodewise/reason"
_QUANTITY = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|\w?))")
_SCALES = {
    "": 1, "n": 1e-9, "u": 1e-6, "m": 1e-3,
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}  # fmt: skip
_GPU = re.compile(r"(?:nvidia|amd)\.com/(?:gpu|mig-([\w.+-]+)|(gpu\.shared))")


class UnreadableError(ValueError):
    """A fault of one object. It quotes nothing, as a pod may hold secrets anywhere."""


# What reading raises where a field holds another type than Kubernetes gives it.
MISSHAPEN = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


def amounts(resources: Json | None) -> Counter[str]:
    """Returns a list of resources in cores, bytes and units."""
    found: dict[str, Any] = {}
    for name, text in (resources or {}).items():
        parts = isinstance(text, str | int | float) and _QUANTITY.fullmatch(str(text))
        if not parts or (parts[3] or "") not in _SCALES:
            raise UnreadableError("one of its resources is not a quantity such as 500m or 16Gi")
        found[name] = float(parts[1]) * 10 ** int(parts[2] or 0) * _SCALES[parts[3] or ""]
    return Counter(found)


def reserved(spec: Json) -> Counter[str]:
    """Returns what a pod holds for its whole life.

    Sidecars run beside all that starts after them, and other init containers one at a time.
    """
    sidecars, while_starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or ():
        while_starting |= sidecars + _asked(container)
        if is_sidecar(container):
            sidecars += _asked(container)
    total = sum(map(_asked, spec["containers"]), sidecars) | while_starting
    for name, amount in _asked(spec).items():
        # The pod's own request stands for its containers'. Its limit does so only without theirs.
        if name in (spec["resources"].get("requests") or ()) or not total[name]:
            total[name] = amount
    return total + amounts(spec.get("overhead"))


def is_sidecar(container: Json) -> bool:
    """Returns whether an init container keeps running."""
    return container.get("restartPolicy") == "Always"


def gpus_in(held: Mapping[str, float]) -> dict[str, int]:
    """Returns the GPU devices by type: `1g.10gb` for a MIG slice, and no text for a plain one."""
    found = ((_GPU.fullmatch(name), units) for name, units in sorted(held.items()))
    return {kind[1] or kind[2] or "": round(units) for kind, units in found if kind and units}


def node_demands(spec: Json) -> tuple[list[str], list[str]]:
    """Returns the GPU products that a pod insists on, and the nodes that it keeps off."""
    product = (spec.get("nodeSelector") or {}).get(PRODUCT_LABEL)
    products, barred = [product] if product else [], []
    for key, operator, values in _requirements(spec):
        if (key, operator) == (PRODUCT_LABEL, "In"):
            products = products or values
        elif operator == "NotIn" and key in ("metadata.name", "kubernetes.io/hostname"):
            barred += values
    if not all(isinstance(name, str) for name in (*products, *barred)):
        raise UnreadableError("its affinity has a value that is not text")
    return products, barred


def request_of(spec: Json) -> Request:
    """Returns what a pod asks for. Cores are rounded down, so that a part of one never decides."""
    held, (products, barred) = reserved(spec), node_demands(spec)
    gpus = gpus_in(held)
    kind = "+".join(filter(None, gpus)) or None
    return Request(
        nodes=1,
        cpus_per_task=max(int(held["cpu"]), 1) if held["cpu"] else None,
        mem_per_node_bytes=held["memory"] or None,
        gpus_per_node=sum(gpus.values()) or None,
        gres_type=kind,
        gpu_model=kind,
        time_limit_s=float(spec.get("activeDeadlineSeconds") or 0) or None,
        constraint="|".join(products) or None,
        exclude=tuple(barred),
    )


def _asked(container: Json) -> Counter[str]:
    """A limit stands in for a request that is left out."""
    resources = container.get("resources") or {}
    return amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def _requirements(spec: Json) -> Iterator[tuple[str, str, list[str]]]:
    """Of several terms any one is enough, so none of them is a demand."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    if len(terms := required.get("nodeSelectorTerms") or []) == 1:
        for it in (*terms[0].get("matchExpressions", ()), *terms[0].get("matchFields", ())):
            yield it["key"], it["operator"], list(it.get("values") or ())
