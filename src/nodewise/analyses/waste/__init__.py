"""Where did the hours go, and what did the wasted ones cost?"""

from nodewise.analyses.waste.report import waste
from nodewise.analyses.waste.totals import leading_resource, waste_ledger

__all__ = ["leading_resource", "waste", "waste_ledger"]
