"""`explain log` on a large log."""

import json
from collections.abc import Iterator

from benchmarks.speed.data import Data
from benchmarks.speed.measuring import Line, about, median_of, nodewise

_STEP = "\x1b[32mINFO\x1b[0m rank {rank}: step {step} loss 0.{step} error rate 0.2\n"
_BAR = "\r 12%|#    | {step}/9999 [01:02<08:00, 2.71it/s]"
_CAUGHT = "Traceback (most recent call last):\nConnectionResetError: [Errno 104] reset\n"
_END = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory.\n"


def measure(data: Data) -> Iterator[Line]:
    """Explains a log of steps, colours, bars of 450 KB, and errors that were survived."""
    steps = "".join(_STEP.format(rank=n % 8, step=n) for n in range(9999))
    epoch = _CAUGHT + steps + "".join(_BAR.format(step=n) for n in range(9999)) + "\n"
    log = data.folder / "job.log"
    data.folder.mkdir(parents=True, exist_ok=True)
    log.write_text(epoch * round(1e8 * data.scale / len(epoch)) + _END)
    found = median_of(3, lambda: nodewise(data.folder, "explain", "log", log, "-o", "json"))
    if json.loads(found.output)["figures"]["cause"] != "gpu_memory":
        raise RuntimeError("The planted cause was not found.")
    work, peak_mib = f"Explain a log of {log.stat().st_size / 1e6:.0f} MB", 1024 * found.peak_gib
    log.unlink()
    is_met = about(found.wall_s, 2) and peak_mib < 200
    yield Line(
        work, f"{found.wall_s:.2f} s, {peak_mib:.0f} MiB", "about 2 s, under 200 MiB", is_met
    )
