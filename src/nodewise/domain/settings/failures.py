"""Settings for the failure study and advice."""

from nodewise.domain.settings.section import Section


class Failures(Section):
    """Thresholds of the failure study."""


class Advice(Section):
    """How advice is derived."""
