"""The `limits` table: Slurm's settings that decide which jobs it accepts and starts."""

from nodewise.domain.tables import TEXT, Column, TableSchema

LIMITS = TableSchema(
    name="limits",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("partition_name", TEXT, "The partition that it is set on, if it is"),
        Column("qos", TEXT, "The QOS that it is set on. With neither, it is of slurm.conf"),
        Column("setting", TEXT, "Slurm's name for it: `MaxTime`, `MaxTRESPU`"),
        Column("value", TEXT, "As Slurm prints it; empty text if it is not set"),
    ),
    key=("cluster", "partition_name", "qos", "setting"),
    problem="CASE WHEN coalesce(setting, '') = '' THEN 'it names no setting' END",
)

# Whether a row's value is a list of names.
_HAS_NAMES = "value NOT IN ('', 'ALL', 'N/A')"
LISTS_ACCOUNTS = f"setting IN ('AllowAccounts', 'DenyAccounts') AND {_HAS_NAMES}"
LISTS_QOS = f"setting IN ('AllowQos', 'DenyQos', 'QoS') AND {_HAS_NAMES}"
