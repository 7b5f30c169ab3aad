"""The `queue` table: the jobs that Slurm's controller last showed as pending."""

from nodewise.domain.job_corrections import CORRECTIONS
from nodewise.domain.tables import FLAG, INTEGER, TEXT, TEXTS, TIME, Column, TableSchema

QUEUE = TableSchema(
    name="queue",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("job_id", TEXT, "The id as Slurm shows it: `119_[4-9]`"),
        Column("job_id_raw", TEXT, "The id that Slurm gives each array task or part"),
        Column("range_tasks", INTEGER, "The tasks in an id such as `119_[4-9]`"),
        Column("user_name", TEXT, "Who submitted it"),
        Column("account", TEXT, "Its account"),
        Column("partition_name", TEXT, "Its partition, or several: `gpu,short`"),
        Column("qos", TEXT, "Its quality of service"),
        Column("constraints", TEXTS, "The node features asked for; `a|b` is one item"),
        Column("request", TEXT, "What else it asks for, as sbatch's options"),
        Column("in_reservation", FLAG, "Whether it asks for a reservation"),
        Column("reason", TEXT, "Slurm's code for why it waits; `Other` in place of free text"),
        Column("dependency", TEXT, "The jobs that it waits for: `afterok:118(unfulfilled)`"),
        Column("priority", INTEGER, "The higher starts first"),
        Column("submitted_at", TIME, "When it was submitted or requeued"),
        Column("eligible_at", TIME, "When its begin time, holds and dependencies allow a start"),
        Column("expected_start_at", TIME, "When Slurm expects it to start"),
        Column("planned_nodes", TEXT, "The nodes that Slurm plans for it: `gpu[01-02]`"),
        Column("maintenance_at", TIME, "When the maintenance begins that it would run into"),
        Column("observed_at", TIME, "When the queue was read. A later one replaces all of it"),
    ),
    key=("cluster", "job_id", "observed_at"),
    problem="""CASE WHEN NOT regexp_full_match(job_id, '[0-9][-0-9_+,:%.\\[\\]]*')
            AND NOT regexp_full_match(job_id, '[-.a-z0-9]+/[-.a-z0-9]+')
            THEN 'it has no job id'
        WHEN submitted_at IS NULL THEN 'its submit time is not in seconds since 1970' END""",
    corrections={"range_tasks": CORRECTIONS["range_tasks"]},
)
