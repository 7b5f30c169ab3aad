"""Settings for the dashboard."""

from typing import Annotated

from pydantic import Field

from nodewise.domain.settings.section import Section


class Web(Section):
    """Who may see what on the dashboard, and how it is reached."""

    user_header: Annotated[str, Field(pattern="^[A-Za-z0-9-]+$")] | None = None
    """The header in which a proxy names the signed-in user, such as `X-Forwarded-User`."""
    operators: list[str] = Field(default_factory=list)
    """The users who see everything. Behind a proxy, anyone else sees their own jobs."""
    leads: dict[str, list[str]] = Field(default_factory=dict)
    """For each account, the users who see all its jobs: `{ physics = ["pi01"] }`."""
    allowed_hosts: list[str] = Field(default_factory=list)
    """Host names that the dashboard answers to, beside the loopback ones."""
    base_path: Annotated[str, Field(pattern="^(/[A-Za-z0-9._~-]+)*$")] = ""
    """The path that a proxy serves it under, such as `/nodewise`."""
    socket_group: str | None = None
    """The Unix group of the proxy, which may connect to `--socket`."""
