"""Settings for the long lists inside a result."""

from nodewise.domain.settings.section import Count, Section


class Lists(Section):
    """How much of a long list, such as the worst jobs or a node's events, a result holds."""

    max_rows: Count | None = None
    """The most rows of each such list. Default: 500 to 10,000, to suit the list."""
