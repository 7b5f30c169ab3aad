"""The failure study: rates, causes, timing, retry loops and bursts."""
