"""Decides which node and which GPU each sample is of, and the time that it stands for.

A GPU is its UUID where samples give one. An index is only as good as the view of whoever logged
it: inside a job, each job's first GPU is 0.
"""

import re

import pyarrow as pa

from nodewise.domain.gpus import identify
from nodewise.domain.nodes import IS_LISTED, short_name
from nodewise.sources.gpu.usage.batch import Batch, as_time

# The spacing of samples where there are too few to tell.
_ASSUMED_STEP_MS = 60_000
_LONGEST_STEP_MS = 3_600_000
# A wait of up to this many usual steps is jitter. A longer one is a gap.
_JITTER = 1.5
_SERIES_TYPES = {
    **dict.fromkeys(("host", "given_index", "given_uuid", "slice", "model", "node"), pa.string()),
    "share": pa.float64(),
    **dict.fromkeys(("first_ms", "last_ms"), pa.int64()),
}


def prepare_spans(batch: Batch, samples: str, window_ms: tuple[int, int] | None) -> bool:
    """Makes `_gpu_spans` and its devices, sets the batch's time, and says if there is any."""
    ((first, last),) = batch.rows(f"SELECT min(at_ms), max(at_ms) FROM {samples}")
    _make_devices(batch, samples, first, last)
    _make_spans(batch, samples)
    ((end,),) = batch.rows("SELECT max(until_ms) FROM _gpu_spans")
    batch.first_ms, batch.last_ms = window_ms or (first, end or first)
    return end is not None and end > batch.first_ms


def _make_devices(batch: Batch, samples: str, first: int, last: int) -> None:
    """Makes `_gpu_inventory`, `_gpu_hosts`, and `_gpu_devices` with a row for each GPU or slice."""
    batch.make(
        "_gpu_inventory",
        f"""SELECT node, max(gpus) AS gpus, bool_or({IS_LISTED}) AS is_listed
        FROM {batch.known("nodes")} GROUP BY node""",
    )
    found = batch.rows(f"""
        SELECT coalesce(node, ''), gpu, coalesce(uuid, ''), coalesce(mig_instance, ''),
            max(model), max(mig_profile), min(at_ms), max(at_ms)
        FROM {samples} GROUP BY ALL""")
    nodes = _nodes_of(batch, {row[0] for row in found}, first, last)
    series = []
    for host, index, uuid, piece, model, profile, *span in found:
        share = (identify(f"{model or ''} {profile}").fraction if piece and profile else 1) or 1
        row = (host, index, uuid, piece, model, nodes[host], share, *span)
        series.append(dict(zip(_SERIES_TYPES, row, strict=True)))
    batch.intake.db.register("_gpu_series", pa.Table.from_pylist(series, pa.schema(_SERIES_TYPES)))
    _identify_gpus(batch)
    # A MIG slice's `part` is how much of its GPU it stands for. The parts of a GPU add up to 1.
    # Two GPUs that had one index at one time were numbered by their jobs, not by their node.
    batch.make(
        "_gpu_devices",
        """WITH devices AS (
            SELECT device, node, gpu, index, slice, max(model) AS model, min(share) AS share,
                min(first_ms) AS first_ms, max(last_ms) AS last_ms
            FROM _gpu_hosts GROUP BY ALL)
        SELECT * EXCLUDE (first_ms, last_ms),
            share / sum(share) OVER (PARTITION BY node, gpu, slice = '') AS part,
            EXISTS (FROM devices other WHERE other.node = own.node AND other.index = own.index
                AND other.gpu <> own.gpu AND other.first_ms <= own.last_ms
                AND own.first_ms <= other.last_ms) AS has_job_index
        FROM devices own""",
    )


def _nodes_of(batch: Batch, hosts: set[str], first: int, last: int) -> dict[str, str]:
    """Returns the name that the inventory or the jobs have for each host, else its short one."""
    named = batch.rows(f"""SELECT node FROM _gpu_inventory WHERE is_listed UNION
        SELECT DISTINCT unnest(nodes) FROM {batch.known("jobs")}
        WHERE started_at <= {as_time(str(last))}
            AND coalesce(ended_at >= {as_time(str(first))}, TRUE)""")
    exact = {name for (name,) in named if name}
    alike: dict[str, str | None] = {}
    for name in exact:
        key = short_name(name).lower()
        alike[key] = None if key in alike else name
    bare = {host: re.sub(r"^([^:]+|\[.*\]):\d+$", r"\1", host.strip()) for host in hosts}
    return {
        host: name if name in exact else alike.get(short_name(name).lower()) or short_name(name)
        for host, name in bare.items()
    } | {host: host for host in hosts & exact}


