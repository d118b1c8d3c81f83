"""Decide what a resumed run may change.

It may raise its budget and add models. It may change nothing that would make its new trials
incomparable with its old ones: the data, the split, the seed, the metric, a search space or a
model's code.

`record` is the stored run's run.json. Of the two flags on time, `--time-budget` is for each model's
trials, and `--time-limit` is a deadline for the whole command.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ktray.data.dataset import DEMO, Dataset, summary
from ktray.data.named_sets import NAMED_SETS
from ktray.errors import InputError, KtrayError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.registry import ENSEMBLE, MODELS, NAMED_SPACES
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord, changed_code_error
from ktray.runs.settings import SearchSettings, flag
from ktray.runs.weights import SavedModel
from ktray.sequences.histories import Histories
from ktray.serving.loading import load_export
from ktray.shell import shell_command
from ktray.storage import Location
from ktray.tuning.space.spaces import Space, read_space_file

_FIXED_SETTINGS = ("seed", "metric", "split_seed", "test_after", "train_share")
_BUDGET_SETTINGS = ("trials", "max_epochs", "time_budget", "folds", "seeds")  # These may grow.
_ADVICE = "Leave it as it was, or start a new run under another --name."

# The sample on which a user's model is compared with its export:
_SAMPLE_STUDENTS = 20
_SAMPLE_RESPONSES_PER_STUDENT = 300
_PROBABILITY_TOLERANCE = 1e-4  # Compiled code may round differently from its source.


def merge_settings(record: RunRecord, requested: SearchSettings) -> SearchSettings:
    """Lay the flags of a resume over the run's stored settings, or refuse a forbidden change."""
    stored = record.settings
    changes = {name: getattr(requested, name) for name in requested.model_fields_set}
    _check_fixed_settings(stored, changes)
    _check_budget_not_lowered(stored, changes)
    _check_same_meaning_of_time(record, requested)

    if stored.trials is None and "trials" in changes:
        # The new --trials replaces any stored --time-limit, unless that flag is given again.
        changes.setdefault("time_limit", None)
    models = [*record.requested_models(), *changes.get("model", ())]
    changes["model"] = tuple(dict.fromkeys(models))
    # Of several --set flags for one hyperparameter, the last one wins.
    changes["set"] = _keep_last_of_duplicates([*stored.set, *requested.set])
    # Earlier --space files need not be read again, as run.json holds the spaces themselves.
    changes["space"] = requested.space
    changes["reading"] = dataclasses.replace(
        stored.reading, **requested.reading.non_default_options
    )
    return stored.model_copy(update=changes)


def all_space_files(record: RunRecord, requested_files: Sequence[str]) -> tuple[str, ...]:
    """List the --space files to store in run.json, so that its settings can repeat the whole run.

    They are the files stored already, and those of `requested_files` whose model is new to the run.
    """
    already_searched = {name.lower() for name in (*record.spaces, *record.settings.model)}
    files = list(record.settings.space)
    for path in dict.fromkeys(requested_files):
        space_file = read_space_file(path)
        # `read_space_file` has put `name` in lower case, but leaves `model` as it was written.
        name = space_file.name or space_file.model.lower()
        if name not in already_searched:
            files.append(path)
    return tuple(files)


def check_stored_files(stored: SearchSettings, flags: Mapping[str, Any]) -> None:
    """Refuse a resume that needs a stored path which leads nowhere, and is not given again.

    A run stores its paths as they were typed, so from another folder they may not be found.
    """
    is_named_set = stored.data in (DEMO, *NAMED_SETS)  # a built-in data set's name, and not a path
    paths = {
        "data": None if is_named_set else stored.data,
        "valid": stored.valid,
        "test": stored.test,
        "items": stored.reading.items,
    }
    problems = []
    for name, path in paths.items():
        is_needed = flags.get(name) is None
        if path and is_needed and not _is_reachable(path):
            problems.append(
                f"The run's stored {flag(name)} is {path!r}, which is not found from here. "
                f"Give {flag(name)} again, with the path that it has now, or the credentials that "
                "it needs."
            )
    if problems:
        raise InputError("\n".join(problems))


def check_same_data(record: RunRecord, dataset: Dataset) -> None:
    """Refuse responses, or a split of them, that differ from those of the stored run."""
    if dataset.data_hash != record.data_hash:
        raise InputError(
            f"The data has changed since the run began.\nThen: {record.data_summary}\n"
            f"Now: {summary(dataset)}\n{_ADVICE}"
        )
    if dataset.split_hash != record.split_hash:
        raise InputError(
            "The split has changed since the run began: the responses are the same, but some "
            f"students are in another part. Check --valid and --test. {_ADVICE}"
        )


