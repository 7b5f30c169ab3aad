"""Readers of outside formats. Each hands over canonical rows and rejects, and stores nothing."""
