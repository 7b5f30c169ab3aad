"""Brings a workspace up to date with a cluster: what is there, and what has gone since."""

from pathlib import Path

from nodewise.domain import states
from nodewise.domain.sql import is_in, literal
from nodewise.domain.units import count
from nodewise.sources.base import InputFile
from nodewise.sources.kubernetes.client import ExpiredError, KubernetesClient
from nodewise.sources.kubernetes.objects import DELETED_NOTE, Handover, Snapshot
from nodewise.sources.live.retry import with_retries
from nodewise.sources.live.run import LiveIntake, LiveRun, require_own_name


def sync_kubernetes(run: LiveRun) -> None:
    """Lists the nodes and the pods, then watches from the last sync for the pods that went."""
    client, file = KubernetesClient(run.name, run.target), InputFile(run.name, Path(), False)

    def read() -> tuple[Snapshot, str]:
        seen = Snapshot(file, run.settings.kubernetes.user_labels)
        client.list_all("nodes", seen.take)
        version = client.list_all("pods", seen.take)
        # Only now, so that no pod can go unseen between the two.
        try:
            for event in client.deleted_pods(run.place.get("version", version), version):
                seen.take(event)
        except ExpiredError:
            run.notes.append(
                f"{run.name} had forgotten what happened since the last sync, so pods that came "
                "and went in that time are missing. Sync it every minute or two."
            )
        return seen, version

    run.progress(f"Reading the pods of {run.name}")
    seen, version = with_retries(read, run.target.retries)
    seen.seen_at = max(run.now, seen.seen_at or run.now)
    if "version" not in run.place:
        run.notes.append(
            f"{run.name} keeps no history: it begins with the pods that are there now."
        )
        with run.load(run.cluster) as intake:
            intake.begin(file, run.name)
            Handover(intake, None).add_pods(seen, with_queue=False)
            require_own_name(run, intake)
            intake.incoming.clear()
    with run.load(run.cluster) as intake:
        intake.begin(file, run.name)
        handover = Handover(intake, None)
        handover.add_nodes(seen)
        handover.add_pods(seen, with_queue=True)
        listed = {node["node"] for node in seen.nodes}
        gone = [it for it in handover.outages.values() if it["node"] not in listed]
        handover.add_outages(seen, [it | {"ended_at": run.now} for it in gone])
        _end_unseen(run, intake, seen)
        run.place |= {"version": version, "cluster": run.cluster}
        run.reach(run.now)


def _end_unseen(run: LiveRun, intake: LiveIntake, seen: Snapshot) -> None:
    """A pod that went unwatched counts until it was last seen, and as neither good nor bad."""
    there = f"SELECT job_id_raw FROM {intake.incoming.get('jobs', 'jobs WHERE FALSE')}"
    unread = [reject["_text"] for reject in seen.rejects]
    gone = intake.engine.keep(f"""
        SELECT job_id, job_id_raw, family_id, submitted_at, started_at, 'DELETED' AS state,
            observed_at AS ended_at
        FROM jobs ANTI JOIN ({there}) USING (job_id_raw)
        WHERE cluster = {literal(run.cluster)} AND NOT {is_in("job_id", unread)}
            AND {is_in("state", (*states.WAITING, *states.ACTIVE))}""")
    if pods := intake.engine.value(f"SELECT count(*) FROM {gone}"):
        intake.add("jobs", seen.file, f"FROM {gone}")
        run.notes.append(f"{count(pods, 'pod')} of {run.name} went unseen. {DELETED_NOTE}")
