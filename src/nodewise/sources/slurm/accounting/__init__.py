"""Turns accounting records into jobs. sacct's text and its JSON both arrive here as text cells."""
