"""What Slurm's commands print."""
