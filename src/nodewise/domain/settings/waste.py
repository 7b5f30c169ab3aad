"""Settings for the ledger."""

from nodewise.domain.settings.section import Section, Share


class Waste(Section):
    """What counts as waste."""

    low_use_share: Share = 0.15
    """A job that used less of its allocation than this wasted its idle hours."""
