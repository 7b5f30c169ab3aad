"""Settings for the site, the engine, and how much is kept and listed."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nodewise.domain.settings.section import Count, Section
from nodewise.domain.times import time_zone


def machine_time_zone() -> str:
    """Returns the name of this machine's time zone, or UTC if it has none."""
    import tzlocal

    try:
        return time_zone(tzlocal.get_localzone_name() or "UTC").key
    except (LookupError, ValueError, OSError):
        return "UTC"


class Site(Section):
    """Facts about the site."""

    timezone: Annotated[str, AfterValidator(lambda name: time_zone(name).key)] = Field(
        default_factory=machine_time_zone
    )
    """The zone of times without an offset, and of days and months in results."""
    share_with_group: str | None = None
    """A Unix group that may read the workspace, and so everyone's jobs."""


class EngineSettings(Section):
    """What runs the queries, and what it may take of the machine."""

    name: Literal["duckdb", "spark"] = "duckdb"
    """The engine of analyses and models, as with `--engine`. Loading and `sql` use DuckDB."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads for queries and training. Default: the cores available, up to 8."""
    memory_gib: Annotated[float, Field(ge=0.25, le=1e6)] | None = None
    """Memory for queries, past which they spill to disk. Default: 40% of what is there, up to 3."""
    spark_master: str | None = None
    """Spark's master URL, such as `spark://head:7077` or `yarn`. Default: this machine."""
    spark_options: dict[str, str] = Field(default_factory=dict)
    """Spark properties, such as `{ "spark.executor.memory" = "8g" }`."""


class Storage(Section):
    """How long records are kept."""

    keep_days: Annotated[int, Field(ge=1, le=36_500)] | None = None
    """Delete jobs, events and telemetry that ended this long before the end of the data."""
    telemetry_days: Annotated[int, Field(ge=30, le=36_500)] | None = None
    """With Prometheus, `sync` deletes older GPU intervals monthly, even those from files."""


class Lists(Section):
    """How much of a long list, such as the worst jobs or a node's events, a result holds."""

    max_rows: Count | None = None
    """The most rows of each such list. Default: 500 to 10,000, to suit the list."""
