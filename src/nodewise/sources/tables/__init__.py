"""Plain tables of jobs, nodes and events."""
