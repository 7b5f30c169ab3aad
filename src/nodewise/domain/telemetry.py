"""The tables that hold GPU telemetry over time, in short intervals instead of raw samples."""

from nodewise.domain.tables import INTEGER, NUMBER, TEXT, TIME, Column, TableSchema

_INTERVAL = (
    Column("started_at", TIME, "The start of the interval"),
    Column("interval_s", NUMBER, "Its length"),
    Column("covered_s", NUMBER, "The seconds of it that samples cover"),
    Column("gpu_util", NUMBER, "Mean GPU use over those seconds, 0 to 1"),
    Column("gpu_util_peak", NUMBER, "The highest sample, 0 to 1"),
    Column("gpu_mem_peak_bytes", INTEGER, "Peak VRAM used, in total"),
    Column("gpu_mem_mean_bytes", INTEGER, "Mean VRAM used, in total"),
    Column("gpu_energy_j", NUMBER, "Energy that the GPUs drew"),
)
# An interval is read again while it fills, so the fuller record is the later one.
_FULLER = "CAST(round(coalesce(covered_s, 0)) AS BIGINT)"

NODE_USAGE = TableSchema(
    name="node_usage",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("node", TEXT, "The node's name"),
        *_INTERVAL,
        Column("gpus", NUMBER, "The GPUs that reported"),
        Column("gpu_temp_peak_c", NUMBER, "The hottest sample"),
        Column("remapped_rows", INTEGER, "Memory rows remapped for uncorrectable errors, to date"),
        Column("remap_failures", INTEGER, "GPUs on which a remapping has failed"),
    ),
    key=("cluster", "node", "started_at"),
    progress=_FULLER,
    time="started_at",
)

JOB_USAGE = TableSchema(
    name="job_usage",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("job_id", TEXT, "The attempt's `job_id`"),
        Column("submitted_at", TIME, "The attempt's `submitted_at`"),
        *_INTERVAL,
    ),
    key=("cluster", "job_id", "submitted_at", "started_at"),
    progress=_FULLER,
    time="started_at",
)
