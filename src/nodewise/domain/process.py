"""What the process is given from outside: its user's name, and secrets that no setting holds."""

import getpass
import os
from pathlib import Path

from nodewise.domain.errors import InputError


def own_name() -> str | None:
    """Returns the name of the user who runs it, or None if that account has none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def read_secret(variable: str, file: str | None, setting: str) -> str:
    """Returns the variable's value, or else the file's content, or else empty text."""
    if (value := os.environ.get(variable)) or not file:
        return value or ""
    try:
        return Path(file).expanduser().read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError, RuntimeError):
        # The value is left out, in case it is the secret itself and not a path.
        raise InputError(f"Cannot read the file that {setting} names.") from None
