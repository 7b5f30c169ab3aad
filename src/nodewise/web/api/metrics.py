"""Node risk, usage, waste and freshness for Prometheus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from nodewise.domain.result import Result, Row
from nodewise.questions import QUESTIONS
from nodewise.questions.rights import ForbiddenError
from nodewise.web.caller import CurrentCaller
from nodewise.web.problems import REFUSALS, Responses

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_TEXT: Responses = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
_OF_A_NODE = {
    "fault_probability": "The chance of a fault within 7 days.",
    "failure_ratio": "Job failures over those expected of the same jobs elsewhere.",
    "flagged": "1 if the node is worse than chance explains.",
    "in_service": "0 if the node is down or drained.",
}
_OF_THE_LEDGER = {
    "gpu_hours": "GPU-hours allocated.",
    "wasted_gpu_hours": "GPU-hours wasted.",
    "unmeasured_gpu_hours": "GPU-hours whose use was not measured.",
    "core_hours": "Core-hours allocated.",
    "wasted_core_hours": "Core-hours wasted.",
    "cost": "The cost of the allocated hours, at stated or assumed prices.",
    "wasted_cost": "The cost of the wasted hours, at stated or assumed prices.",
}
_OF_A_GROUP = _OF_THE_LEDGER | {
    "own_wasted_gpu_hours": "GPU-hours wasted, less those lost to node faults.",
    "own_wasted_cost": "The cost of the wasted hours, less those lost to node faults.",
    "ended_jobs": "Jobs that ended.",
    "failed_jobs": "Jobs that failed.",
}

router = APIRouter(tags=["service"], responses=REFUSALS)


@router.get("/metrics", operation_id="metrics", response_class=Response, responses=_TEXT)
def metrics(caller: CurrentCaller) -> Response:
    """Gives node risk, waste and freshness in Prometheus's text format. Unknown has no sample."""
    if not caller.viewer.sees_all:
        raise ForbiddenError("Metrics cover everyone's jobs, so they are for operators only.")

    def ask(question: str, **values: Any) -> Result:
        given = QUESTIONS[question].model(**values)
        # While a large site's new data is worked in, a scrape would time out.
        recent = caller.gate.at_hand(caller.viewer, QUESTIONS[question], given)
        return recent[0] if recent else caller.ask(question, given)

    gauges = [
        *_freshness(ask("status")),
        *_node_risk(ask("nodes")),
        *_waste(ask("waste", by="user")),
        *_usage(ask("recent_usage")),
    ]
    return Response(generate_latest(_Collected(gauges)), media_type=_TEXT_FORMAT)


@dataclass(frozen=True)
class _Collected:
    gauges: list[GaugeMetricFamily]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.gauges


def _freshness(status: Result) -> Iterator[GaugeMetricFamily]:
    clusters = _rows(status, "clusters")
    sources = [row | {"failing": bool(row["error"])} for row in _rows(status, "sources")]
    yield GaugeMetricFamily("nodewise_simulated", "1 if any data is simulated.", status.simulated)
    yield _gauge("jobs", "Job attempts loaded.", clusters, "jobs", "cluster")
    for name, meaning, rows, column, label in (
        ("data_end", "The latest moment in the data.", clusters, "last_at", "cluster"),
        ("source_loaded", "When the source was last loaded.", sources, "loaded_at", "source"),
        ("source_read_to", "How far a live source has been read.", sources, "read_to_at", "source"),
    ):
        yield _gauge(f"{name}_timestamp_seconds", meaning, rows, column, label)
    yield _gauge("source_failing", "1 if its last sync failed.", sources, "failing", "source")


def _node_risk(fleet: Result) -> Iterator[GaugeMetricFamily]:
    nodes = [row | {"is": 1} for row in _rows(fleet, "nodes")]
    yield _gauge("nodes", "Nodes in each band.", _rows(fleet, "bands"), "nodes", "band")
    yield _gauge("node_band", "1 for the node's band.", nodes, "is", "cluster", "node", "band")
    for column, meaning in _OF_A_NODE.items():
        yield _gauge(f"node_{column}", meaning, nodes, column, "cluster", "node")


def _waste(waste: Result) -> Iterator[GaugeMetricFamily]:
    ledger = [row | {"currency": waste.currency} for row in _rows(waste, "ledger")]
    for column, meaning in _OF_THE_LEDGER.items():
        labels = ("outcome", "currency") if column.endswith("cost") else ("outcome",)
        yield _gauge(column, f"{meaning} Over all the data.", ledger, column, *labels)


def _usage(usage: Result) -> Iterator[GaugeMetricFamily]:
    for by in usage.tables:
        rows = [row | {"currency": usage.currency} for row in _rows(usage, by)]
        for column, meaning in _OF_A_GROUP.items():
            labels = ("cluster", by, "window", *("currency",) * column.endswith("cost"))
            told = f"{meaning} In the window before the end of the data."
            yield _gauge(f"{by}_{column}", told, rows, column, *labels)


def _rows(result: Result, table: str) -> list[Row]:
    return result.tables[table].rows if table in result.tables else []


def _gauge(
    name: str, meaning: str, rows: Iterable[Row], column: str, *labels: str
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"nodewise_{name}", meaning, labels=labels)
    for row in rows:
        value: Any = row.get(column)
        if value is not None:
            number = value.timestamp() if isinstance(value, datetime) else float(value)
            gauge.add_metric([str(row[label]) for label in labels], number)
    return gauge
