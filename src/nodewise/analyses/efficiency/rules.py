"""The registry of efficiency rules, which follow those of Princeton's Job Defense Shield."""

from nodewise.analyses.efficiency.cpu_rules import CPU_RULES
from nodewise.analyses.efficiency.gpu_rules import GPU_RULES
from nodewise.analyses.efficiency.rule import Rule

RULES: dict[str, Rule] = {rule.key: rule for rule in (*GPU_RULES, *CPU_RULES)}
