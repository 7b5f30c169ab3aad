"""What to request next time, and the replay that tests it."""
