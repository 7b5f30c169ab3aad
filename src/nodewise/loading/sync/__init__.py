"""Reads what is new in the live sources, and says what that brought."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from nodewise.domain.errors import ArgumentError, InputError, require_choice
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result, Table
from nodewise.domain.settings.file import SETTINGS_FILE
from nodewise.domain.settings.live import Cluster, Prometheus
from nodewise.domain.units import count, number
from nodewise.loading.summary import NOUNS
from nodewise.loading.sync.prometheus import sync_prometheus
from nodewise.loading.sync.source_run import ClusterRun, SourceRun
from nodewise.loading.sync.tidying import tidy_if_due
from nodewise.sources.live.commands import Commands
from nodewise.store.manifest import LIVE_MARK, read_manifest
from nodewise.store.storage import Store

_OF_CLUSTER = {
    "jobs": "job",
    "nodes": "node",
    "node_events": "node event",
    "limits": "limit",
    "accounts": "account",
}
_OF_TELEMETRY = {"node_usage": "node interval", "node_events": "XID event", "jobs": "job"}


def sync(
    store: Store,
    *,
    source: str | None,
    since: datetime | None,
    cluster: str | None,
    progress: Progress,
) -> Result:
    """Reads each source, whatever became of the one before, and reports on all of them."""
    sources, notes = _chosen(store, source)
    if cluster and any(name.partition("/")[0] in store.settings.clusters for name in sources):
        raise ArgumentError(
            "A cluster under [clusters] is stored under its name there, so --cluster goes only "
            "with --source slurm or --source prometheus."
        )
    runs: list[SourceRun] = []
    run: SourceRun
    with store.sync_lock():
        for name, target in sources.items():
            now = datetime.now(UTC).replace(microsecond=0)
            stored_as = name if name in store.settings.clusters else cluster
            if isinstance(target, Cluster):
                run = ClusterRun(store, name, now, progress, since, stored_as)
                with run.step():
                    run.read(target)
            else:
                run = SourceRun(store, name, now, progress, since, stored_as)
                with run.step():
                    sync_prometheus(run, target)
            run.finish()
            runs.append(run)
        notes += tidy_if_due(store, runs[-1].now, progress)
    return _summary(runs, notes, store.settings.site.timezone)


def _chosen(store: Store, source: str | None) -> tuple[dict[str, Cluster | Prometheus], list[str]]:
    """Returns the sources to read, and notes on those that could be added."""
    settings, path = store.settings, store.root / SETTINGS_FILE
    sources, missing = settings.live_sources, {}
    # A Slurm that was read before and has gone from the PATH, as under cron, is a failure.
    was_read = "slurm" in read_manifest(store.root).marks.get(LIVE_MARK, {})
    # Beside other clusters, the Slurm on the PATH may well be one of them.
    is_meant = not settings.clusters or "slurm" in (source, *settings.model_fields_set)
    if not settings.slurm.enabled:
        missing["slurm"] = f"Slurm is turned off by slurm.enabled in {path}."
    elif not (was_read or (is_meant and Commands(settings.slurm).installed)):
        missing["slurm"] = (
            'Slurm\'s sacct is not on the PATH: run on a login node, or set prefix = ["ssh", '
            f'"login1"] under [slurm] in {path}. Other schedulers go under [clusters.NAME].'
        )
    if not any(isinstance(it, Prometheus) and source in (None, n) for n, it in sources.items()):
        missing["prometheus"] = f"For GPU telemetry, set url under [prometheus] in {path}."
    known = list(dict.fromkeys([*sources, *missing, "prometheus"]))
    wanted = [require_choice("source", source, known)] if source else known
    chosen = {name: sources[name] for name in wanted if name in sources and name not in missing}
    lacking = [name for name in missing if name in wanted]
    if not chosen:
        raise InputError(f"There is nothing to sync. {' '.join(map(missing.__getitem__, lacking))}")
    quiet = () if settings.slurm.enabled and is_meant else ("slurm",)
    return chosen, [missing[name] for name in lacking if name not in quiet]


def _summary(runs: Sequence[SourceRun], notes: Sequence[str], timezone: str) -> Result:
    totals = sum((run.counts for run in runs), Counter())
    keys = [f"{table}_{change}" for table in NOUNS for change in ("new", "updated")]
    rows = [
        {
            "source": run.name,
            "outcome": "failed" if run.errors else "ok",
            "read_to_at": run.read_to,
            "new_rows": sum(run.counts[f"{table}_new"] for table in NOUNS),
            "updated_rows": sum(run.counts[f"{table}_updated"] for table in NOUNS),
            "error": run.health["error"],
        }
        for run in runs
    ]
    shown = ("source", "outcome", "read_to_at", "new_rows", "updated_rows")
    failed = sum(bool(run.errors) for run in runs)
    is_fruitless = failed == len(runs) and not any(totals[key] for key in keys)
    return Result(
        title="Sync failed" if is_fruitless else "Synced in part" if failed else "Synced",
        summary=[_sentence(run) for run in runs],
        figures={
            "failed_sources": failed,
            **{key: totals[key] for key in (*keys, "rejected_rows")},
        },
        tables={"sources": Table.of("Sources", rows, shown=shown)},
        notes=[*_each_kind_once([note for run in runs for note in run.notes]), *notes],
        timezone=timezone,
    )


def _sentence(run: SourceRun) -> str:
    parts = []
    is_cluster = isinstance(run, ClusterRun)
    for table, noun in (_OF_CLUSTER if is_cluster else _OF_TELEMETRY).items():
        new, updated = run.counts[f"{table}_new"], run.counts[f"{table}_updated"]
        if table == "jobs" and not is_cluster:
            parts += ["figures for jobs"] if updated else []
        elif new:
            more = f" ({number(updated)} updated)" if updated and table != "nodes" else ""
            parts.append(count(new, f"new {noun}") + more)
        elif updated and table != "nodes":
            parts.append(count(updated, f"updated {noun}"))
    name = (
        run.name if run.name.partition("/")[0] in run.settings.clusters else run.name.capitalize()
    )
    if run.errors:
        return f"{name} failed" + (f" in part, and gave {', '.join(parts)}." if parts else ".")
    return f"{name} gave {', '.join(parts)}." if parts else f"{name} had nothing new."


def _each_kind_once(notes: Sequence[str]) -> list[str]:
    """Every day of a long read may have the same note with other numbers. The last one stays."""
    return list({re.sub(r"\S*\d\S*( \w+)?", "", note): note for note in notes}.values())
