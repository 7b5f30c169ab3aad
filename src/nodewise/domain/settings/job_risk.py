"""Settings for the job models."""

from nodewise.domain.settings.section import Section


class JobRisk(Section):
    """How the job models are fitted."""
