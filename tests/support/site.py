"""A small site for the web's tests, where everything of one user's is easy to spot."""

from support.records import at, job, load
from support.server import USER_HEADER

GIB = 2**30
SETTINGS = f"""
[site]
timezone = "UTC"
[engine]
threads = 1
[web]
user_header = "{USER_HEADER}"
operators = ["root"]
leads = {{ physics = ["pat"] }}
"""
HOSTILE_NAME = "=1+1<script>alert(1)</script>\x1b[2J"
# Each of zelda's jobs has all of these, and nothing else in the site has any.
SECRETS = {"user": "zelda", "account": "zoology", "name": "zebrafish", "job_id": "7654321"}
JOBS_EACH = 40
OWNERS = {
    "alice": ("physics", "train", 1000),
    "bob": ("physics", "fold", 2000),
    "pat": ("teaching", "marking", 3000),
    SECRETS["user"]: (SECRETS["account"], SECRETS["name"], int(SECRETS["job_id"]) * 100),
}
NODES = ("gpu01", "gpu02", "gpu03", 'odd"\\node')


def jobs():
    """Each user's jobs hold one GPU for two hours, and every fourth fails."""
    rows = [
        job(
            first + n, start=n * 12 + place, hours=2, user_name=user, account=account,
            job_name=name, partition_name="gpu", nodes=[NODES[(n // 4 + place) % 4]], node_count=1,
            state="FAILED" if n % 4 == 0 else "COMPLETED", exit_code=int(n % 4 == 0),
            time_limit_s=86400.0, mem_bytes=200 * GIB, mem_peak_bytes=GIB, cpu_used_s=100.0,
            gpu_model="a100", gpu_util=0.0 if n % 2 else 0.6, gpu_mem_peak_bytes=2 * GIB,
        )
        for place, (user, (account, name, first)) in enumerate(OWNERS.items())
        for n in range(JOBS_EACH)
    ]  # fmt: skip
    rows[1]["job_name"] = HOSTILE_NAME
    return rows


def load_site(workspace):
    machine = {"gpu_model": "a100", "gpus": 4.0, "cpus": 32.0, "mem_bytes": 256 * GIB}
    machine |= {"gpu_mem_bytes": 40 * GIB, "partitions": ["gpu"]}
    down = {"started_at": at(50), "ended_at": at(55), "category": "DOWN", "reason": "GPU lost"}
    load(
        workspace,
        jobs=jobs(),
        nodes=[{"node": name, **machine} for name in NODES],
        node_events=[{"node": "gpu01", **down}],
    )
    return workspace
