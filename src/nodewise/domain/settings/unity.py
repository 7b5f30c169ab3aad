"""Settings for Unity's job file."""

from nodewise.domain.settings.section import Section


class Unity(Section):
    """How to read the columns that Unity's documentation leaves in doubt."""
