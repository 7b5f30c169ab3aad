"""Turns the paths that a user names into plain files."""

from nodewise.sources.files.opening import Inputs, open_inputs

__all__ = ["Inputs", "open_inputs"]
