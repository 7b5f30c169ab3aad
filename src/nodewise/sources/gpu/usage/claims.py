"""Decides whose each sample is: by its job label, the job's GPU indices, or a whole node."""

import pyarrow as pa

from nodewise.domain import states
from nodewise.domain.errors import SettingsError
from nodewise.domain.hosts import expand
from nodewise.domain.sql import is_in
from nodewise.domain.units import count
from nodewise.sources.gpu.usage.batch import Batch, as_time
from nodewise.sources.gpu.usage.values import IDLE_BELOW

_HOUR_MS = 3_600_000
_NEVER_MS = 2**50
_JOB_METRICS = ("util", "mem_used", "mem_free", "mem_reserved", "mem_total", "power")
_SAMPLES = f"""(SELECT *, at_ms // {_HOUR_MS} AS hour FROM _gpu_spans
    JOIN _gpu_devices USING (device) WHERE {is_in("metric", _JOB_METRICS)})"""
# A few busy samples outside any job are prologs and epilogs.
_STRAY_SAMPLES = 10


def claim_samples(batch: Batch) -> str:
    """Makes `_gpu_attempts`, and returns a query for its jobs' spans, as `summarise` takes them."""
    _make_attempts(batch)
    _make_holdings(batch)
    columns = "attempt, device, metric, at_ms, until_ms, run, value, origin"
    # The label shows that an unfinished job was still running after Slurm last saw it.
    batch.make(
        "_gpu_claims",
        f"""SELECT {columns}, FALSE AS whole, open_until_ms AS end_ms
        FROM (SELECT *, unnest(jobs) AS label FROM {_SAMPLES})
        JOIN (SELECT *, unnest(list_distinct([job_id, job_id_raw])) AS label FROM _gpu_attempts)
            USING (label)
        WHERE at_ms >= origin_ms AND at_ms < open_until_ms
        UNION ALL SELECT {columns}, whole, end_ms
        FROM {_SAMPLES} JOIN _gpu_holdings USING (device, hour)
        WHERE jobs IS NULL AND at_ms >= origin_ms AND at_ms < end_ms""",
    )
    _note_strays(batch)
    # `held` is how much of the GPU a job holds. Jobs on one GPU divide its use and its power, so
    # that totals are right, and nothing tells whose its memory is.
    return """
        WITH claims AS NOT MATERIALIZED (
            SELECT _gpu_claims.*, origin_ms, gpu, index, slice, part,
                CASE WHEN slice = '' AND gpus > 0 AND gpus < 1 THEN gpus ELSE 1 END AS held
            FROM _gpu_claims JOIN _gpu_attempts USING (attempt)
            JOIN (SELECT * REPLACE (node || '/' || gpu AS gpu, node || '/' || index AS index)
                FROM _gpu_devices) USING (device)
        ), shared AS (
            SELECT device, metric, at_ms, sum(held) AS all_held FROM claims
            GROUP BY ALL HAVING count(*) > 1)
        SELECT attempt AS owner, origin_ms, gpu, index, slice, 1.0 AS weight, metric, run, origin,
            at_ms AS from_ms, least(until_ms, end_ms) AS to_ms,
            value * CASE metric WHEN 'util' THEN 1 / greatest(all_held, 1)
                WHEN 'power' THEN part * coalesce(held / all_held, 1) ELSE 1 END AS value
        FROM claims LEFT JOIN shared USING (device, metric, at_ms)
        WHERE (all_held IS NULL OR (NOT whole AND metric IN ('util', 'power')))
            AND (held = 1 OR metric IN ('util', 'power', 'mem_used'))"""


