"""Replaces users, accounts and job names by stable keyed pseudonyms before they are stored."""

import hashlib
import os
import re
import secrets
import tempfile
from pathlib import Path

import pyarrow as pa

from nodewise.domain.engine import Engine
from nodewise.domain.errors import InputError, WorkspaceError
from nodewise.domain.sql import literal
from nodewise.loading.staging import Staging
from nodewise.store.erased import Erased
from nodewise.store.folder import DRAFT_PREFIX, KEY_FILE, explaining_write_errors, flush
from nodewise.store.manifest import read_manifest
from nodewise.store.storage import Store
from nodewise.store.transaction import Transaction

# The mark of an anonymised workspace. It holds the key's fingerprint.
ANONYMISED_MARK = "anonymised"

_PSEUDONYM = r"(user|account)-[0-9a-f]{12}|job-[a-p]{12}-[0-9]+"
_WORD = re.compile(r"\w(?:[\w.-]*\w)?")


def anonymise_staged(store: Store, staging: Staging, change: Transaction) -> None:
    """Gives the staged rows pseudonyms, and marks the workspace as anonymised in `change`.

    Raises:
        NodewiseError: The workspace holds real names, or its key is missing or was changed.
    """
    fingerprint = change.marks.get(ANONYMISED_MARK)
    if fingerprint is None and staging.engine.value(
        f"SELECT count(coalesce(user_name, account, job_name)) FROM {change.rows('jobs')}"
    ):
        raise InputError(
            f"The workspace {store.root} already holds real names, which --anonymise would leave "
            "there: load into a new workspace with --workspace."
        )
    key = _key(store, fingerprint)
    staging.progress("Replacing names")
    # Reasons first, while the staged jobs still show which words are users.
    for table in ("nodes", "node_events"):
        if table in staging.incoming:
            _replace_in_reasons(staging, staging.incoming[table], key, Erased(change.marks))
    if "jobs" in staging.incoming:
        _replace_in_jobs(staging, staging.incoming["jobs"], key)
    change.marks[ANONYMISED_MARK] = _fingerprint(key)


def stored_name(store: Store, engine: Engine, user: str) -> str:
    """Returns a user's pseudonym if the workspace is anonymised, and otherwise their name.

    Raises:
        WorkspaceError: Its key is missing or was changed.
    """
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


def _replace_in_jobs(staging: Staging, jobs: str, key: str) -> None:
    user, account = _pseudonym(key, "user", "user_name"), _pseudonym(key, "account", "account")
    staging.db.execute(f"""UPDATE {jobs} SET user_name = {user}, account = {account},
        job_name = {_pseudonym(key, "job", "job_name")},
        qos = CASE qos WHEN account THEN {account} WHEN user_name THEN {user} ELSE qos END""")


def _replace_in_reasons(staging: Staging, table: str, key: str, erased: Erased) -> None:
    """Replaces each word that is or was a user, and whoever Slurm says set the reason."""
    engine = staging.engine
    reasons = engine.column(f"SELECT DISTINCT reason FROM {table} WHERE reason <> ''")
    words = sorted({word for reason in reasons for word in _WORD.findall(reason)})
    if not words:
        return
    setters = {name for reason in reasons for name in re.findall(r"([\w.-]+)@", reason)}
    listed = engine.provide(pa.table({"word": words, "signs": [word in setters for word in words]}))
    users = f"(SELECT DISTINCT user_name FROM {staging.known('jobs')})"
    judged = staging.db.execute(f"""
        SELECT word, {_pseudonym(key, "user", "word")} AS pseudonym,
            signs OR word IN {users} OR pseudonym IN {users} FROM {listed}""").fetchall()
    pseudonyms = {word: made for word, made, is_user in judged if is_user or made in erased}
    after = [_WORD.sub(lambda word: pseudonyms.get(word[0], word[0]), text) for text in reasons]
    changes = engine.provide(pa.table({"given": reasons, "made": after}))
    staging.db.execute(f"UPDATE {table} SET reason = made FROM {changes} WHERE reason = given")


def _fingerprint(key: str) -> str:
    return hashlib.sha256(f"fingerprint:{key}".encode()).hexdigest()[:16]


def _key(store: Store, fingerprint: str | None) -> str:
    path = store.root / KEY_FILE
    if fingerprint is None and not path.exists():
        with explaining_write_errors(store.root):
            _create_key(store.folder.make() / KEY_FILE)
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


def _create_key(path: Path) -> None:
    """Writes a key that only the owner can read. Of two loads at once, the first one's stays."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=DRAFT_PREFIX) as draft:
        draft.write(secrets.token_hex(32).encode() + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            path.hardlink_to(draft.name)
        except FileExistsError:
            return
    flush(path.parent)
