"""What a job needs of its nodes."""

from dataclasses import dataclass
from math import ceil, isfinite

from nodewise.domain.errors import ArgumentError
from nodewise.domain.times import DAY_S
from nodewise.risk.slurm_values import size_bytes, time_s


@dataclass(frozen=True)
class Request:
    """A job's needs on each of its nodes. None means that anything will do."""

    nodes: int
    gpus: float | None
    vram_bytes: float | None
    cpus: float | None
    mem_bytes: float | None
    time_s: float


def parse_request(
    *,
    nodes: int,
    gpus: float | None,
    vram: str | int | None,
    cpus: int | None,
    mem: str | int | None,
    time: str | float | None,
    names_a_model: bool,
) -> Request:
    """Returns the request that `sbatch`-style values state.

    Raises:
        ArgumentError: A value cannot be read, or they contradict each other.
    """
    for option, value, least in (("nodes", nodes, 1), ("gpus", gpus, 0), ("cpus", cpus, 1)):
        if value is not None and not least <= value < 1e9:
            raise ArgumentError(f"--{option} must be a number from {least} up, not {value}.")
    needs_gpu = vram is not None or names_a_model
    if gpus == 0 and needs_gpu:
        raise ArgumentError("--vram and --gpu-model need a GPU. Leave out --gpus 0.")
    if gpus is None and needs_gpu:
        gpus = nodes
    return Request(
        nodes=nodes,
        gpus=gpus if gpus is None or nodes == 1 else ceil(gpus / nodes),
        vram_bytes=_size("vram", vram, "G"),
        cpus=None if cpus is None else ceil(cpus / nodes),
        mem_bytes=_size("mem", mem, "M"),
        time_s=float(DAY_S) if time is None else _seconds(time),
    )


def _size(option: str, value: str | int | None, usual_unit: str) -> float | None:
    if value is None or (not isinstance(value, str) and value >= 0):
        return value
    if (size := size_bytes(str(value), usual_unit)) is None:
        raise ArgumentError(f"{value!r} is not a size for --{option}. Write 40G or 512M.")
    return size


def _seconds(value: str | float) -> float:
    seconds = float(time_s(value) or 0) if isinstance(value, str) else value
    if not (isfinite(seconds) and seconds > 0):
        raise ArgumentError(f"{value!r} is not a run time. Write 90, 12:00:00 or 2-00:00:00.")
    return seconds