def _make_attempts(batch: Batch) -> None:
    """An attempt may be known twice, as stored and as just read, so its records are combined."""
    first, last = as_time(str(batch.first_ms - _HOUR_MS)), as_time(str(batch.last_ms))
    latest = "(ended_at IS NOT NULL, observed_at)"
    batch.make(
        "_gpu_attempts",
        f"""SELECT row_number() OVER () AS attempt, *, epoch_ms(started_at) AS origin_ms,
            epoch_ms(coalesce(ended_at, observed_at)) AS end_ms,
            CASE WHEN ended_at IS NULL AND active THEN coalesce(epoch_ms(lead(started_at) OVER (
                PARTITION BY job_id ORDER BY started_at)), {_NEVER_MS})
                ELSE end_ms END AS open_until_ms
        FROM (
            SELECT job_id, started_at, max(job_id_raw) AS job_id_raw, max(family_id) AS family_id,
                max(submitted_at) AS submitted_at, max(ended_at) AS ended_at,
                max(observed_at) AS observed_at, bool_or({is_in("state", states.ACTIVE)}) AS active,
                arg_max(nodes, {latest}) AS nodes, arg_max(gpus, {latest}) AS gpus,
                max(gpu_indices) AS gpu_indices
            FROM {batch.known("jobs")}
            WHERE started_at < {last} AND coalesce(ended_at > {first}, TRUE)
                AND NOT {is_in("state", states.WAITING)}
            GROUP BY job_id, started_at)""",
    )


def _make_holdings(batch: Batch) -> None:
    """Lists the GPUs that each attempt is known to hold, an hour to a row for a quick join."""
    orders = _gpu_orders(batch)
    columns = [pa.array(orders, "string"), pa.array(orders.values(), pa.list_(pa.int64()))]
    batch.intake.db.register("_gpu_orders", pa.table(columns, ["node", "indices"]))
    # Slurm's indices count MIG slices too, so they say nothing on a node that has any.
    batch.make(
        "_gpu_holdings",
        f"""WITH sizes AS (
            SELECT node, bool_or(slice <> '') AS sliced, coalesce(max(listed.gpus),
                greatest(count(DISTINCT CASE WHEN has_job_index THEN gpu ELSE index END),
                    max(TRY_CAST(index AS SMALLINT)) + 1)) AS node_gpus
            FROM _gpu_devices LEFT JOIN _gpu_inventory listed USING (node) GROUP BY node
        ), indexed AS (
            SELECT attempt, node, CAST(coalesce(indices[held + 1], held) AS VARCHAR) AS index
            FROM (SELECT attempt, split_part(entry, ':', 1) AS node,
                    TRY_CAST(unnest(string_split(split_part(entry, ':', 2), ',')) AS USMALLINT)
                        ::INTEGER AS held
                FROM (SELECT attempt, unnest(string_split(gpu_indices, ';')) AS entry
                    FROM _gpu_attempts))
            JOIN sizes USING (node) LEFT JOIN _gpu_orders USING (node) WHERE NOT sliced
        ), whole AS (
            SELECT attempt, node
            FROM (SELECT attempt, unnest(nodes) AS node, gpus, len(nodes) AS n FROM _gpu_attempts)
            JOIN sizes USING (node) ANTI JOIN indexed USING (attempt, node)
            WHERE gpus > 0 AND node_gpus > 0
            QUALIFY gpus >= n * avg(node_gpus) OVER (PARTITION BY attempt) - 1e-9)
        SELECT attempt, device, whole, origin_ms, end_ms, unnest(generate_series(
            greatest(origin_ms, {batch.first_ms - _HOUR_MS}) // {_HOUR_MS},
            least(end_ms, {batch.last_ms}) // {_HOUR_MS})) AS hour
        FROM (SELECT attempt, device, FALSE AS whole
            FROM indexed JOIN _gpu_devices USING (node, index) WHERE NOT has_job_index
            UNION SELECT attempt, device, TRUE FROM whole JOIN _gpu_devices USING (node))
        JOIN _gpu_attempts USING (attempt)""",
    )


