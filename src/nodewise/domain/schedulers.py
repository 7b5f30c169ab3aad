"""The schedulers' keys, apart from their code, which `--help` must not wait for."""

SCHEDULER_KEYS = ("slurm", "pbs", "lsf", "kubernetes")
