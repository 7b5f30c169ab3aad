"""A site with every kind of record, and a call of everything that reads one."""

from datetime import timedelta

from nodewise import Selection
from nodewise.serving.served import ServedWorkspace
from nodewise.simulator import simulate
from support.records import job, load

ODD = "o'neil \\ ${env:HOME} `x` %_ ü"
_SAMPLED = """SELECT job_id, submitted_at, started_at, elapsed_s, gpus, nodes[1] AS node,
    coalesce(gpu_util, gpu_util_peak) AS used, gpu_mem_peak_bytes FROM jobs
    WHERE gpus > 0 AND elapsed_s BETWEEN 1200 AND 200000 ORDER BY ALL"""


def load_every_kind(workspace, folder):
    """A simulated cluster with telemetry over time, and a second one whose records have gaps."""
    workspace.ingest(*simulate(folder, jobs=3000, nodes=16, bad_nodes=2).files, strict=True)
    by_job, by_node = [], {}
    for run in workspace.sql(_SAMPLED).rows:
        step_s = max(600.0, run["elapsed_s"] // 4)
        for step in range(int(run["elapsed_s"] // step_s)):
            began = run["started_at"] + timedelta(seconds=step * step_s)
            usage = {"started_at": began, "interval_s": step_s, "covered_s": step_s}
            usage |= {"gpus": run["gpus"], "gpu_util": run["used"], "gpu_util_peak": run["used"]}
            usage["gpu_mem_peak_bytes"] = run["gpu_mem_peak_bytes"]
            by_job.append({"job_id": run["job_id"], "submitted_at": run["submitted_at"], **usage})
            by_node[run["node"], began] = {"node": run["node"], "gpu_temp_peak_c": 70.0, **usage}
    load(workspace, "simulated", job_usage=by_job, node_usage=list(by_node.values()))
    end = workspace.sql("SELECT max(observed_at) AS at FROM jobs").rows[0]["at"]
    shift = end - timedelta(days=3) - job(0)["started_at"]
    start = shift / timedelta(hours=1)
    gaps = [
        job(1, start, user_name=ODD, job_name=ODD, account=ODD, nodes=[ODD], state="FAILED"),
        job(2, start, 0, user_name=None, cpus=0.0, gpus=0.0, nodes=[], time_limit_s=0.0),
        job(3, start, gpus=3.0, gpu_model="a100+v100", gpus_by_model="a100=1,v100=2",
            nodes=["a1", "v1"], constraints=["a100|v100", "vram16"], gpu_mem_peak_bytes=2**33),
        job(4, start, nodes=["a1"], gpus=0.5, gpu_util=0.0, gpu_mem_peak_bytes=0, mem_bytes=0),
        job(5, start, state="PENDING", started_at=None, ended_at=None),
        job(6, start, submitted_at=None, gpus=None, cpus=None, state="TIMEOUT"),
        {"job_id": "7"},
        *(job(8001 + n, start + 6.5 * n, 6, gpus=2.0, job_name=ODD, nodes=["a1"], state="FAILED")
          for n in range(3)),
    ]  # fmt: skip
    machines = [{"node": "a1", "gpu_model": "a100", "gpus": 4.0}, {"node": "v1"}]
    load(workspace, "gaps", jobs=gaps, nodes=machines)
    tree = [{"account": ODD, "parent": "top", "grp_tres_mins": "cpu=60000,gres/gpu:a100=6000"}]
    budget = {"account": "top", "measure": "cost", "amount": 1e5, "renews": "year"}
    load(workspace, "gaps", accounts=tree, budgets=[budget])
    return workspace


def _one(workspace, column, condition):
    query = f"SELECT min({column}) AS found FROM jobs WHERE cluster = 'simulated' AND {condition}"
    return workspace.sql(query).rows[0]["found"]


def _user(workspace):
    return _one(workspace, "user_name", "gpus > 0 AND state = 'FAILED'")


def _node(workspace):
    return _one(workspace, "nodes[1]", "gpus > 0")


def _failed(workspace):
    return _one(workspace, "job_id", "gpus > 0 AND state = 'FAILED'")


def _waiting(workspace):
    query = "SELECT min(job_id_raw) AS found FROM queue WHERE reason = 'Resources'"
    return workspace.sql(query).rows[0]["found"]


def _savings(workspace):
    users = workspace.sql("SELECT DISTINCT user_name FROM jobs WHERE user_name < 'u02'").rows
    workspace.advised([row["user_name"] for row in users], at="15d")
    return workspace.savings()


def _served(workspace):
    served = ServedWorkspace(workspace.path)
    served._store = workspace._store
    return served


_MAIN, _GAPS = Selection(cluster="simulated"), Selection(cluster="gaps")
_PLAIN = ("waste", "vram", "hoarding", "efficiency", "queue", "failures", "advice", "jobs", "nodes")
_SOME_BREAKDOWNS = ("partition,qos", "node", "gpu-model", "month", "account", "node")


def _asking(method, *arguments, **options):
    return lambda workspace: getattr(workspace, method)(*arguments, **options)


# In an order that works: the model is trained before it is asked.
QUESTIONS = {
    "status": _asking("status"),
    **{name: _asking(name) for name in _PLAIN},
    **{f"{name} with gaps": _asking(name, _GAPS) for name in ("waste", "hoarding", "failures")},
    **{f"waste by {by}": _asking("waste", by=by) for by in ("node", "gpu-model", "month")},
    **{
        f"{name} by {by}": _asking(name, by=by)
        for name, by in zip(_PLAIN[1:7], _SOME_BREAKDOWNS, strict=True)
    },
    "waste in a window": lambda w: w.waste(
        Selection(since="9d", until="2d", node=_node(w), gpu_model=["a100", "h100", "v100", "l40s"])
    ),
    "vram of a user": lambda w: w.vram(Selection(user=_user(w))),
    "one rule": _asking("efficiency", rule="gpu_zero_use"),
    "jobs with odd text": _asking("jobs", Selection(user=ODD), search=ODD),
    "jobs behind a figure": _asking("jobs", behind="stranded_cost", limit=5),
    "jobs arranged": _asking("jobs", state="failed", where="gpus>0", sort="cost", offset=3),
    "job": lambda w: w.job(_failed(w), _MAIN),
    "capacity": _asking("capacity"),
    "runs": _asking("runs"),
    "run": lambda w: w.run("8001", _GAPS),
    "now": _asking("now"),
    "now in a partition": _asking("now", cluster="simulated", partition="v100"),
    "a pending job": lambda w: w.job(_waiting(w), _MAIN),
    "node": lambda w: w.node(_node(w), _MAIN),
    "place": _asking("place", _MAIN, gpus=1, time="02:00:00"),
    "train": _asking("train"),
    "predict": lambda w: w.predict(_MAIN, options="--gres gpu:1 --time 60", user=_user(w)),
    "model": _asking("model"),
    "running": _asking("running"),
    "overview": _asking("overview"),
    **{
        f"backtest_jobs {protocol}": _asking("backtest_jobs", protocol=protocol)
        for protocol in ("running", "published")
    },
    **{f"backtest_{of}": _asking(f"backtest_{of}") for of in ("nodes", "placement", "advice")},
    "savings": _savings,
    "warnings": _asking("warnings", record=False),
    "explain a job": lambda w: w.explain(_failed(w), _MAIN, kind="job"),
    "explain a node": lambda w: w.explain(_node(w), _MAIN, kind="node"),
    "statement": _asking("statement", since="20d"),
    "statement_bytes": _asking("statement_bytes", account=ODD, since="20d", format="html"),
    "budgets": _asking("budgets"),
    "report_bytes": lambda w: w.report_bytes(Selection(user=_user(w))),
    "search": lambda w: _served(w).search(q="r0"),
    "choices": lambda w: _served(w).choices(),
    "one viewer's jobs": lambda w: _served(w).limited_to(_user(w), [ODD]).jobs(),
}
