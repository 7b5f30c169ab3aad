"""Warnings: their rules, their history, their delivery, and explanations."""
