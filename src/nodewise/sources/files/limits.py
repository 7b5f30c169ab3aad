"""What a file may unpack to. Each limit is far above real use."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from nodewise.domain.errors import InputError
from nodewise.domain.units import size
from nodewise.sources.base import Intake

MAX_LINE_BYTES = 16 * 2**20
MAX_NESTING = 6
MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 2**40
# Job records shrink 5 to 100 times. Small files are not held to the ratio.
MAX_RATIO = 500
RATIO_FREE_BYTES = 128 * 2**20
CHUNK_BYTES = 2**20

_numbers = itertools.count()


class Workbench:
    """Writes what one input unpacks to, under names of our own and within the limits."""

    def __init__(self, intake: Intake, name: str, packed_bytes: int) -> None:
        self.progress = intake.progress
        self._folder = intake.scratch
        self._name = name
        self._packed_bytes = packed_bytes
        self._held_bytes = 0
        self._members = 0

    def new_path(self) -> Path:
        """Returns a path that is not in use."""
        return self._folder / f"input-{next(_numbers)}"

    def write(self, chunks: Iterable[bytes], *, unpacked: bool = True) -> Path:
        """Saves a stream, and counts it against the limits if it was `unpacked` from the input."""
        path = self.new_path()
        with path.open("xb") as stream:
            for chunk in chunks:
                if unpacked:
                    self._held_bytes += len(chunk)
                    # A compressed tar file is counted whole, and again member by member.
                    self.check(self._held_bytes // 2, self._packed_bytes)
                stream.write(chunk)
        return path

    def discard(self, path: Path) -> None:
        """Deletes a file if it is one of ours."""
        if path.parent == self._folder:
            path.unlink()

    def check(self, unpacked_bytes: int, packed_bytes: int) -> None:
        """Refuses the input if `packed_bytes` of it gave too much."""
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            limit = size(MAX_UNPACKED_BYTES)
        elif unpacked_bytes > max(RATIO_FREE_BYTES, MAX_RATIO * packed_bytes):
            limit = f"{MAX_RATIO} times its size"
        else:
            return
        raise InputError(
            f"{self._name} unpacks to more than the limit of {limit}: if it is genuine, unpack "
            "it yourself and load the result."
        )

    def count_members(self, more: int) -> None:
        """Refuses the input once its archives hold too many files."""
        self._members += more
        if self._members > MAX_MEMBERS:
            raise InputError(
                f"{self._name} holds more than the limit of {MAX_MEMBERS:,} files: unpack it "
                "yourself and load the files that you need."
            )
