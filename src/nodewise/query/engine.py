"""What analyses need of a query engine."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from nodewise.query.memo import Fact, Memo


class SummaryStore(Protocol):
    """Keeps what is derived from the data files of jobs. See `store.summaries.SummaryFiles`."""

    # ruff: noqa: D102
    # How many jobs each data file holds.
    files: dict[int, int]

    @property
    def is_writable(self) -> bool: ...
    def jobs_in(self, files: Iterable[int]) -> str: ...
    def making(self, name: str) -> AbstractContextManager[object]: ...
    def covered(self, name: str, key: str) -> dict[int, str]: ...
    def read(
        self, name: str, key: str, files: Mapping[int, str], columns: Collection[str] | None = None
    ) -> tuple[pa.Table | None, set[int]]: ...
    def add(self, name: str, key: str, files: Mapping[int, str], rows: pa.Table) -> None: ...
    def whole(
        self, name: str, key: str, files: Collection[int], compute: Callable[[], pa.Table]
    ) -> pa.Table: ...


class Engine(ABC):
    """Runs SQL over one snapshot of the tables.

    Queries are written in DuckDB's dialect, within the portable subset that
    docs/architecture.md describes.

    Attributes:
        every_job: A relation with all the jobs, even where `jobs` holds only those that a viewer
            may see. It is for facts about the site, such as where the data ends. No name, and no
            figure of one job or one person, may come out of it.
        every_pending: The same for `queue`.
        memo: Holds what `once` has computed.
        site_memo: Holds what `once_for_site` has computed, if it is shared with other viewers.
        visible_jobs: The condition on `user_name` and `account` that limits `jobs`, if any does.
        summaries: The stored summaries, if this engine can use them.
    """

    every_job = "jobs"
    every_pending = "queue"
    memo: Memo
    site_memo: Memo | None = None
    visible_jobs: str | None = None
    summaries: SummaryStore | None = None

    @property
    def sees_all_jobs(self) -> bool:
        """Whether `jobs` holds everyone's jobs."""
        return self.every_job == "jobs"

    @abstractmethod
    def table(self, sql: str) -> pa.Table:
        """Returns all the rows of a query."""

    @abstractmethod
    def provide(self, data: pa.Table, name: str = "") -> str:
        """Makes `data` available to queries, and returns its name."""

    def constant(self, data: pa.Table) -> str:
        """Provides a small table under a name that follows from its content, as summaries need."""
        digest = hashlib.sha256(repr(data.to_pydict()).encode()).hexdigest()[:24]
        return self.kept.get(digest, lambda: self.provide(data, f"_constant_{digest}"))

    @cached_property
    def kept(self) -> Memo:
        """The names of relations that this engine has made, and that one answer may use again."""
        return Memo()

    @abstractmethod
    def keep(self, sql: str) -> str:
        """Computes a query once for later ones to read, and returns its name."""

    def drop(self, name: str) -> None:  # noqa: B027
        """Frees a kept relation early, if the engine can."""

    def keep_rows(self, data: pa.Table) -> str:
        """Is `provide` for many rows: the engine takes a copy, which it may spill to disk."""
        return self.keep(f"SELECT * FROM {self.provide(data)}")

    def once(self, key: Hashable, compute: Callable[[], Fact]) -> Fact:
        """Returns `compute()`, which runs once for each state of the data and each viewer.

        Later calls in this process share the value, so it must be small, never be changed, and
        not name a kept or provided relation. `key` must hold all else that it depends on: the
        selection, and any setting.
        """
        return self.memo.get(key, compute)

    def once_for_site(self, key: Hashable, compute: Callable[[], Fact]) -> Fact:
        """Is `once` for a fact that all viewers share, so of jobs it may read only `every_job`."""
        return (self.site_memo or self.memo).get(key, compute)

    def once_across_runs(
        self,
        name: str,
        key: str,
        compute: Callable[[], Fact],
        files: Collection[int] | None = None,
    ) -> Fact:
        """Is `once_for_site` for a JSON value that is also saved, as `table_across_runs` says."""

        def saved() -> Fact:
            rows = self.table_across_runs(
                name, key, lambda: pa.table({"json": [json.dumps(compute())]}), files
            )
            value: Fact = json.loads(rows["json"][0].as_py())
            return value

        return self.once_for_site((name, key), saved)

    def table_across_runs(
        self,
        name: str,
        key: str,
        compute: Callable[[], pa.Table],
        files: Collection[int] | None = None,
    ) -> pa.Table:
        """Returns `compute()`, which is saved for later processes and for every viewer.

        It lasts while the data files of jobs stay the same: all of them, or only `files`. `key`
        must stand for all else that it depends on.
        """
        if not (store := self.summaries):
            return compute()
        return store.whole(name, key, store.files if files is None else files, compute)

    def rows(self, sql: str) -> list[dict[str, Any]]:
        """Returns the rows of a small query as dictionaries."""
        return list(self.table(sql).to_pylist())

    def row(self, sql: str) -> dict[str, Any]:
        """Returns the one row of an aggregate query."""
        (only,) = self.rows(sql)
        return only

    def value(self, sql: str) -> Any:
        """Returns the first value of a query, or None if it has no rows."""
        return next(iter(self.column(sql)), None)

    def column(self, sql: str) -> list[Any]:
        """Returns the first column of a query."""
        return list(self.table(sql).column(0).to_pylist())
