"""IBM Spectrum LSF, and its forks."""
