"""The ledger's hours for each user and day."""

from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.model import Model
from nodewise.query.scope import Scope

_MEASURES = (
    "cost", "gpu_hours", "core_hours", "measured_gpu_hours", "idle_gpu_hours", "idle_core_hours",
    "busy_core_hours", "refunded_gpu_hours", "refunded_core_hours",
)  # fmt: skip


class _Daily(Model):
    """A few of another model's measures, so that a summary by user and day stays small."""

    def __init__(self, name: str, of: Model) -> None:
        super().__init__(name, of._rows, of._keys)
        self.adopt(of, _MEASURES)


_USER_DAYS = _Daily("user-hours", JOB_HOURS)


def user_days(scope: Scope) -> str:
    """Returns a query with a row for each `user_name`, `day` and `on_gpus`.

    Its hours are those paid for: GPU-hours, or core-hours without GPUs. Of those `held`, some
    `failed` through no fault of the site. Of the jobs that did not fail, some hours were
    `measured`, and of those some were `idle`.
    """
    by = ("user", "day", "on_gpus", "outcome = 'failed' AS has_failed")
    groups = _USER_DAYS.query(scope, _MEASURES, *by, where="user_name IS NOT NULL")
    sums = {
        "held": ("gpu_hours", "core_hours", "TRUE"),
        "failed": (
            "gpu_hours - refunded_gpu_hours",
            "core_hours - refunded_core_hours",
            "has_failed",
        ),
        "measured": ("measured_gpu_hours", "idle_core_hours + busy_core_hours", "NOT has_failed"),
        "idle": ("idle_gpu_hours", "idle_core_hours", "NOT has_failed"),
        "cost": ("cost", "cost", "TRUE"),
    }
    columns = ", ".join(
        f"""coalesce(sum(CASE WHEN {among} THEN CASE WHEN on_gpus THEN {gpus} ELSE {cores} END END),
            0) AS {name}"""
        for name, (gpus, cores, among) in sums.items()
    )
    return f"""SELECT user_name, day, coalesce(on_gpus, FALSE) AS on_gpus, {columns}
        FROM ({groups}) g WHERE day IS NOT NULL GROUP BY 1, 2, 3"""
