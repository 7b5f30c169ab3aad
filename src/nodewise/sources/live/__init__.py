"""Calls to Slurm and Prometheus. Fetching is kept apart from parsing."""
