"""Job states, and what each says about the outcome."""

from nodewise.domain.sql import is_in

FAILED = ("FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "INTERRUPTED")
WAITING = ("PENDING", "REQUEUE_HOLD", "RESV_DEL_HOLD")
ACTIVE = ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED", "SIGNALING", "STAGE_OUT")
# The attempt is over, and the job goes on in another row.
CONTINUED = ("REQUEUED", "RESIZING", "REQUEUE_FED")
FINISHED = (
    "COMPLETED",
    *FAILED,
    "TIMEOUT",
    "CANCELLED",
    "PREEMPTED",
    "REVOKED",
    "SPECIAL_EXIT",
    # A pod that went while nothing watched it.
    "DELETED",
    *CONTINUED,
)
STATES = (*FINISHED, *ACTIVE, *WAITING, "UNKNOWN")
# As squeue abbreviates them.
CODES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CF": "CONFIGURING",
    "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED", "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING",
    "RD": "RESV_DEL_HOLD", "RF": "REQUEUE_FED", "RH": "REQUEUE_HOLD", "RQ": "REQUEUED",
    "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "SE": "SPECIAL_EXIT",
    "SI": "SIGNALING", "SO": "STAGE_OUT", "ST": "STOPPED", "TO": "TIMEOUT",
}  # fmt: skip

OUTCOMES = ("completed", "failed", "timed_out", "cancelled", "other", "running")

OUTCOME_SQL = f"""CASE
    WHEN state = 'COMPLETED' THEN 'completed'
    WHEN {is_in("state", FAILED)} THEN 'failed'
    WHEN state = 'TIMEOUT' THEN 'timed_out'
    WHEN state = 'CANCELLED' THEN 'cancelled'
    WHEN {is_in("state", ACTIVE)} THEN 'running'
    ELSE 'other' END"""

# What the job model predicts: 1 for failed or timed out, 0 for completed, else no label.
LABEL_SQL = f"""CASE
    WHEN state = 'COMPLETED' THEN 0
    WHEN {is_in("state", (*FAILED, "TIMEOUT"))} THEN 1 END"""