def _gpu_orders(batch: Batch) -> dict[str, list[int]]:
    orders: dict[str, list[int]] = {}
    settings, cluster = batch.intake.settings, batch.intake.options.cluster or ""
    for nodes, order in settings.clusters.get(cluster, settings.slurm).gpu_order.items():
        try:
            orders |= dict.fromkeys(expand(nodes), order)
        except ValueError as error:
            raise SettingsError(
                f"slurm.gpu_order has the key {nodes!r}: {error}. Write nodes as gpu[01-04]."
            ) from None
    return orders


def _note_strays(batch: Batch) -> None:
    """Says why GPU use could not be credited to a job."""
    batch.make(
        "_gpu_strays",
        f"""SELECT node, gpu, at_ms, hour, jobs, value FROM {_SAMPLES}
        ANTI JOIN _gpu_claims USING (device, metric, at_ms)
        WHERE metric = 'util' AND at_ms >= {batch.first_ms}""",
    )
    labels = batch.rows("""
        FROM (SELECT DISTINCT unnest(jobs) AS label FROM _gpu_strays)
        ANTI JOIN (SELECT unnest([job_id, job_id_raw]) AS label FROM _gpu_attempts) USING (label)
        ORDER BY label""")
    if labels:
        batch.note(
            f"Samples name {count(len(labels), 'job')} that nodewise does not know at that time, "
            f"such as {labels[0][0]}. Load the jobs and check the time zone, then read the samples "
            "again."
        )
    elif not batch.rows("SELECT 1 FROM _gpu_attempts LIMIT 1"):
        batch.note(
            "No known job ran at the time of these samples, so only nodes have figures. Load the "
            "jobs and check the time zone, then read the samples again."
        )
    ((unplaced,),) = batch.rows(f"""SELECT count(*) FROM _gpu_attempts
        WHERE gpus > 0 AND end_ms > {batch.first_ms} AND gpu_indices IS NULL
            AND attempt NOT IN (SELECT attempt FROM _gpu_claims WHERE NOT whole
                UNION ALL SELECT attempt FROM _gpu_holdings)
            AND attempt IN (SELECT attempt FROM {_on_nodes(batch)} SEMI JOIN _gpu_strays s
                ON s.node = placed.node AND s.hour = placed.hour
                    AND at_ms >= origin_ms AND at_ms < end_ms)""")
    if unplaced:
        batch.note(
            f"Nothing says which of a node's GPUs {count(unplaced, 'job')} held, so their use is "
            "unmeasured. A job id on the samples (the exporter's job mapping) would, and so would "
            "running `nodewise sync` while the jobs run."
        )
    misordered = batch.rows(f"""
        SELECT node FROM (
            SELECT node, gpu, at_ms FROM _gpu_strays JOIN {_on_nodes(batch)} USING (node, hour)
            WHERE jobs IS NULL AND value >= {IDLE_BELOW} AND at_ms >= origin_ms AND at_ms < end_ms
            GROUP BY ALL HAVING bool_and(gpu_indices IS NOT NULL))
        WHERE node NOT IN (SELECT node FROM _gpu_devices WHERE slice <> '')
        GROUP BY node HAVING count(*) >= {_STRAY_SAMPLES} ORDER BY node""")
    if misordered:
        batch.note(
            f"On {count(len(misordered), 'node')}, such as {misordered[0][0]}, GPUs were busy that "
            "no job held. If Slurm numbers them otherwise than nvidia-smi does, jobs are credited "
            "with the wrong GPUs: set slurm.gpu_order."
        )


def _on_nodes(batch: Batch) -> str:
    """Returns a relation with each GPU job's nodes, an hour to a row."""
    return f"""(SELECT *, unnest(generate_series(
            greatest(origin_ms, {batch.first_ms}) // {_HOUR_MS},
            least(end_ms, {batch.last_ms}) // {_HOUR_MS})) AS hour
        FROM (SELECT attempt, origin_ms, end_ms, gpu_indices, unnest(nodes) AS node
            FROM _gpu_attempts WHERE gpus > 0)) placed"""
