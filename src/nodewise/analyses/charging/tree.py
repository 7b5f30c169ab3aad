"""Which account is under which, and whose totals a viewer may see."""

from collections import defaultdict
from functools import cached_property

from nodewise.domain.accounts import lineage
from nodewise.domain.selection import Selection
from nodewise.marts.ledger import JOB_HOURS
from nodewise.query.scope import Scope


class Tree:
    """The accounts of the selected clusters. Each cluster has a tree of its own."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.rows = scope.engine.rows(f"""SELECT cluster, account, parent, grp_tres_mins
            FROM accounts WHERE {scope.in_cluster} ORDER BY cluster, account""")
        self._parents: dict[str, dict[str, str | None]] = defaultdict(dict)
        for row in self.rows:
            self._parents[row["cluster"]][row["account"]] = row["parent"]

    def lineage(self, cluster: str, account: str | None) -> list[str]:
        """Returns an account, then each one above it."""
        return list(lineage(self._parents[cluster], account))

    def is_open(self, account: str | None) -> bool:
        """Returns whether the viewer sees all of an account's jobs, as its lead does."""
        return not self._scope.visible_jobs or account in self._led

    @cached_property
    def known(self) -> set[str]:
        """The accounts that a job or Slurm names, or that another is under."""
        used = JOB_HOURS.summarise(self._scope.select(Selection()), (), "account")
        listed = [row for row in self.rows if row["grp_tres_mins"] is not None]
        names = [*(row["account"] for row in (*used, *listed)), *(r["parent"] for r in self.rows)]
        return set(filter(None, names))

    @cached_property
    def _led(self) -> set[str]:
        return set(
            self._scope.engine.column(f"""
                SELECT account FROM (SELECT account, CAST(NULL AS VARCHAR) AS user_name FROM (
                    SELECT account FROM accounts UNION SELECT account FROM budgets) a) a
                WHERE {self._scope.visible_jobs}""")
        )
