"""Refuses a selection that names what no record has, where an answer would be all zeros."""

from collections.abc import Iterable
from difflib import get_close_matches

from nodewise.domain.errors import NotFoundError
from nodewise.domain.process import own_name
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.sql import literal
from nodewise.query.facts import holdings, rows_of_site
from nodewise.query.scope import GROUP_COLUMNS, Scope


def require_known(scope: Scope, fields: Iterable[str]) -> None:
    """Checks the selection's names in some fields against everyone's records.

    Raises:
        NotFoundError: A name is unknown. The message gives the nearest.
    """
    for field in fields:
        names = _names(scope, field)
        for name in getattr(scope.selection, field):
            # One's own name, as from `--me`, is no misspelling.
            if field == "user" and name == own_name():
                continue
            found = f"SELECT 1 AS found FROM {names} n WHERE name = {literal(name)} LIMIT 1"
            if holdings(scope.engine) and not rows_of_site(scope.engine, found):
                hint = _nearest(scope, field, name)
                raise NotFoundError(f"No record has the {field} {name!r}. {hint}")


def _names(scope: Scope, field: str) -> str:
    column, every = GROUP_COLUMNS[field], {"jobs": scope.engine.every_job}
    held = [
        f"SELECT {column} AS name FROM {every.get(table, table)}"
        for table, schema in SCHEMAS.items()
        if column in schema.types and not table.endswith("_usage")
    ]
    held += ["SELECT unnest(partitions) FROM nodes"] * (field == "partition")
    return f"({' UNION ALL '.join(held)})"


def _nearest(scope: Scope, field: str, name: str) -> str:
    query = f"SELECT DISTINCT name FROM {_names(scope, field)} n WHERE name IS NOT NULL ORDER BY 1"
    known = {it.casefold(): it for it in scope.engine.column(query)}
    if not known:
        return f"The loaded records name no {field}."
    near = [repr(known[it]) for it in get_close_matches(name.casefold(), known, n=3)]
    listed = f"`nodewise waste --by {field}` lists them."
    return f"Did you mean {' or '.join(near)}?" if near else listed