def check_same_predictions(folder: RunFolder, histories: Histories) -> None:
    """Refuse a user's model whose current code, given the stored weights, differs from its export.

    The export is the compiled model that the run has saved. run.json also holds a hash of the code,
    but that misses a changed configuration file or environment variable. In runs from older
    releases it misses some edits of the code too.
    """
    # The sample is the first responses of the first few students.
    starts = histories.offsets[:-1][:_SAMPLE_STUDENTS]
    lengths = np.minimum(histories.lengths[:_SAMPLE_STUDENTS], _SAMPLE_RESPONSES_PER_STUDENT)
    sample = histories.cut(starts, lengths)
    for name in folder.saved_models():
        is_built_in = name in (*MODELS, *NAMED_SPACES, ENSEMBLE)
        if not is_built_in:
            _check_model_matches_export(folder, name, sample)


def check_same_spaces(record: RunRecord, spaces: Mapping[str, Space]) -> None:
    """Refuse a change to the search space of any model that the run has searched."""
    for model, stored in record.spaces.items():
        # Through JSON, as the stored one has been, so that tuples compare equal to lists.
        current = json.loads(json.dumps(spaces[model].as_written()))
        changes = []
        for name in stored | current:
            before = stored.get(name)
            after = current.get(name)
            if before != after:
                changes.append(
                    f"{name} was {_describe_entry(before)} and is now {_describe_entry(after)}"
                )
        if changes:
            raise InputError(
                f"The search space of {model} has changed: {'; '.join(changes)}. {_ADVICE}"
            )


def resume_command(folder: RunFolder, settings: SearchSettings) -> str:
    """Return the shell command that resumes the run, with the flags that run.json does not hold."""
    words = ["ktray", "search", "--resume"]
    words += ["--results", str(folder.root.parent), "--name", folder.name]
    for name, field in SearchSettings.model_fields.items():
        is_stored = not field.exclude
        if settings.was_given(name) and not is_stored and flag(name) not in words:
            words += [flag(name), str(getattr(settings, name))]
    return shell_command(words)


def _check_fixed_settings(stored: SearchSettings, changes: Mapping[str, Any]) -> None:
    """Refuse a flag, such as --seed, whose new value would make the trials incomparable."""
    for name in _FIXED_SETTINGS:
        before = getattr(stored, name)
        if name in changes and changes[name] != before:
            raise InputError(f"{flag(name)} was {before}, and is now {changes[name]}. {_ADVICE}")


def _check_budget_not_lowered(stored: SearchSettings, changes: Mapping[str, Any]) -> None:
    """Refuse a budget flag, such as --trials, that is lower than the stored run's."""
    for name in _BUDGET_SETTINGS:
        before = getattr(stored, name)
        after = changes.get(name)
        if after is None:
            continue
        if name == "trials" and before is None:
            continue  # The run had no number of trials, so any number is a new budget.
        # Only --time-budget can be None here. That means unlimited, so any number is lower.
        if before is None or after < before:
            limit = "unlimited time" if before is None else f"{before:g}"
            raise InputError(
                f"{flag(name)} {after:g} is less than the run's {limit}. "
                "A resumed run keeps its budget or raises it."
            )


def _check_same_meaning_of_time(record: RunRecord, requested: SearchSettings) -> None:
    """Refuse a change of `--time-is`: whether timestamps mark the question or the answer."""
    before = record.precedent.time_is  # what the run used, whether it was given or inferred
    after = requested.reading.time_is
    if after is not None and after != before:
        raise InputError(f"--time-is was {before}, and is now {after}. {_ADVICE}")


def _check_model_matches_export(folder: RunFolder, name: str, sample: Histories) -> None:
    """Raise if the model's current code and its saved export predict differently on `sample`."""
    try:
        saved = SavedModel.read(folder.weights(name))
        export = load_export(folder.export(name).uri)
    except InputError:
        return  # It has no export, or a damaged file that the resume writes again.
    reference = saved.fits[0].config.model
    if reference in MODELS:  # The user has only given a new name to a search of a built-in model.
        return
    try:
        from_code = score_histories(Exported(saved.fits, saved.shares).eval(), sample)
    except Exception as error:  # The user's code no longer takes these weights.
        raise changed_code_error(reference) from error
    from_export = score_histories(export.module, sample)
    if not np.allclose(from_code, from_export, rtol=0, atol=_PROBABILITY_TOLERANCE):
        raise changed_code_error(reference)


def _keep_last_of_duplicates(values: Iterable[str]) -> tuple[str, ...]:
    """Drop all but the last of equal values: a, b, a becomes b, a."""
    kept: list[str] = []
    for value in values:
        if value in kept:
            kept.remove(value)
        kept.append(value)
    return tuple(kept)


def _is_reachable(path_or_uri: str) -> bool:
    """Tell whether a data file that the run names can be found, so a resume can read it again."""
    try:
        return Location.parse(path_or_uri).exists()
    except KtrayError:  # Its credentials were not stored, for instance.
        return False


def _describe_entry(entry: Any) -> str:
    """Describe a hyperparameter's entry in a stored space: a range, a fixed value or nothing."""
    if entry is None:
        return "not set"
    if not isinstance(entry, dict):
        return str(entry)
    values = entry.get("choices") or f"{entry['low']} to {entry['high']}"
    scale = " (log)" if entry.get("log") else ""
    return f"{values}{scale} with default {entry.get('default')}"
