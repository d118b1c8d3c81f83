"""Find the model that gives a run's mastery: its `irt`, whichever model is the default."""

import os

from ktray.errors import InputError, without_secrets
from ktray.models.registry import IRT
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row, read_leaderboard
from ktray.runs.migrate import keeps_sessions_when_resumed
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.rereading import flag_words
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
    if not has_mastery_model(run):
        raise NoMasteryModel(f"Mastery comes from the model {IRT}, {_how_to_get_one(run)}")
    return load_export(run_or_export, IRT)


def has_mastery_model(run: RunFolder) -> bool:
    """Tell whether the run has an `irt` that works."""
    leaderboard = read_leaderboard(run)
    return bool(((leaderboard["model"] == IRT) & (leaderboard["status"] != "failed")).any())


def _how_to_get_one(run: RunFolder) -> str:
    """End a sentence about `irt` with why the run lacks it, and give a command that trains it."""
    record = run.read_record()
    results = ["--results", str(run.root.parent)]
    was_searched = IRT in record.spaces and record.state == "complete"
    # A resume needs a search with time left, its data's file, and the code of the user's models.
    # Nor should it cost the students their saved sessions.
    can_resume = (
        record.refit_of is None
        and record.settings.time_limit is None
        and record.settings.data is not None
        and not record.sources
        and keeps_sessions_when_resumed(record.format_version)
    )
    if can_resume and not was_searched:
        words = ["ktray", "search", "--resume", *results, "--name", run.name, "--model", IRT]
        return (
            f"which the run {run.name} lacks. To add it, and choose the default model anew, "
            f"run: {shell_command(words)}"
        )

    name = f"{run.name}-{IRT}"
    words = ["ktray", "search", "--data", record.settings.data or "FILE", "--model", IRT]
    for option, value in record.settings.reading.non_default_options.items():
        words += flag_words(option, value)
    words += [*results, "--name", name]
    # A run whose data was a DataFrame has no file to name.
    lead_in = "To do so" if record.settings.data else "With the run's log saved as FILE"
    fault = f"has no result in the run {run.name}" if was_searched else f"the run {run.name} lacks"
    return (
        f"which {fault}. Train it in a run of its own, {name}, and use that for mastery. "
        f"{lead_in}, run: {shell_command(words)}"
    )
