"""Settings for the ledger."""

from nodewise.domain.settings.section import Count, Section, Share


class Waste(Section):
    """What counts as waste."""

    low_use_share: Share = 0.15
    """A job that used less of its allocation than this wasted its idle hours."""
    underused_share: Share = 0.15
    """A node is underused if its jobs used less than this share of their GPUs."""
    underused_min_jobs: Count = 5
    """A node is judged only on this many measured jobs or more."""
