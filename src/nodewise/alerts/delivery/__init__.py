"""Tells operators and users of warnings."""
