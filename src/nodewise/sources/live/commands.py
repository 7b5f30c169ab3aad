"""Runs a scheduler's commands, here or through a prefix such as ssh, never in a local shell."""

import contextlib
import io
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from nodewise.domain.errors import InputError
from nodewise.domain.settings.live import Slurm
from nodewise.sources.live.retry import PassingError, with_retries

# Times go in as UTC and come out as epoch seconds, so no zone or clock change can blur them.
# Without a length of 0, a long list of array tasks is cut short.
_ENVIRONMENT = {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0", "SLURM_BITSTR_LEN": "0"}
# A user's own defaults, such as SQUEUE_USERS, would hide jobs.
_OWN_DEFAULTS = ("SACCT_", "SQUEUE_", "SCONTROL_", "NODEWISE_")
_NOT_FOUND = 127
_BLOCK_BYTES = 2**20


class DeniedError(InputError):
    """Slurm does not let this user see something."""


class TooWideError(InputError):
    """A period is longer than slurmdbd's MaxQueryTimeRange allows this user."""


class Commands:
    """Runs commands with the time-out and the retries that the settings give."""

    def __init__(self, settings: Slurm, scheduler: str = "Slurm", section: str = "slurm") -> None:
        self._settings = settings
        self._scheduler, self._section = scheduler, section

    @property
    def installed(self) -> bool:
        """Whether there is any Slurm to call: a prefix, or its commands on this machine."""
        return bool(self._settings.prefix) or shutil.which("sacct") is not None

    def text(self, *words: str) -> str:
        """Returns what a command prints."""
        with tempfile.TemporaryFile() as output:
            self._run(words, output)
            return output.read().decode(errors="replace")

    def save(self, words: Sequence[str], path: Path) -> None:
        """Adds what a command prints to a file as UTF-8, however much it is."""
        with tempfile.TemporaryFile(dir=path.parent) as output:
            self._run(words, output)
            with path.open("a", encoding="utf-8", newline="") as saved:
                shutil.copyfileobj(io.TextIOWrapper(output, "utf-8", "replace", ""), saved)

    def _run(self, words: Sequence[str], output: IO[bytes]) -> None:
        with_retries(lambda: self._try(words, output), self._settings.retries)
        output.seek(0)

    def _try(self, words: Sequence[str], output: IO[bytes]) -> None:
        output.seek(0)
        output.truncate()
        command, name = self._command_line(words), words[0]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OWN_DEFAULTS)}
        with tempfile.TemporaryFile() as errors:
            try:
                # In a session of its own, so that a time-out ends its children too.
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    env=inherited | _ENVIRONMENT,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot run {command[0]}: {getattr(error, 'strerror', error)}. Put it on the "
                    f"PATH, or correct {self._section}.prefix."
                ) from None
            status = self._wait(process, name)
            errors.seek(0)
            self._check(name, status, errors.read(_BLOCK_BYTES).decode(errors="replace"))

    def _wait(self, process: "subprocess.Popen[bytes]", name: str) -> int:
        try:
            return process.wait(self._settings.timeout_s)
        except subprocess.TimeoutExpired:
            raise PassingError(
                f"{name} did not answer within {self._settings.timeout_s:g} s. Check that "
                f"{self._scheduler} is up, or raise {self._section}.timeout_s."
            ) from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()

    def _check(self, name: str, status: int, errors: str) -> None:
        lines = [line.strip().rstrip(".") for line in errors.splitlines() if line.strip()]
        if status == 0:
            return
        said = (lines or [f"exit status {status}"])[-1].removeprefix(f"{name}: ")[:300]
        if "Access/permission denied" in errors:
            raise DeniedError(f"Slurm denies this user {name}'s records. Sync as an operator.")
        if "Too wide of a date range" in errors:
            raise TooWideError(
                "slurmdbd's MaxQueryTimeRange is too short for this user. Sync as an operator."
            )
        if status == _NOT_FOUND:
            raise InputError(
                f"{name} was not found ({said}). Correct {self._section}.prefix or its PATH."
            )
        route = f" and that {self._section}.prefix reaches it" if self._settings.prefix else ""
        raise PassingError(f"{name} failed ({said}). Check that {self._scheduler} is up{route}.")

    def _command_line(self, words: Sequence[str]) -> list[str]:
        prefix = self._settings.prefix
        if not prefix:
            return list(words)
        # The environment does not travel through ssh or sudo, so it goes in the command.
        whole = ["env", *(f"{name}={value}" for name, value in _ENVIRONMENT.items()), *words]
        uses_shell = self._settings.prefix_uses_shell
        if uses_shell is None:
            uses_shell = any(Path(word).name in ("ssh", "autossh", "rsh") for word in prefix)
        return [*prefix, shlex.join(whole)] if uses_shell else [*prefix, *whole]
