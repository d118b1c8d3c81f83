"""This module reads one log for several trained models, so that they can be compared on it.

Each model must get the log as its own training data was read, since models may differ in what they
take for a skill. Yet all must end up with the same responses, in the same order.

An export's `notes` record how its training data was read: `reading` has the flags, `columns` the
column of each role, and `precedent` what cleaning inferred, such as which rows are copies.
"""

from collections.abc import Mapping
from dataclasses import replace

from ktray.data.interactions import Interactions, SkillSource
from ktray.data.options import ReadOptions
from ktray.data.sources import Data
from ktray.errors import InputError
from ktray.export.notes import ExportNotes
from ktray.serving.loading import LoadedExport
from ktray.serving.rereading import read_for_prediction

# The fields of `InferredOptions` that decide which responses a log has, and in what order.
_CLEANING_DECISIONS = (
    "rules",
    "has_dates",
    "newest_first",
    "copy_patterns",
    "copied_skills",
    "sorted_ties",
    "ties_are_bundles",
)


def align_cleaning_rules(exports: dict[str, LoadedExport]) -> dict[str, LoadedExport]:
    """Make each model from an older ktray clean a log as the first newer one in `exports` does.

    The older rules (`uses_format_2_rules`) keep rows that give answers away, such as copies. The
    two models would be scored on different responses, and the older one too highly. If no model is
    newer, nothing changes.
    """
    newer_exports = [export for export in exports.values() if not export.uses_format_2_rules]
    if not newer_exports:
        return exports
    aligned = dict(exports)
    for name, export in exports.items():
        if export.uses_format_2_rules:
            aligned[name] = _with_cleaning_of(export, newer_exports[0].notes)
    return aligned


def read_for_each_model(
    exports: Mapping[str, LoadedExport], first_log: Interactions, data: Data, flags: ReadOptions
) -> dict[str, Interactions]:
    """Return `data` as each model reads it, and refuse if the models get different responses.

    `first_log` is `data` as already read for the first model. It is reused where possible.
    """
    first_name, *other_names = exports
    logs = {first_name: first_log}
    for name in other_names:
        if _would_read_the_same(exports[name], exports[first_name], first_log):
            logs[name] = first_log
        else:
            logs[name] = read_for_prediction(exports[name], data, flags)
        if not have_same_responses(logs[name], first_log):
            raise InputError(
                f"{name} and {first_name} were trained on data read in different ways, which here "
                "give different responses. Give reading flags such as --pass-mark, which apply to "
                "both, or evaluate the output of ktray data convert."
            )
    return logs


def _with_cleaning_of(export: LoadedExport, source: ExportNotes) -> LoadedExport:
    """Return a copy of `export` that keeps, merges and orders a log's rows as `source` does.

    `source` is another model's notes. All else, such as which column is the skill, is unchanged.
    """
    notes = export.notes
    decisions = {name: getattr(source.precedent, name) for name in _CLEANING_DECISIONS}
    changes = {
        "precedent": replace(notes.precedent, **decisions),
        "reading": replace(notes.reading, merge_repeats=source.reading.merge_repeats),
    }
    return replace(export, notes=notes.model_copy(update=changes))


def _would_read_the_same(
    export: LoadedExport, other: LoadedExport, other_log: Interactions
) -> bool:
    """Tell whether reading the data for `export` is sure to give `other_log`, read for `other`."""
    # If the log has no skills, or the table of --items lacks some, they are filled in from the
    # model's own vocabulary. Two models can then differ even though their options are equal.
    may_use_vocabulary = other_log.options.items or other_log.skill_source == SkillSource.TRAINING
    if may_use_vocabulary:
        return False
    return (
        export.notes.reading == other.notes.reading
        and export.notes.columns == other.notes.columns
        and export.notes.precedent == other.notes.precedent
    )


def have_same_responses(log: Interactions, other_log: Interactions) -> bool:
    """Tell whether two readings kept the same rows, with the same students, outcomes and order."""
    columns = ["student", "correct", "row"]
    return log.table[columns].equals(other_log.table[columns])
