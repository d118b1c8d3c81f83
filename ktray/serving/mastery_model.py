"""Find the model that gives a run's mastery: its `irt`, whichever model is the default."""

import os

from ktray.errors import InputError, without_secrets
from ktray.models.registry import IRT
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row, read_leaderboard
from ktray.serving.loading import LoadedExport, load_export
from ktray.shell import shell_command
from ktray.storage import Location


class NoMasteryModel(InputError):
    """The run or the file has no `irt`. The message says how to get one."""


def gives_mastery(export: LoadedExport) -> bool:
    """Tell whether every member of the export is an `irt`."""
    members = export.module.members.children()
    return all(hasattr(member.model, "live_mastery") for member in members)


def load_mastery_model(run_or_export: str | os.PathLike[str]) -> LoadedExport:
    """Load a run's `irt`, or an export file if it is one. Otherwise raise `NoMasteryModel`."""
    if not Location.parse(run_or_export).is_folder():
        export = load_export(run_or_export)
        if not gives_mastery(export):
            file = without_secrets(os.fspath(run_or_export))
            raise NoMasteryModel(
                f"Mastery comes from the model {IRT}, and {file} is an export of "
                f"{export.notes.model}. Name the run folder, or its models/{IRT}.pt."
            )
        return export

    run = RunFolder.open(run_or_export)
    find_model_row(run, None)  # It refuses a run that has no results yet.
    if IRT not in read_leaderboard(run)["model"].tolist():
        words = ["ktray", "search", "--resume", "--results", str(run.root.parent)]
        command = shell_command([*words, "--name", run.name, "--model", IRT])
        raise NoMasteryModel(
            f"Mastery comes from the model {IRT}, which the run {run.name} lacks. "
            f"To add it, run: {command}"
        )
    return load_export(run_or_export, IRT)