def _identify_gpus(batch: Batch) -> None:
    """Gives each series its `gpu`, that GPU's `index`, and the number of its `device`.

    A bus id or a serial number stands in for the UUID unless the node has UUIDs too. A job's
    index for a GPU is never above the node's, so the highest counts. Samples without an id are
    of the GPU that has their index, if only one has.
    """
    batch.make(
        "_gpu_hosts",
        """WITH identified AS (
            SELECT *, CASE WHEN given_uuid = '' OR given_uuid ILIKE 'MIG-%' THEN NULL
                WHEN given_uuid ILIKE 'GPU-%' OR NOT bool_or(given_uuid ILIKE 'GPU-%')
                    OVER (PARTITION BY node)
                THEN CASE WHEN node = '' THEN split_part(given_index, '/', 1) || '/' ELSE '' END
                    || lower(given_uuid) END AS id
            FROM _gpu_series
        ), indexed AS (
            SELECT *, CASE WHEN id IS NULL THEN given_index ELSE
                arg_max(given_index, (coalesce(TRY_CAST(given_index AS INTEGER), -1), given_index))
                    OVER (PARTITION BY node, id) END AS index
            FROM identified
        ), named AS (
            SELECT *, coalesce(id, CASE WHEN min(id) OVER same = max(id) OVER same
                THEN min(id) OVER same END, index) AS gpu
            FROM indexed WINDOW same AS (PARTITION BY node, index))
        SELECT *, dense_rank() OVER (ORDER BY node, gpu, slice)::INTEGER AS device FROM named""",
    )


def _make_spans(batch: Batch, samples: str) -> None:
    # GPU_UTIL means nothing on a GPU in MIG mode, where it reads 0 or is absent.
    merged = f"""
        WITH given AS NOT MATERIALIZED (
            SELECT d.device, d.node, d.gpu, d.slice, s.job, s.metric, s.at_ms, s.value, s.origin
            FROM {samples} s JOIN _gpu_hosts d ON d.host = coalesce(s.node, '')
                AND d.given_index = s.gpu AND d.given_uuid = coalesce(s.uuid, '')
                AND d.slice = coalesce(s.mig_instance, '')
        ), sliced AS (
            SELECT node, gpu, min(at_ms) AS mig_from, max(at_ms) AS mig_to
            FROM given WHERE slice <> '' GROUP BY ALL)
        SELECT device, CASE metric WHEN 'engine_active' THEN 'util' ELSE metric END AS metric,
            at_ms, string_agg(job, chr(31)) AS jobs, max(origin) AS origin,
            coalesce(nullif(max(CASE WHEN metric <> 'engine_active' THEN value END), 0),
                max(CASE WHEN value > 1 THEN 1 ELSE value END)) AS value
        FROM given LEFT JOIN sliced USING (node, gpu)
        WHERE NOT (coalesce(at_ms BETWEEN mig_from AND mig_to, FALSE) AND (metric = 'util'
            OR (slice = '' AND (metric = 'engine_active' OR starts_with(metric, 'mem')))))
        GROUP BY 1, 2, 3"""
    series = "PARTITION BY device, metric ORDER BY at_ms"
    batch.make(
        "_gpu_spans",
        f"""SELECT *, lead(at_ms) OVER ({series}) - at_ms AS wait_ms FROM ({merged})""",
    )
    # Two servers that scrape one exporter give short and long waits in turn: hence the quartile.
    usual = """CASE WHEN count(wait_ms) >= 8 THEN quantile_disc(wait_ms, 0.75)
        ELSE quantile_disc(wait_ms, 0.5) END"""
    # A `run` is a stretch of samples without a gap.
    batch.make(
        "_gpu_spans",
        f"""WITH steps AS (
            SELECT device, metric, least({_LONGEST_STEP_MS},
                coalesce(step, quantile_disc(step, 0.5) OVER (), {_ASSUMED_STEP_MS})) AS step
            FROM (SELECT device, metric, {usual} AS step FROM _gpu_spans GROUP BY ALL)
        ), held AS (
            SELECT *, coalesce(wait_ms <= {_JITTER} * step, FALSE) AS unbroken
            FROM _gpu_spans JOIN steps USING (device, metric))
        SELECT device, metric, at_ms, list_distinct(string_split(jobs, chr(31))) AS jobs, value,
            origin, at_ms + CASE WHEN unbroken THEN wait_ms ELSE step END AS until_ms,
            coalesce(sum(CAST(NOT unbroken OR value IS NULL AS INTEGER)) OVER (
                {series} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)::INTEGER AS run
        FROM held QUALIFY value IS NOT NULL""",
    )
