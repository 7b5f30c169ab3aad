"""Carries rows from the sources into the store."""
