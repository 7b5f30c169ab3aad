"""Brings a workspace up to date with Prometheus, with one query for each stretch of time."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from nodewise.domain.settings.live import Prometheus
from nodewise.domain.sql import literal
from nodewise.domain.telemetry import INTERVAL_S
from nodewise.domain.units import number
from nodewise.loading.sync import partial
from nodewise.loading.sync.source_run import PLACES_MARK, SourceRun
from nodewise.sources.base import InputFile
from nodewise.sources.live.run import as_time
from nodewise.store.manifest import LIVE_MARK

_INTERVAL = timedelta(seconds=INTERVAL_S)
# Each query starts this much early, to learn the spacing of samples and the last XID. As much is
# read again after a mark, for scrapes that were still on their way.
_LEAD = timedelta(minutes=5)
_FIRST_STRETCH = timedelta(hours=1)
_LONGEST_STRETCH = timedelta(days=1)
_SAMPLES_PER_QUERY = 2_000_000


def sync_prometheus(run: SourceRun, settings: Prometheus) -> None:
    """Reads the samples since the mark, and again those that came in part or before their jobs."""
    since, (owner, cluster) = run.since, _owner(run)
    jobs_to = _jobs_known_to(run, owner, cluster)
    start = since or run.now - timedelta(days=settings.history_days)
    if mark := as_time(run.place.get("next")):
        matched = as_time(run.place.get("matched")) or mark
        resumed = min(matched if jobs_to and jobs_to > matched else mark, mark, run.now) - _LEAD
        start = min(resumed, since or resumed)
    run.place |= {"cluster": cluster, "next": (start + _LEAD).isoformat()}
    run.place.setdefault("matched", start.isoformat())
    start, due = _floor(start), partial.due(run)
    _read(run, settings, (start, run.now), cluster, lambda end: _reach(run, end, jobs_to))
    if due and due[0] < start:
        _read(run, settings, (_floor(due[0]), min(due[1], start)), cluster, reach=None)
    partial.report(run)


def _owner(run: SourceRun) -> tuple[str, str | None]:
    """Returns the source whose jobs the samples are of, and the cluster to store them under."""
    places, clusters = run.marks.get(PLACES_MARK, {}), run.settings.clusters
    # Without a cluster of its own, it is of that of [slurm], or else of the only one.
    is_only_one = len(clusters) == 1 and "slurm" not in places
    owner = run.name.rpartition("/")[0] or (next(iter(clusters)) if is_only_one else "slurm")
    stored_as = owner if owner in clusters else places.get(owner, {}).get("cluster")
    return owner, run.cluster or stored_as or run.place.get("cluster")


def _read(
    run: SourceRun,
    settings: Prometheus,
    period: tuple[datetime, datetime],
    cluster: str | None,
    reach: Callable[[datetime], None] | None,
) -> None:
    """Reads a period. One that is read again has no `reach`, which moves the mark."""
    from nodewise.sources.live.dcgm import add_answer, parse_answer
    from nodewise.sources.live.prometheus import PrometheusClient, TooLargeError

    client = PrometheusClient(settings)
    first, last = period
    start, stretch, longest = first, _FIRST_STRETCH, _LONGEST_STRETCH
    samples = unlabelled = 0

    def record(warnings: list[str]) -> None:
        partial.record(run, start, end, is_whole=not warnings)
        if reach:
            reach(end)

    while start < last:
        end = min(_floor(start + stretch), last)
        run.progress(f"Reading GPU samples of {start:%Y-%m-%d}", (start - first) / (last - first))
        can_split, answer = end - start > _INTERVAL, None
        try:
            body = client.samples(_ms(start - _LEAD), _ms(end), can_split=can_split)
            answer = parse_answer(body, settings)
        except TooLargeError:
            if not can_split:
                raise
        if answer is None or (can_split and answer.hit_a_limit):
            stretch = longest = max((end - start) / 2, _INTERVAL)
            continue
        run.notes += [f"Prometheus warned: {client.scrubbed(text)}." for text in answer.warnings]
        if len(answer.points):
            with run.load(cluster) as staging:
                file = InputFile("Prometheus", staging.scratch / "answer", is_text=False)
                staging.begin(file, run.name)
                add_answer(staging, file, answer, (_ms(start), _ms(end)))
                record(answer.warnings)
        else:
            record(answer.warnings)
        samples, unlabelled = samples + len(answer.points), max(unlabelled, answer.unlabelled)
        growth = min(_SAMPLES_PER_QUERY / max(len(answer.points), 1), 4)
        start, stretch = end, max(min(stretch * growth, longest), _INTERVAL)
    if unlabelled:
        run.notes.append(
            f"Left out {number(unlabelled)} series without the labels {settings.labels.node} and "
            f"{settings.labels.gpu}. Give the exporter's names under [prometheus.labels]."
        )
    elif reach and not samples:
        run.notes.append(
            f"Prometheus has no GPU samples since {first:%Y-%m-%d %H:%M} UTC. Check that it "
            "scrapes the DCGM exporter, and the settings prometheus.metrics and prometheus.match."
        )


def _reach(run: SourceRun, end: datetime, jobs_to: datetime | None) -> None:
    """`matched` trails the mark while jobs are known less far, as when Slurm is down."""
    run.reach(end)
    matched = datetime.fromisoformat(run.place["matched"])
    run.place["matched"] = min(end, max(matched, jobs_to or matched)).isoformat()


def _jobs_known_to(run: SourceRun, owner: str, cluster: str | None) -> datetime | None:
    if read_to := as_time(run.marks.get(LIVE_MARK, {}).get(owner, {}).get("read_to")):
        return read_to
    with run.store.snapshot() as snapshot:
        latest: datetime | None = snapshot.engine.value(f"""SELECT max(observed_at) FROM jobs
            WHERE coalesce(cluster = {literal(cluster)}, TRUE)""")
    return latest


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def _floor(moment: datetime) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // INTERVAL_S * INTERVAL_S, UTC)
