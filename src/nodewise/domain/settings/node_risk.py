"""Settings for node risk and placement."""

from nodewise.domain.settings.section import Section


class NodeRisk(Section):
    """How nodes are judged."""


class Placement(Section):
    """How nodes are chosen for a job."""
