"""What telling users saved, measured against comparable users who were not told."""
