"""Settings for the efficiency analyses."""

from nodewise.domain.settings.section import Section


class Efficiency(Section):
    """Thresholds of the efficiency, VRAM and hoarding analyses."""
