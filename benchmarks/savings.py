"""Checks `nodewise savings` against what the simulator planted.

    python benchmarks/savings.py [FIRST_SEED [SEEDS]]

Each seed is simulated twice: once with users who heed advice, and once with none who do. In both,
users have bad spells that pass by themselves, and are told after a bad week. With an even seed
everyone can be told, so peers come from earlier months. With an odd one, half of the users can.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import nodewise
from nodewise.simulator import simulate
from nodewise.simulator.advising import Advising


def site(folder: Path, seed: int, gain: float) -> tuple[nodewise.Workspace, dict[str, float]]:
    """Returns a workspace, and the GPU-hours that telling each user really saved."""
    plan = Advising(gain=gain, days=56, reach=0.5 if seed % 2 else 1, spells=0.15)
    made = simulate(folder, jobs=12_000, nodes=24, days=150, seed=seed, steps=False, advising=plan)
    workspace = nodewise.open(folder / "workspace")
    workspace.ingest(made.jobs_file, strict=True)
    for at in {told.at for told in made.advised}:
        workspace.advised([told.user for told in made.advised if told.at == at], on="gpus", at=at)
    return workspace, {told.user: told.saved_gpu_hours for told in made.advised}


def judge(workspace: nodewise.Workspace, truths: dict[str, float]) -> Counter[str]:
    """Prints one site's estimate beside its truth, and returns what is counted of it."""
    result = workspace.savings()
    figures, rows = result.figures, result.table("users").rows
    idle = [row for row in rows if row["waste"] == "idle GPUs" and row["comparable_users"]]
    truth = sum(truths[row["user_name"]] for row in idle)
    saved, low, high = (figures[f"saved_gpu_hours{end}"] for end in ("", "_low", "_high"))
    if saved is None:
        return Counter({"cannot tell": 1})
    print(f"{len(idle):3} users: {saved:7,.0f} ({low:7,.0f} to {high:7,.0f}), truly {truth:7,.0f}")
    return Counter({
        "claims a saving": figures["verdict"] == "saved",
        "interval holds the truth": low <= truth <= high,
        "interval is above the truth": low > truth,
        "estimated GPU-hours": round(saved),
        "true GPU-hours": round(truth),
        "true GPU-hours, with users not compared": round(sum(truths.values())),
        "GPU-hours by before and after": round(sum(
            (row["before_share"] - row["after_share"]) * row["after_hours"] for row in idle)),
    })  # fmt: skip


def main(first: int = 1, seeds: int = 20) -> None:
    """Prints the counts with and without a planted improvement."""
    for name, gain in (("planted", 0.8), ("none planted", 0.0)):
        counts: Counter[str] = Counter()
        for seed in range(first, first + seeds):
            with tempfile.TemporaryDirectory() as folder:
                counts.update(judge(*site(Path(folder), seed, gain)))
        print(f"{name}, {seeds} seeds: {dict(counts)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
