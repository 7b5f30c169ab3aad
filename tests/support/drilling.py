"""A site whose figures are awkward to divide among jobs, and the check that jobs add up."""

import csv
import io
from urllib.parse import parse_qs, urlsplit

from support.records import at, job, load
from support.server import USER_HEADER, as_user
from support.site import GIB

SETTINGS = f"""
[site]
timezone = "Europe/Berlin"
[engine]
threads = 1
[prices]
gpu_models = {{ a100 = 1.5, "a100-80g" = 3 }}
[energy]
kwh_price = 0.2
carbon_g_per_kwh = 300
[web]
user_header = "{USER_HEADER}"
operators = ["root"]
leads = {{ physics = ["pat", "prof"] }}
"""
# The lead `pat` also has jobs outside the account, and `prof` has none at all.
ROLES = {"operator": as_user("root"), "lead": as_user("pat"), "user": as_user("ann"), "public": {}}
_OWNERS = (
    ("ann", "physics"),
    ("bob", "physics"),
    ("pat", "physics"),
    ("pat", None),
    ("ann", "art"),
)
_STATES = ("COMPLETED", "FAILED", "COMPLETED", "TIMEOUT", "NODE_FAIL", "COMPLETED", "OUT_OF_MEMORY")
_MODELS = {"n1": "a100", "n2": "a100", "n3": "a100-80g"}


def load_awkward(workspace):
    """Jobs cross midnights and a month's end, span nodes, lack accounts or are refunded."""
    jobs = []
    for n in range(105):
        (user, account), nodes = _OWNERS[n % 5], (["n1"], ["n1", "n2"], ["n3"])[n % 3]
        state, hours = _STATES[n % 7], 0.05 if n % 14 == 1 else 5 + n % 4
        jobs.append(job(
            n + 1, start=n * 9.5, hours=hours, user_name=user, account=account, state=state,
            exit_code=int(state == "FAILED"), qos=("normal", "long")[n % 2], partition_name="gpu",
            nodes=nodes, node_count=len(nodes), gpus=2.0, gpu_model=_MODELS[nodes[0]], cpus=8.0,
            gpu_util=(0.05, 0.7, 0.4, None)[n % 4], cpu_used_s=9000.0 * hours, energy_j=4e6 * hours,
            mem_bytes=200 * GIB, mem_peak_bytes=9 * GIB, gpu_mem_peak_bytes=(n % 6) * GIB,
            time_limit_s=9 * 3600.0, submitted_at=at(n * 9.5 - 1),
        ))  # fmt: skip
    machine = {"gpus": 4.0, "cpus": 32.0, "mem_bytes": 256 * GIB, "partitions": ["gpu"]}
    nodes = [{"node": node, "gpu_model": model, **machine} for node, model in _MODELS.items()]
    down = {"node": "n3", "started_at": at(1), "ended_at": at(5), "category": "DOWN"}
    load(workspace, jobs=jobs, nodes=nodes, node_events=[down])
    return workspace


def sum_of_jobs(server, headers, link):
    """Returns the key that a link is about and its sum over the jobs' CSV, if it is a sum."""
    query = parse_qs(urlsplit(link).query)
    (key,) = query.get("behind", ["jobs"])
    if "jobs.sort" in query or not key.endswith(("jobs", "hours", "cost", "kwh", "kg")):
        return None
    text = server.stranger.get("/api/jobs.csv", params=query, headers=headers).text
    return key, sum(
        float(1 if key == "jobs" else row[key]) for row in csv.DictReader(io.StringIO(text))
    )
