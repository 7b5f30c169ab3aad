"""How well do jobs use their GPUs, cores, RAM and time limits, and who breaks which rule?"""

from nodewise.analyses.efficiency.findings import Findings, check_rules
from nodewise.analyses.efficiency.report import efficiency
from nodewise.analyses.efficiency.rules import RULES

__all__ = ["RULES", "Findings", "check_rules", "efficiency"]
