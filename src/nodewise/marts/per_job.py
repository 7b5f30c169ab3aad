"""Each job's own part of a measure, from the measure's one definition."""

import re
from dataclasses import dataclass
from functools import cache

from nodewise.marts.hoards import HOARDING
from nodewise.marts.job_efficiency import EFFICIENCY
from nodewise.marts.ledger import JOB_HOURS
from nodewise.marts.model import Model, of_one_row
from nodewise.marts.vram_use import VRAM
from nodewise.query.scope import Scope

_OVER = " / nullif("
_NOT_A_SUM = re.compile(r"\b(min|max|DISTINCT)\b|[/[]")


@dataclass(frozen=True)
class Divisible:
    """A measure that is a sum over jobs or, if it has a `weight`, their weighted mean."""

    name: str
    model: Model
    sql: str
    weight: str = ""

    def of(self, scope: Scope, slices: str) -> str:
        """Returns the jobs that have a part in it, as `own_value` and `own_weight`."""
        value, weight = of_one_row(self.sql), of_one_row(self.weight or "1")
        return f"""(
            SELECT * FROM (SELECT *, {value} AS own_value, {weight} AS own_weight
                           FROM {self.model.each_job(scope, slices, self.sql)} j) j
            WHERE {"own_value IS NOT NULL" if self.weight else "abs(own_value) > 1e-9"})"""

    @property
    def total(self) -> str:
        """SQL for the measure, over a column of its name and `own_weight`."""
        if self.weight:
            return f"sum({self.name} * own_weight) / nullif(sum(own_weight), 0)"
        return f"CAST(sum({self.name}) AS {'BIGINT' if self.is_count else 'DOUBLE'})"

    @property
    def is_count(self) -> bool:
        """Whether each job counts as one."""
        return self.name.endswith("jobs")


@cache
def divisible() -> dict[str, Divisible]:
    """Returns the measures that jobs can be listed behind. A share stands for what it is of."""
    found: dict[str, Divisible] = {}
    for model in (HOARDING, VRAM, EFFICIENCY, JOB_HOURS):
        sums = {
            f"({it.sql})": Divisible(it.name, model, it.sql)
            for it in model.measures.values()
            if not _NOT_A_SUM.search(it.sql)
        }
        for name, measure in model.measures.items():
            part, *wholes = measure.sql.split(_OVER)
            if not wholes and f"({part})" in sums:
                found[name] = Divisible(name, model, part)
            elif len(wholes) == 1 and not _NOT_A_SUM.search(part + wholes[0]):
                mean = Divisible(name, model, measure.sql, f"nullif({wholes[0]}")
                found[name] = sums.get(part, mean)
    # Each ranking counts other jobs under this name.
    del found["ranked_gpu_hours"]
    return found
