"""A table of GPU samples, with a row for each GPU and time."""

from collections.abc import Sequence

from nodewise.sources.base import InputFile, Intake, ReadOptions, Source
from nodewise.sources.gpu.columns import METRICS, VOCABULARY
from nodewise.sources.gpu.nvidia_smi import is_nvidia_smi
from nodewise.sources.gpu.sample_files import read_samples


def _detect(file: InputFile, options: ReadOptions) -> bool:
    if (layout := VOCABULARY.layout(file, options)) is None or is_nvidia_smi(layout.names):
        return False
    found = VOCABULARY.found_in(layout.names, options)
    return "sampled_at" in found and bool(found & METRICS.keys())


def _read(files: Sequence[InputFile], intake: Intake) -> None:
    read_samples(files, intake, lambda file: intake.options.node)


SOURCE = Source("gpu-samples", "a table of GPU samples", _detect, _read)
