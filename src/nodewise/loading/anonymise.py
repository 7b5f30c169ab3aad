"""Replaces users, accounts and job names by stable keyed pseudonyms before they are stored."""

import hashlib
import math
import re
import secrets
from collections.abc import Iterable

import pyarrow as pa

from nodewise.domain.errors import InputError, WorkspaceError
from nodewise.domain.limits import LISTS_ACCOUNTS, LISTS_QOS
from nodewise.domain.schemas import SCHEMAS
from nodewise.domain.sql import literal
from nodewise.domain.tables import TEXTS
from nodewise.loading.staging import Staging
from nodewise.query.engine import Engine
from nodewise.store.folder import KEY_FILE
from nodewise.store.manifest import read_manifest
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction

# The mark of an anonymised workspace. It holds the key's fingerprint.
ANONYMISED_MARK = "anonymised"

_PSEUDONYM = r"(user|account)-[0-9a-f]{12}|job-[a-p]{12}-[0-9]+"
_PEOPLE = {"user_name": "user", "account": "account"}
# The columns that hold names, each with the kind of its pseudonyms.
_NAMES = {
    "jobs": {**_PEOPLE, "job_name": "job"},
    "queue": _PEOPLE,
    "accounts": {"account": "account", "parent": "account"},
    "budgets": {"account": "account"},
}
# What a site may name after the group that it is for.
_LABELS = {
    "jobs": ("partition_name", "qos", "constraints"),
    "nodes": ("partitions", "features"),
    "limits": ("partition_name", "qos"),
    "queue": ("partition_name", "qos", "constraints"),
}
_REASONS = {"nodes": ("reason",), "node_events": ("reason",)}
_PART = re.compile(r"[^\W_]+")
# An account may have such a name too, but it tells nothing of anyone.
_EVERYONES = frozenset(("gpu", "cpu", "normal", "default", "general", "debug", "test", "root"))

_MASK = "*"
_KEPT = frozenset("""
    0x a after again all and at bad be been before being boot booted booting broken burn bus by
    cable card cgroup check checks code cold configured cooling core cores count cpu cpus crash
    critical cuda dbe dcgm dead degraded device diag diagnostics died dimm disk down drain drained
    draining driver duplicate ecc energy epilog eth ethernet fabric fallen fan fatal fault faulty
    file filesystem firmware for from full future gpfs gpu gpus gres gsp hang hardware has health
    healthcheck held high hot hung hw ib in infiniband invalid is issue job jobid jobs kernel kill
    launch link load lost low lower lustre mem memory mig mismatch missing mount mounted network nfs
    nhc nic no node nodes nodewise none nonfatal not nvidia nvlink nvme nvrm nvswitch of off offline
    on oom operator or os out overheating page panic pci pcie pending power problem prolog psu ram
    real realmemory remap remapping repair replace replaced replacement reported request requested
    reset responding resume rma row rows scratch service set slow slurm slurmd smi socket sockets
    space ssd start state step storage stuck swap switch system task temp temperature test testing
    than the thermal thread throttling ticket timed tmp to uncorrectable unkillable up vendor was
    with xid
""".split())  # fmt: skip  # noqa: SIM905
_ENDINGS = ("", "e", "d", "s", "ed", "es", "ing", "ly", "ure", "ures", "enance", "ation")


def anonymise_staged(store: Store, staging: Staging, change: Transaction) -> None:
    """Gives the staged rows pseudonyms, and marks the workspace as anonymised in `change`."""
    fingerprint = change.marks.get(ANONYMISED_MARK)
    if fingerprint is None:
        if _holds_names(store, change):
            raise InputError(
                f"The workspace {store.root} already holds real names, which --anonymise would "
                "leave there: load into a new workspace with --workspace."
            )
        # The files of a load that was taken back have its names.
        change.reader_grace_s = -math.inf
    key = _key(store, fingerprint)
    staging.progress("Replacing names")
    for table, kinds in _NAMES.items():
        staging.update(table, {name: _pseudonym(key, kind, name) for name, kind in kinds.items()})
    # No mask is sure to take every name out of a log's line.
    staging.update("jobs", {"log_line": "NULL"}, "log_line IS NOT NULL")
    for table in ("jobs", "job_usage", "queue"):
        # A pod's id holds its namespace and its name.
        for name in {"job_id", "family_id"} & SCHEMAS[table].types.keys():
            staging.update(table, {name: _pseudonym(key, "job", name)}, f"contains({name}, '/')")
    each = f"lambda it: {_pseudonym(key, 'account', 'it')}"
    made = f"array_to_string(list_transform(string_split(lower(value), ','), {each}), ',')"
    staging.update("limits", {"value": made}, LISTS_ACCOUNTS)
    change.marks[ANONYMISED_MARK] = _fingerprint(key)
    hide_mentions(store, change, staging.incoming)


