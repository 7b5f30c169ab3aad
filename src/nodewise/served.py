"""A workspace as the dashboard needs it: cut down to what one person may see."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from nodewise.domain.settings import Settings
from nodewise.domain.sql import is_in, literal
from nodewise.workspace import Workspace


class ServedWorkspace(Workspace):
    """The public API, and a few things that only a server needs."""

    @property
    def settings(self) -> Settings:
        """The settings, as they were when the workspace was opened."""
        return self._store.settings

    def revision(self) -> str:
        """Returns a short text that changes whenever data, models or settings do."""
        return self._store.revision()

    def limited_to(self, user: str, accounts: Sequence[str]) -> Self:
        """Returns this workspace with only the jobs of a user and of some accounts.

        The other jobs are missing from the engine's tables, so no question can reach them.
        """
        limited = self._copy()
        limited._store.visible_jobs = f"user_name = {literal(user)} OR {is_in('account', accounts)}"
        return limited

    def with_settings(self, section: str, **values: Any) -> Self:
        """Returns this workspace with some settings changed, for as long as the copy lives.

        Raises:
            pydantic.ValidationError: A value is not valid for its setting.
        """
        changed = self._copy()
        present = getattr(self.settings, section)
        replaced = type(present).model_validate({**dict(present), **values})
        changed._store.settings = self.settings.model_copy(update={section: replaced})
        return changed

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin._store = copy.copy(self._store)
        return twin
