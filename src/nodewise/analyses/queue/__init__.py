"""Waits in the queue, and the shape of the workload."""
