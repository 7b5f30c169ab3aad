"""One job or array: its attempts, efficiency, cost and fate."""
