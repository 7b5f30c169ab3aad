"""Which nodes are bad: job failures beyond expectation, and a forecast of faults."""
