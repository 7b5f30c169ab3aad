"""Where a job should run, and which nodes it should avoid."""
