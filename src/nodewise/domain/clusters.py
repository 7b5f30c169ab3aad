"""The `clusters` table."""

from nodewise.domain.tables import TEXT, Column, TableSchema

CLUSTERS = TableSchema(
    name="clusters",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("scheduler", TEXT, "What runs it. A cluster without a row is taken to run `slurm`"),
    ),
    key=("cluster",),
)
