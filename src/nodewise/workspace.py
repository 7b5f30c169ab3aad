"""The public Python API."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nodewise.domain.errors import ArgumentError
from nodewise.domain.progress import Progress, silent
from nodewise.questions.charging import ChargingMethods
from nodewise.questions.general import GeneralMethods
from nodewise.questions.loading import LoadingMethods
from nodewise.questions.node_risk import NodeRiskMethods
from nodewise.questions.reports import ReportMethods
from nodewise.questions.savings import SavingsMethods
from nodewise.questions.upkeep import UpkeepMethods
from nodewise.questions.usage import UsageMethods
from nodewise.render.notebook import show_results_as_html

if TYPE_CHECKING:
    from nodewise.domain.result import Result

show_results_as_html()


class Workspace(
    LoadingMethods,
    UpkeepMethods,
    GeneralMethods,
    UsageMethods,
    NodeRiskMethods,
    ReportMethods,
    ChargingMethods,
    SavingsMethods,
):
    """A site's records, settings and models. Get one from `nodewise.open`.

    It needs no closing, and takes no lock to read. Each call reads the data as it is then, even
    while another process loads more.

    A method that takes a `selection` also takes its parts as keywords, as the command takes them
    as options: `waste(since="30d", user="ada")`. A keyword replaces that part of the selection.
    """

    def __repr__(self) -> str:
        return f"nodewise.open({str(self.path)!r})"


def open(
    path: str | os.PathLike[str] | None = None,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Workspace:
    """Opens a workspace. The first ingest creates it.

    Args:
        path: Its folder. By default `NODEWISE_WORKSPACE`, or else the user's data folder.
        engine: `duckdb` or `spark`, in place of the setting `engine.name`.
        progress: Called during long work with the step, and the share done if that is known.

    Raises:
        NodewiseError: It is unreadable or in a newer format, or its settings are wrong.
    """
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress takes a function such as print, not {progress!r}.")
    return Workspace(_folder(path), progress or silent, engine)


def explain_log(
    *files: str | os.PathLike[str], workspace: str | os.PathLike[str] | None = None
) -> "Result":
    """Says why a job failed, from its output. It needs no workspace.

    Args:
        *files: Logs, plain or packed with gzip. The table `logs` has a row for each.
        workspace: The folder whose settings hold the site's own signatures, as for `open`.

    Raises:
        NodewiseError: A file cannot be read, or the settings are wrong.
    """
    from nodewise.analyses.logs.explain import explain_logs
    from nodewise.domain.settings.file import SETTINGS_FILE, read_settings

    if not files or not all(isinstance(file, str | os.PathLike) for file in files):
        raise ArgumentError("Name one or more log files, such as slurm-4711.out.")
    folder = Path(os.path.expanduser(_folder(workspace)))  # noqa: PTH111
    return explain_logs(files, read_settings(folder / SETTINGS_FILE).logs)


def _folder(path: str | os.PathLike[str] | None) -> Path:
    return Path(path or os.environ.get("NODEWISE_WORKSPACE") or default_folder())


def default_folder() -> Path:
    """Returns the workspace of a user who names none."""
    from platformdirs import user_data_path

    return user_data_path("nodewise") / "workspace"
