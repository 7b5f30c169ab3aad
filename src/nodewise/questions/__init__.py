"""Everything that can be asked of a workspace, each declared once as one of its methods.

`nodewise --help` reads these declarations, so a method imports the engine only when it is called.
"""

from nodewise.questions import (  # noqa: F401
    alerts,
    charging,
    general,
    job_risk,
    loading,
    node_risk,
    reports,
    savings,
    upkeep,
    usage,
    workload,
)
from nodewise.questions.declaration import QUESTIONS, Question

__all__ = ["QUESTIONS", "Question"]
