"""GPU samples and errors."""
