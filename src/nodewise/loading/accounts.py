"""Keeps the accounts a tree, and lets a revised budget replace the old one."""

from nodewise.domain.accounts import lineage
from nodewise.domain.errors import InputError
from nodewise.domain.units import count
from nodewise.loading.staging import Staging
from nodewise.store.transaction import Transaction


def replace_revised_budgets(staging: Staging, change: Transaction) -> list[str]:
    """Deletes the stored budgets that a loaded one moves or withdraws, and returns a note."""
    if not (given := staging.incoming.get("budgets")):
        return []
    alike = f"""FROM (SELECT (cluster, account, measure) AS whose, starts_at AS since,
        ends_at AS until, renews AS every, amount AS revised FROM {given})
        WHERE whose = (cluster, account, measure)"""
    same = "(since, until, every) IS NOT DISTINCT FROM (starts_at, ends_at, renews)"
    # A withdrawal that names a stored budget's period leaves those that only overlap it.
    stored = change.engine.keep(f"""SELECT (cluster, account, measure) AS its,
        (starts_at, ends_at, renews) AS period FROM {change.rows("budgets")}
        WHERE coalesce(starts_at, ends_at) IS NOT NULL OR renews IS NOT NULL""")
    names_one = f"""revised IS NULL AND EXISTS (FROM {stored}
        WHERE its = whose AND period IS NOT DISTINCT FROM (since, until, every))"""

    def goes(by: str) -> str:
        return f"""EXISTS ({alike} AND {by} AND ({same} OR NOT ({names_one}))
                AND coalesce(since < ends_at, TRUE) AND coalesce(starts_at < until, TRUE))
            AND NOT EXISTS ({alike} AND {same} AND (revised IS NOT NULL OR amount IS NULL))"""

    deleted = change.delete("budgets", f"amount IS NOT NULL AND {goes('revised IS NULL')}")
    moved = change.delete("budgets", f"amount IS NOT NULL AND {goes('TRUE')}")
    change.delete("budgets", goes("TRUE"))
    notes = [f"Replaced {count(moved, 'budget')} for an overlapping period."] if moved else []
    if change.engine.value(f"SELECT count(*) FROM {given} WHERE amount IS NULL"):
        notes.append(f"Deleted {count(deleted, 'budget')}.")
    return notes


def refuse_circles(staging: Staging, change: Transaction) -> None:
    """Raises `InputError` if the load has put an account under itself."""
    if "accounts" not in staging.incoming:
        return
    trees: dict[str, dict[str, str | None]] = {}
    for row in staging.engine.rows(f"FROM {change.rows('accounts')} ORDER BY cluster, account"):
        trees.setdefault(row["cluster"], {})[row["account"]] = row["parent"]
    for parents in trees.values():
        for account in parents:
            line = list(lineage(parents, account))
            if parents.get(line[-1]) == account:
                raise InputError(
                    f"The accounts would form a circle ({' under '.join([*line, account])}), so "
                    "nothing was loaded. Correct a parent; `root` puts an account at the top."
                )
