"""A small seeded history of jobs whose failures can be learnt."""

import numpy as np

from support.records import at

FAST = "[job_risk]\ntrials = 0\nrefit_growth_share = 0.2\n"


def history(jobs=1500, seed=0):
    """Users have good and bad spells; `flaky` mostly runs out of memory, and `solid` never fails.

    Times fall on a grid of 6 minutes, so that many ends and submissions coincide.
    """
    random = np.random.default_rng(seed)
    users = ["solid", "flaky", "u1", "u2", "u3"]
    broken = dict.fromkeys(users, False)
    rows, tick = [], 0
    while len(rows) < jobs:
        tick += int(random.integers(3))
        user, gpus = users[random.integers(5)], float(random.choice([1, 4]))
        broken[user] ^= random.random() < 0.06
        risk = {"solid": 0, "flaky": 0.85}.get(user, 0.8 if broken[user] else 0.08)
        first, tasks = len(rows) + 1, int(random.choice([1, 1, 1, 1, 3]))
        for task in range(tasks):
            state = "COMPLETED"
            if random.random() < risk:
                state = "OUT_OF_MEMORY" if user == "flaky" else "FAILED"
            start = tick + int(random.integers(2))
            rows.append(
                {
                    "job_id": f"{first}_{task}" if tasks > 1 else str(first),
                    "user_name": user,
                    "job_name": f"train{random.integers(9)}.sh",
                    "partition_name": "big" if gpus > 1 else "small",
                    "state": "CANCELLED" if random.random() < 0.08 else state,
                    "submitted_at": at(tick / 10),
                    "started_at": at(start / 10),
                    "ended_at": at((start + int(random.choice([0, 1, 3, 10, 90]))) / 10),
                    "time_limit_s": 36000.0,
                    "gpus": gpus,
                    "cpus": 4 * gpus,
                }
            )
    return rows
