"""Loads files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nodewise.domain.errors import InputError, require_choice
from nodewise.domain.progress import Progress
from nodewise.domain.result import Result
from nodewise.domain.units import count
from nodewise.loading.anonymise import ANONYMISED_MARK
from nodewise.loading.conflicts import OnConflict
from nodewise.loading.load import staging_for, store_staged
from nodewise.loading.rejects import describe_rejects
from nodewise.loading.staging import Staging
from nodewise.loading.summary import some_of
from nodewise.sources.base import InputFile, ReadOptions
from nodewise.sources.files.opening import Inputs, open_inputs
from nodewise.sources.registry import SCHEDULER_OF_FORMAT, SOURCES, source_for
from nodewise.sources.tables.mistakes import check_mapping, explain_unrecognised
from nodewise.store.manifest import read_manifest
from nodewise.store.storage import Store


def ingest(
    store: Store,
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    format_name: str | None,
    strict: bool,
    anonymise: bool,
    on_conflict: OnConflict,
    progress: Progress,
) -> Result:
    """Reads every file, then stores all of them in one transaction."""
    if format_name:
        require_choice("format", format_name, [source.name for source in SOURCES])
    with staging_for(store, options, progress) as staging:
        inputs = open_inputs(paths, staging)
        formats = _formats(paths, inputs, options, format_name)
        check_mapping(formats, options)
        for file, name in formats.items():
            staging.begin(file, name)
            staging.files[file].scheduler = SCHEDULER_OF_FORMAT.get(name)
        for source in SOURCES:
            if files := [file for file, name in formats.items() if name == source.name]:
                source.read(files, staging)
        _require_good_rows(staging, inputs)
        result = store_staged(
            store,
            staging,
            cluster=options.cluster,
            strict=strict,
            anonymise=anonymise,
            on_conflict=on_conflict,
            subject=some_of([path.name or str(path) for path in paths])
            + f" --cluster {options.cluster}" * bool(options.cluster),
        )
    notes = [*inputs.notes, *result.notes]
    if inputs.skipped:
        skipped = count(len(inputs.skipped), "file")
        notes.append(
            f"Skipped {skipped} with no records in a known format: {some_of(inputs.skipped)}."
        )
    if ANONYMISED_MARK in read_manifest(store.root).marks:
        notes.append("This workspace is anonymised: users, accounts and job names are pseudonyms.")
    return replace(result, notes=notes)


def _require_good_rows(staging: Staging, inputs: Inputs) -> None:
    """Refuses a file that gave no row, unless it is skipped or a folder's, and others gave some."""
    fruitful = [file for file, it in staging.files.items() if it.joined or it.rows.total()]
    for file, tally in staging.files.items():
        if file in fruitful or (fruitful and (tally.is_skipped or file in inputs.optional)):
            continue
        if tally.rejected:
            raise InputError(
                f"{describe_rejects(staging, file)} and no good one, so nothing was loaded. "
                "Correct it, or say how to read it with --format, --columns or --map."
            )
        fix = "Leave it out, or name its folder." if fruitful else "Check how it was written."
        raise InputError(
            " ".join([f"{file.name} holds no record, so nothing was loaded.", *tally.notes, fix])
        )


def _formats(
    paths: Sequence[Path], inputs: Inputs, options: ReadOptions, format_name: str | None
) -> dict[InputFile, str]:
    """Returns the format of each file to read, and adds the others to those skipped."""
    formats, unrecognised = {}, []
    for file in inputs.files:
        try:
            formats[file] = source_for(file, options, format_name).name
        except InputError as error:
            if file not in inputs.optional:
                raise explain_unrecognised(file, options) or error from None
            unrecognised.append((file, error))
    inputs.skipped[:0] = [file.name for file, _ in unrecognised]
    if formats:
        return formats
    if len(unrecognised) == 1:
        file, refusal = unrecognised[0]
        raise explain_unrecognised(file, options) or refusal
    held = f"only {some_of(inputs.skipped)}" if inputs.skipped else "no files"
    raise InputError(
        f"There are no records that nodewise recognises in {some_of(list(map(str, paths)))}, "
        f"which holds {held}: name a file of records, such as sacct's output."
    )