def _holds_names(store: Store, change: Transaction) -> bool:
    """Warnings and rejected rows may outlast the jobs that they were about."""
    name = f"coalesce({', '.join(_NAMES['jobs'])}, log_line)"
    names = f"SELECT count({name}) FROM {change.every_row('jobs')}"
    has_traces = any(any(store.root.glob(it)) for it in ("documents/warnings.json*", "rejects/*"))
    had_jobs = "jobs" in read_manifest(store.root).tables
    accounts = f"SELECT count(*) FROM {change.every_row('limits')} WHERE {LISTS_ACCOUNTS}"
    named = (f"SELECT count(*) FROM {change.every_row(it)}" for it in _NAMES if it != "jobs")
    return any(map(change.engine.value, (names, accounts, *named))) or (had_jobs and has_traces)


def stored_name(store: Store, engine: Engine, user: str) -> str:
    """Returns a user's pseudonym if the workspace is anonymised, and otherwise their name."""
    if (fingerprint := read_manifest(store.root).marks.get(ANONYMISED_MARK)) is None:
        return user
    return str(
        engine.value(f"SELECT {_pseudonym(_key(store, fingerprint), 'user', literal(user))}")
    )


def _digest(key: str, kind: str, text: str) -> str:
    # Only a fifth of the hash is kept, so nobody can extend it to forge another.
    return f"sha256({literal(f'{key}:{kind}:')} || {text})"


def _pseudonym(key: str, kind: str, text: str) -> str:
    made = f"'{kind}-' || left({_digest(key, kind, text)}, 12)"
    if kind == "job":
        # Names that differ only in their digits still do, as the job model groups them so.
        stem = _digest(key, "stem", f"regexp_replace({text}, '[0-9]+', '', 'g')")
        made = f"""'job-' || translate(left({stem}, 12), '0123456789', 'ghijklmnop') || '-'
            || CAST('0x' || left({_digest(key, kind, text)}, 10) AS BIGINT)"""
    return f"""CASE WHEN {text} = '' OR regexp_full_match({text}, '{_PSEUDONYM}') THEN {text}
        ELSE {made} END"""


def hide_mentions(store: Store, change: Transaction, incoming: dict[str, str]) -> None:
    """Rewords the staged rows, and the stored ones too: a name may have become known only now."""
    engine, key = change.engine, _key(store, change.marks[ANONYMISED_MARK])

    def texts(table: str, columns: Iterable[str], which: str = "TRUE") -> set[str]:
        types = SCHEMAS[table].types
        each = ", ".join(name if types[name] == TEXTS else f"[{name}]" for name in columns)
        return {
            text
            for rows in filter(None, (change.every_row(table), incoming.get(table)))
            for text in engine.column(
                f"SELECT DISTINCT unnest(list_concat({each})) FROM {rows} WHERE {which}"
            )
            if text
        }

    labels = {text for table, columns in _LABELS.items() for text in texts(table, columns)}
    accounts, lists = (
        {text: text.split(",") for text in texts("limits", ["value"], which)}
        for which in (LISTS_ACCOUNTS, LISTS_QOS)
    )
    people = texts("jobs", _PEOPLE).union(texts("queue", _PEOPLE), *accounts.values())
    hidden = _named_after_people(engine, key, labels.union(*lists.values()), people)
    listed = {text: ",".join(hidden.get(it, it) for it in names) for text, names in lists.items()}
    risk = store.settings.node_risk
    reasons = {
        text: _masked(text, [*risk.planned_reasons, *risk.unplanned_reasons])
        for table in _REASONS
        for text in texts(table, ["reason"])
    }
    for tables, made in ((_LABELS, hidden), (_REASONS, reasons), ({"limits": ("value",)}, listed)):
        if changes := {text: new for text, new in made.items() if new != text}:
            for table, columns in tables.items():
                _reword(change, incoming, table, columns, changes)


