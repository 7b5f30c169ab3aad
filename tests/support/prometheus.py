"""A real Prometheus on loopback, back-filled with samples of the DCGM exporter's metrics."""

import json
import socket
import subprocess
from collections import defaultdict
from contextlib import contextmanager

import httpx

from support import needs
from support.slurm import wait_until


def series(metric, node, gpu, points, **labels):
    """One series. `metric` follows `DCGM_FI_`, and `points` are (epoch seconds, value)."""
    labels = {"Hostname": node, "gpu": gpu, "modelName": "NVIDIA A100-SXM4-80GB", **labels}
    return f"DCGM_FI_{metric}", labels, list(points)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def prometheus_server(folder, every_series, *options, config=None):
    """Starts a server that holds the series, and yields its URL."""
    by_metric = defaultdict(list)
    for name, labels, points in every_series:
        listed = ",".join(f'{label}="{value}"' for label, value in labels.items())
        by_metric[name] += [f"{name}{{{listed}}} {value} {time}\n" for time, value in points]
    text = "".join(line for lines in by_metric.values() for line in lines)
    (folder / "samples.om").write_text(f"{text}# EOF\n")
    (folder / "prometheus.yml").write_text(json.dumps(config or {"scrape_configs": []}))
    backfill = "tsdb create-blocks-from openmetrics --max-block-duration=168h samples.om data"
    promtool = [needs.program("promtool"), *backfill.split()]
    subprocess.run(promtool, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    command = [
        needs.program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=50y",
        f"--web.listen-address={address}",
        *options,
    ]

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(is_ready, "Prometheus")
            yield f"http://{address}"
        finally:
            server.kill()
