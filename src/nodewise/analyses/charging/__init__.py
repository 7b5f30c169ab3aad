"""What each account is charged, and how its budgets stand."""
