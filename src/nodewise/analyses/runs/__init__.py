"""Long training runs: the attempts that make one, and what keeps breaking it."""
