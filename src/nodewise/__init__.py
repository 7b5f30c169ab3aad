"""Where a GPU cluster's hours went, which jobs will fail, and which nodes are bad.

The names exported here are the public API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nodewise.domain.errors import ArgumentError, NodewiseError, NotFoundError

if TYPE_CHECKING:
    from nodewise.domain.result import Result, Table
    from nodewise.domain.selection import Selection
    from nodewise.workspace import Workspace, explain_log, open

__all__ = [
    "ArgumentError",
    "NodewiseError",
    "NotFoundError",
    "Result",
    "Selection",
    "Table",
    "Workspace",
    "explain_log",
    "open",
]

# Imported on first use, so that `nodewise --help` does not wait for the engine.
_HOMES = {
    "Result": "nodewise.domain.result",
    "Table": "nodewise.domain.result",
    "Selection": "nodewise.domain.selection",
    "Workspace": "nodewise.workspace",
    "explain_log": "nodewise.workspace",
    "open": "nodewise.workspace",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nodewise")
    if name not in _HOMES:
        raise AttributeError(f"module 'nodewise' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