def _named_after_people(
    engine: Engine, key: str, labels: set[str], people: set[str]
) -> dict[str, str]:
    """Returns a pseudonym for each label that is or holds the name of a user or an account."""
    pairs = [
        (label, part)
        for label in labels
        if not re.fullmatch(_PSEUDONYM, label)
        for part in {label, *_PART.findall(label), *_PART.findall(label.lower())}
        if part not in _EVERYONES
    ]
    if not pairs:
        return {}
    listed = engine.provide(
        pa.table(dict(zip(("label", "part"), zip(*pairs, strict=True), strict=True)))
    )
    found = engine.rows(f"""
        SELECT label, {_pseudonym(key, "account", "label")} AS made,
            [{_pseudonym(key, "user", "part")}, {_pseudonym(key, "account", "part")}] AS if_person
        FROM {listed}""")
    # A label that has its pseudonym keeps it, even once its namesake's jobs are gone.
    return {
        row["label"]: row["made"]
        for row in found
        if row["made"] in labels or people.intersection(row["if_person"])
    }


def _reword(
    change: Transaction,
    incoming: dict[str, str],
    table: str,
    columns: Iterable[str],
    made: dict[str, str],
) -> None:
    types = SCHEMAS[table].types
    pairs = change.engine.provide(pa.table({"given": list(made), "made": list(made.values())}))
    change.engine.db.execute(
        f"SET VARIABLE made = (SELECT map(list(given), list(made)) FROM {pairs})"
    )
    values = {
        name: f"list_transform({name}, lambda it: coalesce(getvariable('made')[it], it))"
        if types[name] == TEXTS
        else f"coalesce((SELECT made FROM {pairs} WHERE given = {name}), {name})"
        for name in columns
    }
    differs = " OR ".join(f"{name} <> {value}" for name, value in values.items())
    with change.for_good():
        if change.move(table, differs, values):
            change.reader_grace_s = -math.inf
    if rows := incoming.get(table):
        replaced = ", ".join(f"{value} AS {name}" for name, value in values.items())
        incoming[table] = change.engine.keep(f"SELECT * REPLACE ({replaced}) FROM {rows}")
        change.engine.db.execute(f"DROP TABLE {rows}")


def _fingerprint(key: str) -> str:
    return hashlib.sha256(f"fingerprint:{key}".encode()).hexdigest()[:16]


def _key(store: Store, fingerprint: str | None) -> str:
    path = store.root / KEY_FILE
    if fingerprint is None and not path.exists():
        store.folder.write(KEY_FILE, secrets.token_hex(32).encode() + b"\n")
    try:
        key = path.read_bytes().decode(errors="replace").strip()
    except OSError as error:
        raise WorkspaceError(
            f"The workspace is anonymised, and its key {path} cannot be read ({error.strerror}): "
            "restore it from a backup, or load as the workspace's owner."
        ) from None
    if len(key) < 32 or fingerprint not in (None, _fingerprint(key)):
        raise WorkspaceError(
            f"{path} is not the key of this workspace's pseudonyms: restore it from a backup."
        )
    return key


def _masked(reason: str, beginnings: Iterable[str]) -> str:
    """Returns a reason with a mark for each other word, and for numbers of over three digits.

    No list of names is ever complete: people write first names, nicknames and addresses, and of
    users who are not loaded yet. So only the words that are known to describe a machine are kept.
    `beginnings` start the words by which a site tells planned work from faults.
    """
    stems = {word for text in beginnings for word in _PART.findall(text.lower())}

    def judge(found: re.Match[str]) -> str:
        letters = found[0].lower().rstrip("0123456789")
        if len(found[0]) - len(letters) <= 3 and (not letters or letters in _KEPT):
            return found[0]
        stem = max((it for it in stems if letters.startswith(it)), key=len, default=None)
        if stem is None:
            return _MASK
        return found[0][: len(letters if letters[len(stem) :] in _ENDINGS else stem)]

    return _PART.sub(judge, reason)
