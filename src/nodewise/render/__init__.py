"""Turns a `Result` into text for a terminal, JSON, CSV or charts."""
