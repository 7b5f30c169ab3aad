"""The `accounts` and `budgets` tables, and the tree that accounts form."""

from collections.abc import Iterator, Mapping

from nodewise.domain.tables import NUMBER, TEXT, TIME, Column, TableSchema

# The top of Slurm's tree.
ROOT = "root"
_NO_ACCOUNT = "WHEN coalesce(account, '') = '' THEN 'it names no account'"

ACCOUNTS = TableSchema(
    name="accounts",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("account", TEXT, "The account's name"),
        Column("parent", TEXT, "The account that it is under"),
        Column("grp_tres_mins", TEXT, "Its GrpTRESMins as Slurm prints it; empty text if not set"),
    ),
    key=("cluster", "account"),
    problem=f"CASE {_NO_ACCOUNT} END",
)

BUDGETS = TableSchema(
    name="budgets",
    values=(
        Column("cluster", TEXT, "The cluster's name"),
        Column("account", TEXT, "Whose it is. It covers the accounts under that one too"),
        Column("measure", TEXT, "What it limits: `cost`, `gpu_hours` or `core_hours`"),
        Column("amount", NUMBER, "How much of that; null where a file said `delete`"),
        Column("currency", TEXT, "The ISO code of the currency that the file stated, if it did"),
        Column("starts_at", TIME, "The start of its period, if it has one"),
        Column("ends_at", TIME, "The end of its period, itself excluded"),
        Column("renews", TEXT, "`month`, `quarter` or `year`, if the amount is for each of those"),
    ),
    key=("cluster", "account", "measure", "starts_at", "ends_at", "renews"),
    problem=f"""CASE {_NO_ACCOUNT} WHEN amount < 0 THEN 'it is under zero'
        WHEN ends_at <= starts_at THEN 'it ends before it starts' END""",
)


def lineage(parents: Mapping[str, str | None], account: str | None) -> Iterator[str]:
    """Yields an account, then each one above it. A circle ends before it would repeat."""
    seen = set()
    while account is not None and account not in seen:
        yield account
        seen.add(account)
        account = parents.get(account)
