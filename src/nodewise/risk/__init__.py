"""Models of job and node risk, their backtests, and placement."""
