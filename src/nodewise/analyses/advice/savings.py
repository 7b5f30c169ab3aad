"""What today's advice would have saved on the selected jobs."""

from collections import defaultdict
from collections.abc import Iterable

import pyarrow as pa

from nodewise.analyses.advice import effects
from nodewise.analyses.advice.current import site_of
from nodewise.analyses.advice.history import AMOUNTS, KIND, job_kinds
from nodewise.domain.result import Row
from nodewise.marts.endings import ENDED
from nodewise.marts.model import CostlyModel
from nodewise.marts.summary import update_together
from nodewise.query.relation import Relation
from nodewise.query.scope import Scope

# The salts stand for this table, so that new advice renews only the files with that kind's jobs.
_ADVICE = "_advice_for_kinds"
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in (*KIND.split(", "), "gpu_key")),
        *((name, pa.float64()) for name in effects.ADVISED),
    ]
)
_SIZE = "coalesce(cpus, gpus, 1)"


def _with_effects(_scope: Scope, jobs: str) -> Relation:
    joined = f"""(
        SELECT j.*, k.script AS recurring_script, {", ".join(effects.ADVISED[:3])},
            CASE WHEN j.gpu_key IS NOT DISTINCT FROM k.gpu_key THEN advised_vram END AS advised_vram
        FROM (SELECT *, {AMOUNTS}, {ENDED} AND started_at IS NOT NULL AS is_replayed
              FROM {jobs} j) j
        LEFT JOIN {_ADVICE} k ON k.cluster = j.cluster AND k.user_name = j.user_name
            AND k.script = CASE WHEN NOT coalesce(interactive, FALSE) THEN j.script END)"""
    return Relation.of("replayed", effects.with_effects(joined)).adding(
        "weighed", limit_hours=f"asked_time / 3600 * {effects.PART}"
    )


def _salts(scope: Scope) -> dict[int, str]:
    """Returns, for each data file, a digest of the advice that its jobs may get."""
    engine, digest = scope.engine, f"CAST(sum(hash({', '.join(_SCHEMA.names)})) AS VARCHAR)"
    assert engine.summaries
    of_all = str(engine.value(f"SELECT {digest} FROM {_ADVICE}"))
    salts = dict.fromkeys(engine.summaries.files, of_all)
    if scope.is_about_people or scope.visible_jobs:
        return salts
    by_file = engine.rows(f"""
        SELECT file_id, {digest} AS salt
        FROM (SELECT DISTINCT file_id, {KIND} FROM {job_kinds(site_of(scope))} k) k
        LEFT JOIN {_ADVICE} a USING ({KIND}) GROUP BY file_id""")
    return salts | {row["file_id"]: row["salt"] for row in by_file}


_SAVINGS = CostlyModel(
    "savings",
    _with_effects,
    ["advised"],
    [*effects.SAVINGS, "limit_hours"],
    ["is_replayed"],
    fine_keys=["recurring_script"],
    salts=_salts,
)
_REPLAYED = "counted AND is_replayed"
_OFF_LIMITS = _SAVINGS.sum(f"saved_reserved_hours * {_SIZE}", "is_replayed")
_LIMITS = _SAVINGS.sum(f"limit_hours * {_SIZE}", "is_replayed")
_MEASURES = {
    "kind_jobs": _SAVINGS.count(),
    "replayed_jobs": _SAVINGS.count(among=_REPLAYED),
    "recurring_jobs": _SAVINGS.count("recurring_script IS NOT NULL", _REPLAYED),
    "advised_jobs": _SAVINGS.count("advised", _REPLAYED),
    **{key: _SAVINGS.sum(key, "is_replayed") for key in effects.SAVINGS},
    "saved_reserved_share": f"{_OFF_LIMITS} / nullif({_LIMITS}, 0)",
}
for _name, _sql in _MEASURES.items():
    _SAVINGS.define(_name, _sql)


def savings(scope: Scope, kinds: Iterable[Row], *by: str) -> list[Row]:
    """Returns the `jobs` in each group, how many had ended and have advice, and what it saves."""
    scope.engine.provide(pa.Table.from_pylist(list(kinds), _SCHEMA), _ADVICE)
    update_together(scope, _SAVINGS.summaries)
    rows = _SAVINGS.summarise(scope, _MEASURES, *by)
    return [{"jobs": row.pop("kind_jobs"), **row} for row in rows]


def savings_by_kind(scope: Scope, kinds: Iterable[Row]) -> dict[tuple[str, ...], Row]:
    """Returns the same by cluster, user and script."""
    rows = savings(scope, kinds, "cluster", "user", "recurring_script")
    keys = ("cluster", "user_name", "recurring_script")
    return defaultdict(dict, {tuple(row.pop(key) for key in keys): row for row in rows})
