"""Kubernetes's own words: resources, affinity and cordon."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, ClassVar

from nodewise.domain.errors import ArgumentError
from nodewise.domain.extras import require_extra
from nodewise.domain.gpus import identify
from nodewise.domain.request import Request
from nodewise.sources.kubernetes.resources import (
    MISSHAPEN,
    PRODUCT_LABEL,
    QUEUE_LABEL,
    REASON_ANNOTATION,
    Json,
    request_of,
)
from nodewise.sources.scheduler import Need, Scheduler, shell
from nodewise.sources.slurm.options import size_text

if TYPE_CHECKING:
    from nodewise.sources.live.run import LiveRun

_MANIFEST = re.compile(r'^(?:kind|\s*\{?\s*"kind"|\s*\{\s*"apiVersion") *:', re.MULTILINE)
# Where a pod lies in itself, in a Job or its like, and in a CronJob.
_PODS = ((), ("spec", "template"), ("spec", "jobTemplate", "spec", "template"))
_SAVED = "`kubectl get nodes,pods -A -o json`"


class _Kubernetes(Scheduler):
    key, name, directive, submit = "kubernetes", "Kubernetes", "", "kubectl"
    submit_title = "Put this in its manifest"
    avoid_note = " (merge it with any affinity in its pod's spec)"
    data: ClassVar[Mapping[Need, str]] = {
        **dict.fromkeys(("jobs", "state", "times", "user", "job_nodes", "queue"), _SAVED),
        "gpus": "the pods' limits of nvidia.com/gpu",
        "nodes": "`kubectl get nodes -o json`",
        "node_events": "the outages that regular runs of `nodewise sync` see",
        "time_limit": "the pods' activeDeadlineSeconds",
    }
    hints: ClassVar[Mapping[str, str]] = {
        "resources:": "`resources` is for the whole pod, and goes in its main container."
    }

    def sync(self, run: "LiveRun") -> None:
        from nodewise.sources.kubernetes.sync import sync_kubernetes

        sync_kubernetes(run)

    def is_its_script(self, script: str) -> bool:
        return not script.startswith("#!") and bool(_MANIFEST.search(script))

    def read_script(self, script: str) -> Request:
        require_extra("kubernetes", "yaml")
        import yaml  # type: ignore[import-untyped]

        try:
            # JSON is YAML too, unless tabs indent it.
            for manifest in yaml.safe_load_all(re.sub(r"(?m)^\t+", " ", script)):
                for path in _PODS:
                    pod = reduce(lambda part, key: part.get(key) or {}, path, manifest or {})
                    if "containers" in (pod.get("spec") or ()):
                        return _request(manifest, pod)
        except (yaml.YAMLError, RecursionError, *MISSHAPEN):
            pass
        raise ArgumentError(
            "This cluster runs Kubernetes, and that is not a valid manifest of a Pod, a Job or a "
            "CronJob. Check it with `kubectl apply --dry-run=server -f FILE`."
        )

    def request_options(self, before: Request, after: Request) -> list[str]:
        lines = []
        if after.partitions and after.partitions != before.partitions:
            lines.append(f"labels: {json.dumps({QUEUE_LABEL: after.partition_name})}")
        was = _resources(before)
        if asked := {name: it for name, it in _resources(after).items() if was.get(name) != it}:
            # A limit on cores only slows a job. A GPU needs a limit, and RAM is killed at its own.
            limits = {name: it for name, it in asked.items() if name != "cpu"}
            lines += ["resources:", f"  requests: {_flow(asked)}"]
            lines += [f"  limits: {_flow(limits)}"] if limits else []
        if after.time_limit_s and after.time_limit_s != before.time_limit_s:
            lines.append(f"activeDeadlineSeconds: {math.ceil(after.time_limit_s)}")
        if (after.constraint, after.exclude) != (before.constraint, before.exclude):
            lines += _affinity(after)
        return lines

    def request_lines(self, before: Request, after: Request) -> list[str]:
        return self.request_options(before, after)

    def submit_line(self, script: str | None, path: str, options: Sequence[str]) -> str:
        lines = self.request_lines(self.read_request(script), self.read_request(script, options))
        return "\n".join(lines) or "# Nothing needs to change."

    def drain(self, node: str, reason: str, cluster: str | None = None) -> str:
        said = ("annotate", "--overwrite", "node", node, f"{REASON_ANNOTATION}={reason}")
        return f"{_kubectl(cluster, 'cordon', node)} && {_kubectl(cluster, *said)}"

    def resume(self, node: str, cluster: str | None = None) -> str:
        unsaid = ("annotate", "node", node, f"{REASON_ANNOTATION}-")
        return f"{_kubectl(cluster, 'uncordon', node)} && {_kubectl(cluster, *unsaid)}"

    def cancel(self, jobs: Sequence[str], cluster: str | None = None) -> str:
        pods = defaultdict(list)
        for namespace, _, name in (job.rpartition("/") for job in jobs):
            pods[namespace].append(name)
        return " && ".join(
            _kubectl(cluster, "-n", namespace, "delete", "pod", *names)
            for namespace, names in pods.items()
        )

    def output_file(self, job: str) -> str | None:
        namespace, _, name = job.rpartition("/")
        logs = _kubectl(None, "-n", namespace, "logs", name)
        return f"While the pod is kept, `{logs}` has its output." if namespace else None


def _request(manifest: Json, pod: Json) -> Request:
    meta, spec = manifest.get("metadata") or {}, manifest["spec"]
    labels = (meta.get("labels") or {}) | ((pod.get("metadata") or {}).get("labels") or {})
    name, namespace, queue = (
        it if isinstance(it, str) else None
        for it in (meta.get("name"), meta.get("namespace"), labels.get(QUEUE_LABEL))
    )
    request = request_of(pod["spec"])
    pods = int(spec.get("completions") or spec.get("parallelism") or 1)
    return replace(
        request,
        job_name=name,
        account=namespace,
        partitions=(queue,) if queue else (),
        time_limit_s=request.time_limit_s or float(spec.get("activeDeadlineSeconds") or 0) or None,
        array_tasks=pods if pods > 1 else None,
    )


def _resources(request: Request) -> dict[str, Any]:
    kind, pods = request.gres_type or "", request.node_count
    is_mig = kind[:1].isdecimal() and identify(kind).fraction != 1
    maker = "amd" if re.match(r"mi\d", identify(request.gpu_model or "").name) else "nvidia"
    gpu = f"mig-{kind}" if is_mig else kind if kind == "gpu.shared" else "gpu"
    asked = {
        "cpu": math.ceil((request.cpus or 0) / pods),
        "memory": request.mem_bytes and f"{size_text(request.mem_bytes / pods)}i",
        f"{maker}.com/{gpu}": math.ceil(request.gpus / pods),
    }
    return {name: amount for name, amount in asked.items() if amount}


def _flow(amounts: Mapping[str, Any]) -> str:
    keys = (name if re.fullmatch(r"[\w./-]+", name) else json.dumps(name) for name in amounts)
    return f"{{{', '.join(map('{}: {}'.format, keys, amounts.values()))}}}"


def _affinity(request: Request) -> list[str]:
    """A field takes one value in each rule. Unlike the label of its host, it is the node's name."""
    rules = {
        "matchExpressions": list(_feature_rules(request.constraint or "")),
        "matchFields": [("metadata.name", "NotIn", [node]) for node in request.exclude],
    }
    lines = []
    for kind, each in rules.items():
        lines += [f"{kind}:"] if each else []
        lines += [
            f"- {{key: {json.dumps(key)}, operator: {operator}, values: {json.dumps(values)}}}"
            for key, operator, values in each
        ]
    if not lines:
        return ["affinity: {}", "nodeSelector: {}"]
    return [
        "affinity:",
        "  nodeAffinity:",
        "    requiredDuringSchedulingIgnoredDuringExecution:",
        "      nodeSelectorTerms:",
        *(f"      {'  ' if place else '- '}{line}" for place, line in enumerate(lines)),
    ]


def _feature_rules(constraint: str) -> Iterator[tuple[str, str, list[str]]]:
    for demand in filter(None, constraint.split("&")):
        key, _, values = demand.strip("()").rpartition("=")
        yield key or PRODUCT_LABEL, "In", values.split("|")


def _kubectl(cluster: str | None, *words: str) -> str:
    return shell("kubectl", *(["--context", cluster] if cluster else []), *words)


SCHEDULER = _Kubernetes()
