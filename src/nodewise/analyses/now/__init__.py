"""The cluster at this moment: where its GPUs are, and why jobs wait."""
