"""The text that sacct prints, in any of its shapes."""

from functools import partial

from nodewise.domain.errors import InputError
from nodewise.sources.base import InputFile, Intake, ReadOptions, Source, each_file
from nodewise.sources.slurm.accounting.records import Records
from nodewise.sources.slurm.sacct.delimited import delimited_cells
from nodewise.sources.slurm.sacct.fixed_width import read_fixed_width
from nodewise.sources.slurm.sacct.layout import (
    Layout,
    find_opening,
    lacks_only_ids,
    unknown_columns,
)
from nodewise.sources.slurm.sacct.parse_warnings import ParseWarnings
from nodewise.sources.slurm.sacct.sealed import sealed_cells
from nodewise.sources.slurm.sacct.sections import read_sections, without_cut_record

# What stays unknown without any of these columns.
_NEEDS = {
    "outcomes": ("State",),
    "hours": ("Elapsed", "ElapsedRaw", "End"),
    "GPUs": ("AllocTRES", "ReqTRES", "AllocGRES"),
}


def starts_as_dump(file: InputFile, options: ReadOptions) -> bool:
    """Returns whether the first line is sacct's, so that what users wrote below it has no say."""
    opening = find_opening(file.head_lines, options)
    if opening is None or opening.skipped_lines > 1 + bool(opening.layout.spans):
        return False
    return opening.is_surely_sacct and not unknown_columns(opening.layout)


def _detect(file: InputFile, options: ReadOptions) -> bool:
    opening = find_opening(file.head_lines, options)
    return opening.is_surely_sacct if opening else lacks_only_ids(file.head_lines, options)


def _read(file: InputFile, intake: Intake) -> None:
    opening = find_opening(file.head_lines, intake.options)
    if opening is None:
        raise InputError(_why_unreadable(file, intake.options))
    warnings = ParseWarnings()
    with Records(intake, file) as records:
        for found in read_sections(file, opening, intake):
            section = without_cut_record(found, records) if found.is_unended else found
            if section.layout.spans:
                read_fixed_width(section, records, warnings)
            elif section.data and section.layout.is_sealed:
                records.add(partial(sealed_cells, section, records))
            elif section.data:
                records.add(partial(delimited_cells, section, file.name, records, warnings))
    for note in (*warnings.notes(), *_column_notes(opening.layout)):
        intake.note(file, note)


def _why_unreadable(file: InputFile, options: ReadOptions) -> str:
    if lacks_only_ids(file.head_lines, options):
        return (
            f"{file.name} is sacct's output without a JobID column, so its jobs cannot be told "
            "apart, or from their steps. Add JobID to sacct's -o and dump them again."
        )
    if options.columns:
        return (
            f"No line of {file.name} fits the {len(options.columns)} columns given with --columns. "
            "Give the list that followed sacct's -o, which must include JobID."
        )
    return (
        f"{file.name} has no sacct header with a JobID column. "
        "Name its columns with --columns, as they followed sacct's -o."
    )


def _column_notes(layout: Layout) -> list[str]:
    notes = []
    if unknown := unknown_columns(layout):
        notes.append(
            f"Ignored the columns {', '.join(name[:40] for name in unknown[:10])}, which are not "
            "sacct's. To read one, name it with --map THEIRS=OURS."
        )
    lacking = {what: names[0] for what, names in _NEEDS.items() if not {*names} & {*layout.names}}
    if lacking:
        *others, last = lacking
        notes.append(
            f"Its jobs' {', '.join(others)}{' and ' * bool(others)}{last} are unknown. "
            f"Add {','.join(lacking.values())} to sacct's -o."
        )
    return notes


SOURCE = Source("sacct", _detect, each_file(_read))
