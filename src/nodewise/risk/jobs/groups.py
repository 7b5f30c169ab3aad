"""The groups of jobs whose outcomes say something about each other."""

from dataclasses import dataclass

BURST_S = 600
RECENT_SUBMISSIONS = 8

SHAPE = ("cluster", "partition_name", "task_role", "gpu_model", "gpus", "cpus", "node_count")


@dataclass(frozen=True)
class Group:
    """One way to group submissions.

    Attributes:
        columns: They are equal within a group.
        horizons: Failures are counted among this many latest outcomes.
        needs: A job that lacks this column is in no group.
    """

    columns: tuple[str, ...]
    horizons: tuple[int, ...]
    needs: str | None = None

    @property
    def is_shared(self) -> bool:
        """Whether a group can span users."""
        return "user_name" not in self.columns


GROUPS = {
    "cluster": Group(("cluster",), (10, 300)),
    "partition": Group(("cluster", "partition_name"), (50,), needs="partition_name"),
    "shape": Group(SHAPE, (50,)),
    "user": Group(("user_name",), (1, 3, 10, 50, 300)),
    "same": Group(("user_name", *SHAPE, "time_limit_s"), (1, 3, 10, 50)),
    "name": Group(("user_name", "name_stem"), (1, 10, 50), needs="name_stem"),
    "family": Group(("user_name", "cluster", "shared_id"), (10,), needs="shared_id"),
}
# Of these groups the times and the latest submissions count too.
TIMED = ("user", "same")


def key_columns(*names: str) -> tuple[str, ...]:
    """Returns the columns that those groups are made by."""
    return tuple(dict.fromkeys(column for name in names for column in GROUPS[name].columns))
