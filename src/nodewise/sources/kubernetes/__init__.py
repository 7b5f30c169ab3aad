"""Kubernetes: its pods are attempts, and their owners are families."""
