"""Settings for live sources."""

from nodewise.domain.settings.section import Section


class Slurm(Section):
    """How to reach Slurm."""


class Prometheus(Section):
    """How to reach Prometheus."""
