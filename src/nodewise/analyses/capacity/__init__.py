"""Demand against supply, the cause of the waits, and what to buy."""
