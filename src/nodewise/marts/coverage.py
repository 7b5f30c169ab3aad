"""Which kinds of data the job records have."""

from dataclasses import dataclass

from nodewise.domain.sql import is_in
from nodewise.domain.states import FAILED
from nodewise.marts.model import Model

_FINISHED = "ended_at IS NOT NULL AND elapsed_s > 0"


@dataclass(frozen=True)
class Kind:
    """A kind of data in job records: which jobs could have it, which do, and what it gives."""

    key: str
    name: str
    applies: str
    present: str
    gives: str
    needs: tuple[str, ...]


KINDS = (
    Kind("outcome", "Job states", "TRUE", "state <> 'UNKNOWN'",
          "failures and their cost", ("state",)),
    Kind("time", "Submit and end times", is_in("state", ("COMPLETED", "TIMEOUT", *FAILED)),
          "submitted_at IS NOT NULL AND ended_at IS NOT NULL",
          "trends and failure prediction", ("times",)),
    Kind("allocation", "Allocations", "started_at IS NOT NULL OR elapsed_s IS NOT NULL OR "
          "state = 'COMPLETED'", "gpus IS NOT NULL AND elapsed_s IS NOT NULL",
          "GPU-hours and cost", ("allocation",)),
    Kind("user", "Users", "TRUE", "user_name IS NOT NULL",
          "waste by user", ("user",)),
    Kind("gpu_use", "Mean GPU use", f"gpus > 0 AND {_FINISHED}", "gpu_util IS NOT NULL",
          "idle GPU-hours and underused nodes", ("gpu_use",)),
    Kind("node", "Node names", "elapsed_s > 0", "len(nodes) > 0",
          "bad nodes and placement", ("job_nodes",)),
    Kind("cpu_use", "CPU and RAM use", _FINISHED,
          "cpu_used_s IS NOT NULL OR mem_peak_bytes IS NOT NULL",
          "efficiency and memory advice", ("cpu_use", "ram_use")),
    Kind("vram", "VRAM use", f"gpus > 0 AND {_FINISHED}", "gpu_mem_peak_bytes IS NOT NULL",
          "VRAM efficiency", ("vram_use",)),
    Kind("time_limit", "Time limits", "TRUE", "time_limit_s IS NOT NULL",
          "time-limit advice", ("time_limit",)),
)  # fmt: skip


COVERAGE = Model("coverage", lambda _, jobs: jobs)
COVERAGE.define("users", "count(DISTINCT user_name)", "The users who have a selected job")
COVERAGE.define("loaded_jobs", COVERAGE.count())
COVERAGE.define("first_at", f"min({COVERAGE.part('min(coalesce(submitted_at, started_at))')})")
COVERAGE.define("last_at", f"max({COVERAGE.part('max(observed_at)')})")
for _kind in KINDS:
    COVERAGE.define(f"{_kind.key}_could", COVERAGE.count(_kind.applies))
    COVERAGE.define(f"{_kind.key}_has", COVERAGE.count(f"({_kind.applies}) AND ({_kind.present})"))
