"""The registry of file formats, and detection."""

from importlib import import_module

from nodewise.domain.errors import InputError, require_choice
from nodewise.sources.base import InputFile, ReadOptions, Source
from nodewise.sources.pbs import accounting as pbs_log
from nodewise.sources.schedulers import SCHEDULERS
from nodewise.sources.slurm import sacct

# Detection asks in this order, so a specific format comes before a general one. Readers run in
# it too, so jobs can draw on the inventory, and samples on the jobs.
_MODULES = (
    "kubernetes.objects",
    "pbs.nodes",
    "pbs.accounting",
    "pbs.qstat",
    "lsf.accounting",
    "lsf.bjobs",
    "lsf.hosts",
    "slurm.nodes",
    "slurm.limits",
    "slurm.queue",
    "slurm.associations",
    "tables.nodes",
    "unity",
    "pai.reader",
    "slurm.jobs_json",
    "slurm.events",
    "slurm.sacct",
    "swf",
    "tables.jobs",
    "tables.budgets",
    "tables.events",
    "gpu.dmon",
    "gpu.samples",
    "gpu.nvidia_smi",
    "gpu.xid",
)
SOURCES: tuple[Source, ...] = tuple(
    import_module(f"nodewise.sources.{module}").SOURCE for module in _MODULES
)
SCHEDULER_OF_FORMAT = {
    source.name: folder
    for module, source in zip(_MODULES, SOURCES, strict=True)
    if (folder := module.partition(".")[0]) in SCHEDULERS
}


def source_for(file: InputFile, options: ReadOptions, format_name: str | None) -> Source:
    """Returns the source called `format_name`, or else the one that recognises the file."""
    by_name = {source.name: source for source in SOURCES}
    if format_name:
        return by_name[require_choice("format", format_name, by_name)]
    if pbs_log.starts_as_log(file):
        return pbs_log.SOURCE
    if sacct.starts_as_dump(file, options):
        return sacct.SOURCE
    for source in SOURCES:
        if source.detect(file, options):
            return source
    raise InputError(
        f"{file.name} is not in a format that nodewise recognises: if it has no header, name its "
        "columns with --columns, and if it has its own column names, translate them with --map."
    )
