"""Why a job failed, from its own output."""
