"""A table with a row for each node."""

from collections.abc import Sequence
from dataclasses import replace

from nodewise.domain.nodes import NODES
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.tables import jobs
from nodewise.sources.tables.layout import name_key
from nodewise.sources.tables.sinfo import read_sinfo, sinfo_layout
from nodewise.sources.tables.typed import TypedTable, read_gres, typed_table
from nodewise.sources.tables.unstated_units import assume_memory_units
from nodewise.sources.tables.vocabulary import Vocabulary

NODE_SYNONYMS = "node_name hostname host hostnames node_list node_id server"
VOCABULARY = Vocabulary(
    # In a table, `gres` stands for the GPUs.
    replace(NODES, values=tuple(column for column in NODES.values if column.name != "gres")),
    {
        "cluster": "cluster_name",
        "node": f"{NODE_SYNONYMS} name",
        "gpu_model": "gpu_type gpu_name",
        "gpus": "ngpus num_gpus gpu_num gpu_count gpus_per_node gres",
        "gpu_mem_bytes": "gpu_memory vram mem_per_gpu",
        "cpus": "ncpus num_cpus cpu_count cpu_tot cores num_cores",
        "mem_bytes": "memory real_memory:slurm ram",
        "partitions": "partition partition_name queue queues",
        "features": "avail_features available_features",
        "state": "status",
    },
)

_HARDWARE = {"gpus", "gpu_model", "gpu_mem_bytes", "cpus", "mem_bytes", "partitions"}
_OF_JOBS = {"job_id", "job_id_raw", "submitted_at", "started_at", "ended_at", "elapsed_s"}
_OF_SERIES = ("time", "timestamp", "datetime", "date", "ts", "sampledat")


def is_series(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether these are the columns of GPU samples."""
    keys = [name_key(options.mapping.get(name, name)) for name in names]
    return any("util" in key or key.startswith("dcgm") for key in keys)


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if sinfo_layout(file, options):
        return True
    if (layout := VOCABULARY.layout(file, options)) is None:
        return False
    found = VOCABULARY.found_in(layout.names, options)
    names = [name for name in layout.names if name.lower() != "id"]
    keys = {name_key(options.mapping.get(name, name)) for name in names}
    return (
        "node" in found
        and bool(
            found & _HARDWARE or (keys - {"cluster", ""} == {"node"} and layout.lines_above == 1)
        )
        and not jobs.VOCABULARY.found_in(names, options) & {*_OF_JOBS, "user_name"} - _owner(keys)
        and not keys & set(_OF_SERIES)
        and not is_series(names, options)
    )


def _owner(keys: set[str]) -> set[str]:
    """A node may have an owner, but a table with users and only a `name` is of something else."""
    return set() if "name" in keys else {"user_name"}


def _read(file: InputFile, intake: Intake) -> None:
    if layout := sinfo_layout(file, intake.options):
        read_sinfo(file, intake, layout)
        return
    with typed_table(file, intake, VOCABULARY, "node") as typed:
        read_gres(typed, "gpus", "gpu_model")
        assume_memory_units(typed)
        typed.values["node"] = typed.hosts("node")
        typed.read_rest()
        if "partitions" in typed.values:
            _join_partitions(typed)
        else:
            intake.add("nodes", file, per_node(typed.query()))


def _join_partitions(typed: TypedTable) -> None:
    """Adds the rows, where a node has one for each partition, as sinfo lists it."""
    every = "list_sort(list_distinct(flatten(list(partitions) OVER node_rows)))"
    cluster = "cluster, " if "cluster" in typed.values else ""
    typed.intake.add(
        "nodes",
        typed.file,
        f"""SELECT * REPLACE (list_transform(
            CASE WHEN count(partitions) OVER node_rows > 1 THEN {every} ELSE partitions END,
            lambda name: rtrim(name, '*')) AS partitions)
        FROM ({per_node(typed.query())})
        WINDOW node_rows AS (PARTITION BY {cluster}node, _problem)""",
    )


def per_node(query: str) -> str:
    """Returns a query with a row for each node in the list `node`. A bad row stays one row."""
    listed = "CASE WHEN _problem IS NULL AND node NOT NULL THEN node ELSE [NULL] END"
    return f"SELECT * REPLACE (unnest({listed}) AS node) FROM ({query})"


SOURCE = Source("nodes", _detect, each_file(_read))
