"""Reads Prometheus's answer about the DCGM exporter's metrics as GPU samples."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.domain.settings.live import Prometheus
from nodewise.domain.sql import lookup
from nodewise.domain.units import MIB
from nodewise.sources.base import InputFile, Intake
from nodewise.sources.gpu.usage import add_samples
from nodewise.sources.gpu.usage.batch import as_time
from nodewise.sources.gpu.usage.values import (
    SAMPLE_TYPES,
    impossible_reason,
    is_impossible,
    unless_blank,
)
from nodewise.sources.raw import provided

_SCALES = {"util": 0.01, **dict.fromkeys(("mem_used", "mem_free", "mem_reserved"), float(MIB))}
_LABELS = ("metric", "node", "gpu", "mig_instance", "mig_profile", "model", "job", "uuid", "pod")


@dataclass(frozen=True)
class Answer:
    """The samples of one query.

    `points` has the `at_s`, `raw` value and `number` among `series` of each. `unlabelled` series
    name no node or no GPU, and were left out. With any `warnings`, samples may be missing.
    """

    series: pa.Table
    points: pa.Table
    unlabelled: int
    warnings: list[str]

    @property
    def hit_a_limit(self) -> bool:
        """Whether a store behind the server left its part out because the query was too large."""
        return any("exceed" in text and "limit" in text for text in self.warnings)


def parse_answer(body: bytes, settings: Prometheus) -> Answer:
    """Returns the samples in a range vector."""
    try:
        document = json.loads(body, object_hook=_compact)
        found = [(_labels(s["metric"], settings), s["values"]) for s in document["data"]["result"]]
        kept = [(labels, values) for labels, values in found if all(labels[:3])]
        points = np.concatenate([np.empty((0, 2)), *(values for _, values in kept)])
        lengths = np.array([len(values) for _, values in kept], dtype=np.int64)
        numbers = np.arange(len(kept), dtype=np.int32)
        series = {
            name: pa.array([labels[place] for labels, _ in kept], pa.string())
            for place, name in enumerate(_LABELS)
        }
        return Answer(
            pa.table({"number": numbers, **series}),
            pa.table(
                {"number": numbers.repeat(lengths), "at_s": points[:, 0], "raw": points[:, 1]}
            ),
            len(found) - len(kept),
            [str(warning) for warning in document.get("warnings") or ()]
            # This is how a VictoriaMetrics cluster says that a storage node did not answer.
            or (["the answer is partial"] if document.get("isPartial") else []),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{settings.url} did not answer as Prometheus does. Set prometheus.url to the "
            "server, not to an exporter or a login page."
        ) from None


def _compact(item: dict[str, Any]) -> dict[str, Any]:
    """Packs each series as soon as it is parsed, since Python's lists take ten times the room."""
    if isinstance(item.get("values"), list):
        item["values"] = np.array(item["values"], dtype=np.float64).reshape(-1, 2)
    return item


def _labels(given: dict[str, str], settings: Prometheus) -> tuple[str | None, ...]:
    names = settings.labels
    metric = next((ours for ours, name in settings.metrics if name == given["__name__"]), None)
    node = given.get(names.node) or given.get("hostname") or given.get("instance")
    others = (names.gpu, names.mig_instance, names.mig_profile, names.model, names.job, names.uuid)
    # Prometheus renames a label that clashes with those of the exporter's own pod.
    pod = [given.get(f"exported_{it}") or given.get(it) for it in (names.namespace, names.pod)]
    named = "/".join(filter(None, pod)) or None
    return (metric, node, *(given.get(name) or None for name in others), named)


def add_answer(intake: Intake, file: InputFile, answer: Answer, window_ms: tuple[int, int]) -> None:
    """Hands over what follows from the samples, and rejects those that cannot be true."""
    impossible = is_impossible("metric", "value")
    with provided(intake, answer.series) as series, provided(intake, answer.points) as points:
        labelled = series
        if answer.series["pod"].null_count < len(answer.series):
            # The label of a GPU that no pod holds may name the exporter.
            holders = f"SELECT job_id FROM {intake.known('jobs')} WHERE gpus IS DISTINCT FROM 0"
            job = f"coalesce(job, CASE WHEN pod IN ({holders}) THEN pod END)"
            labelled = f"(SELECT * REPLACE ({job} AS job) FROM {series})"
        scaled = f"""(
            SELECT *, CAST(NULL AS VARCHAR) AS cluster, CAST(round(at_s * 1000) AS BIGINT) AS at_ms,
                CAST(NULL AS INTEGER) AS origin,
                {unless_blank("raw")} * {lookup("metric", _SCALES, "1")} AS value
            FROM {points} JOIN {labelled} USING (number) WHERE at_s BETWEEN 0 AND 4e9)"""
        intake.reject(
            file,
            f"""SELECT {impossible_reason("metric", "format('{:g}', raw)")} AS _problem,
                node || ' GPU ' || gpu || ' at ' || {as_time("at_ms")} AS _text FROM {scaled}
            WHERE {impossible} AND at_ms >= {window_ms[0]} AND at_ms < {window_ms[1]}""",
        )
        samples = f"""(SELECT {", ".join(SAMPLE_TYPES)} FROM (
            SELECT * REPLACE (CASE WHEN NOT {impossible} THEN value END AS value) FROM {scaled}))"""
        add_samples(intake, file, samples, window_ms)
