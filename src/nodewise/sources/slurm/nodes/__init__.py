"""The node inventory, from `scontrol show node`, `sinfo --json` or slurmrestd."""

import pyarrow as pa

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.raw import arrow_rows, provided, require_text
from nodewise.sources.slurm.nodes.raw_node import COLUMNS, inventory_rows
from nodewise.sources.slurm.nodes.rest import is_node_json, json_reports
from nodewise.sources.slurm.nodes.scontrol import is_scontrol, scontrol_reports
from nodewise.sources.times import time_reader


def _detect(file: InputFile, options: ReadOptions) -> bool:
    return file.is_text and (is_scontrol(file) or is_node_json(file))


def _read(file: InputFile, intake: Intake) -> None:
    require_text(file, "a list of Slurm's nodes")
    is_json = not is_scontrol(file) and any(
        line.lstrip().startswith("{") for line in file.head_lines[:20]
    )
    rows = inventory_rows(json_reports(file) if is_json else scontrol_reports(file))
    if not rows and not is_json:
        raise InputError(
            f"{file.name} describes no node: save the output of `scontrol show node` instead."
        )
    table = arrow_rows(
        rows, {**COLUMNS, "times": pa.list_(pa.string()), "reason_time": pa.string()}
    )
    with provided(intake, table) as nodes:
        stamps = f"(SELECT cluster, node, reason_time, unnest(times) AS stamp FROM {nodes})"
        moment = time_reader(intake, file, stamps, ["stamp"]).parse("stamp", earlier=True)
        # The output does not say when it was taken, so its latest time stands for that.
        intake.add(
            "nodes",
            file,
            f"""WITH seen AS (
                SELECT node, min(moment) AS first_seen_at, max(moment) AS latest,
                    max(moment) FILTER (stamp = reason_time) AS reason_at
                FROM (SELECT *, {moment} AS moment FROM {stamps})
                WHERE moment BETWEEN '1990-01-01 00:00:00+00' AND '2100-01-01 00:00:00+00'
                GROUP BY node)
            SELECT * EXCLUDE (times, reason_time, latest),
                (SELECT max(latest) FROM seen) AS observed_at
            FROM {nodes} LEFT JOIN seen USING (node)""",
        )


SOURCE = Source("slurm-nodes", _detect, each_file(_read))
