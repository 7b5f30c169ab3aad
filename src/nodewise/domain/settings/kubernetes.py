"""Settings for reading pods."""

from pydantic import Field

from nodewise.domain.settings.section import Section


class Kubernetes(Section):
    """How to read pods."""

    user_labels: list[str] = Field(default_factory=lambda: ["user", "userName"])
    """The labels that may name a pod's user. A pod with none of them is its namespace's."""
