"""What the readers of PBS and LSF share."""
