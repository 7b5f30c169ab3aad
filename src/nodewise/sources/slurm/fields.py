"""SQL that reads the values Slurm prints.

Each builder takes SQL for a text value, which it repeats, so pass a column. Text that it cannot
read gives null.
"""

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal, lookup

DURATION_PATTERN = r"(?:[0-9]{1,9}-)?[0-9]{1,9}:[0-9]{1,2}(?::[0-9]{1,2})?(?:\.[0-9]+)?"
SIZE_PATTERN = r"[0-9]+(?:\.[0-9]+)?(?:[KMGTPEkmgtp](?:i?[Bb])?)?"

# Slurm's short codes, and the names that it or sacct's column width cut short.
STATE_ALIASES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CF": "CONFIGURING",
    "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED", "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING",
    "RD": "RESV_DEL_HOLD", "RF": "REQUEUE_FED", "RH": "REQUEUE_HOLD", "RQ": "REQUEUED",
    "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "SE": "SPECIAL_EXIT",
    "SI": "SIGNALING", "SO": "STAGE_OUT", "ST": "STOPPED", "TO": "TIMEOUT",
    "OUT_OF_ME": "OUT_OF_MEMORY", "CANCELED": "CANCELLED", "REQUEUE": "REQUEUED",
    "LAUNCH_FAILED": "FAILED", "EXPEDITING": "REQUEUED",
}  # fmt: skip


def duration_s(text: str) -> str:
    """Returns SQL for `05:30.250`, `02:00:00` or `2-03:00:00` as seconds.

    Two parts are minutes and seconds, except after days, where they are hours and minutes.
    """
    clock = f"substr({text}, strpos({text}, '-') + 1)"

    def seconds(value: str) -> str:
        return f"epoch(TRY_CAST({value} AS INTERVAL))"

    return f"""(CASE WHEN NOT regexp_full_match({text}, '{DURATION_PATTERN}') THEN NULL
        WHEN contains({text}, '-') THEN {seconds(clock)}
            + 86400 * TRY_CAST(left({text}, strpos({text}, '-') - 1) AS DOUBLE)
        WHEN {text} LIKE '%:%:%' THEN {seconds(text)}
        ELSE 60 * TRY_CAST(left({text}, strpos({text}, ':') - 1) AS DOUBLE)
            + TRY_CAST(substr({text}, strpos({text}, ':') + 1) AS DOUBLE) END)"""


def size_bytes(text: str, bare: int = 1) -> str:
    """Returns SQL for `512K`, `62.50G` or `2GiB` as a number of bytes. Units are binary.

    Args:
        text: SQL for the value.
        bare: The bytes in one unit of a number without a suffix.
    """
    usual = " ".join(
        f"WHEN suffix({text}, '{unit}') THEN TRY_CAST(left({text}, -1) AS DOUBLE) * {1024**power}"
        for power, unit in enumerate("KMG", 1)
    )
    return f"""(CASE WHEN NOT regexp_full_match({text}, '{SIZE_PATTERN}') THEN NULL {usual}
        WHEN ascii(right({text}, 1)) <= 57 THEN TRY_CAST({text} AS DOUBLE) * {bare}
        ELSE TRY_CAST(rtrim({text}, 'KMGTPEkmgtpiBb') AS DOUBLE) * pow(1024,
            strpos('KMGTPE', upper(right(rtrim({text}, 'iBb'), 1)))) END)"""


def amount(text: str) -> str:
    """Returns SQL for a count, which sacct may shorten: `2K` is 2,048."""
    return f"""(CASE WHEN regexp_full_match({text}, '[0-9]+') THEN TRY_CAST({text} AS DOUBLE)
        ELSE round({size_bytes(text)}) END)"""


def requested_memory_bytes(text: str, cpus: str, nodes: str) -> str:
    """Returns SQL for a job's ReqMem in total: `2Gc` is per core, `2Gn` per node, `2G` all of it.

    Zero means "whatever the node has", and gives null.
    """
    size = size_bytes(f"rtrim({text}, 'cn?')", bare=2**20)
    # Old versions printed the flag for "per core", bit 31, as part of the number.
    flagged = f"{2**51}::DOUBLE"
    return f"""nullif(CASE WHEN {size} >= {flagged} THEN ({size} - {flagged}) * {cpus}
        ELSE {size} * CASE right({text}, 1) WHEN 'c' THEN {cpus} WHEN 'n' THEN {nodes} ELSE 1 END
        END, 0)"""


def tres(text: str, name: str) -> str:
    """Returns SQL for the text that a list such as `cpu=8,mem=64G` gives `name`, or null."""
    after = f"split_part(',' || {text}, {literal(f',{name}=')}, 2)"
    return f"""(CASE WHEN contains({text}, {literal(f"{name}=")})
        THEN nullif(split_part({after}, ',', 1), '') END)"""


def state(text: str) -> str:
    """Returns SQL for a job state under its full name: `CANCELLED by 1000` is CANCELLED."""
    word = f"regexp_extract(upper({text}), '^ *([A-Z_]+)(?:$|[ +,])', 1)"
    return f"""(CASE WHEN {is_in(text, states.STATES)} THEN {text}
        WHEN {is_in(word, states.STATES)} THEN {word} ELSE {lookup(word, STATE_ALIASES)} END)"""


def exit_code(text: str) -> str:
    """Returns SQL for the status in `1:0`."""
    return f"""(CASE WHEN {text} = '0:0' THEN 0
        ELSE TRY_CAST(regexp_extract({text}, '^([0-9]+)(?::[0-9]+)?$', 1) AS BIGINT) END)"""


def exit_signal(text: str) -> str:
    """Returns SQL for the signal in `0:9`."""
    return f"""(CASE WHEN {text} = '0:0' THEN 0
        ELSE TRY_CAST(regexp_extract({text}, '^[0-9]+:([0-9]+)$', 1) AS BIGINT) END)"""
