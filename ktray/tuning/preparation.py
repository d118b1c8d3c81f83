"""Read and check a search's flags, spaces and data, so that a mistake is refused before any trial.

This is also where the settings that the user has left open are chosen to suit the data.

A *space* is one model's hyperparameter search space. The *log* is the table of students' responses,
in which an *item* is a question. A *fold* is one part of a cross-validation split. A *final fit*
trains a model's best trial again, on the training and validation data together.
"""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.audit import is_validation_too_small
from ktray.data.dataset import (
    DEMO,
    Dataset,
    load_dataset,
    validation_counts_by_student,
    warnings_with_folds,
)
from ktray.data.interactions import CleaningRules
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.data.split import FOLDS, comes_with_validation
from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import MODELS_FOR_LARGER_LOGS, find_model, is_in_memory
from ktray.runs.folder import RunFolder
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import DEFAULT_TRIALS, SearchSettings
from ktray.sequences.encoded import EncodedDataset
from ktray.storage import Location
from ktray.training.final_fit import wants_final_fit
from ktray.training.openmp import prepare_openmp
from ktray.tuning import resuming
from ktray.tuning.budget import LARGER_LOG
from ktray.tuning.causality import refuse_look_ahead
from ktray.tuning.space.selection import check_largest_model_size, choose_spaces
from ktray.tuning.space.spaces import Space

_DEMO_TRIALS = 8
_QUICK_READING_SECONDS = 1.5  # If reading takes longer, Ray starts meanwhile.
_FIELDS_KEPT_ON_RESUME = {"created", "launcher", "launcher_reason", "worker_warnings"}


@dataclass(frozen=True)
class PreparedSearch:
    """A search that has been checked and is ready to run."""

    settings: SearchSettings
    folder: RunFolder
    record: RunRecord  # what run.json is to hold at the start
    spaces: list[Space]  # one for each model
    data: EncodedDataset
    earlier: RunRecord | None  # what run.json held before, if the run is resumed

    @property
    def wants_gpus(self) -> bool:
        """Whether any of the models would gain from a GPU, and the flags allow it one."""
        has_gpu_model = any(space.uses_gpu for space in self.spaces)
        return has_gpu_model and self.settings.gpus_per_worker != 0


def prepare(
    flags: Mapping[str, Any], start_ray: Callable[[], None] = lambda: None
) -> PreparedSearch:
    """Turn the keywords of `run_search` into a checked search, without writing anything.

    A flag that is missing or None is left to its default, or to the stored value of a resumed run.
    `start_ray` is called during a long reading of the data, to save the wait for Ray afterwards.
    """
    frames = {name: value for name, value in flags.items() if isinstance(value, pd.DataFrame)}
    settings = _parse_flags({name: value for name, value in flags.items() if name not in frames})
    results = results_folder(settings.results)
    folder = None if settings.name is None else named_run(results, settings.name)
    if settings.resume:
        return _prepare_resume(flags, frames, settings, folder)
    if folder is not None:
        check_unused(folder)

    settings = _with_data_source(settings, frames)
    settings = _with_launcher_for_models(settings)
    settings = _with_default_trials(settings)
    spaces = choose_spaces(settings)  # A mistake here is found without waiting for the data.
    prepare_openmp(space.reference for space in spaces.values())
    read_data = partial(_read_data, settings, frames, CleaningRules.CURRENT)
    if _can_start_ray_early(settings, results):
        data = _read_while_starting_ray(read_data, start_ray)
    else:
        data = read_data()

    settings = _with_folds_for_small_log(settings, data)
    if _takes_more_models(settings, data):
        settings = settings.model_copy(update={"model": settings.model + MODELS_FOR_LARGER_LOGS})
        spaces = choose_spaces(settings)
    spaces = _suit_spaces_to_data(spaces, data)
    _check_folds(settings, data)
    _check_train_share(settings, data)
    _check_model_sizes(spaces, data)
    for space in spaces.values():
        refuse_look_ahead(space, data.training)

    # The record gets `final_fit` undecided, so that a resume that adds folds can decide it anew.
    return PreparedSearch(
        settings=_with_final_fit_decided(settings, data.dataset),
        record=_new_record(settings, data.dataset, spaces),
        folder=folder or new_run(results, None, data.dataset.name),
        spaces=list(spaces.values()),
        data=data,
        earlier=None,
    )


def _prepare_resume(
    flags: Mapping[str, Any],
    frames: Mapping[str, pd.DataFrame],
    requested: SearchSettings,
    folder: RunFolder | None,
) -> PreparedSearch:
    """Prepare to continue a stored run. Refuse what `resuming` does not allow to change.

    `requested` is `flags` after parsing, and `frames` holds the flags that are DataFrames.
    """
    if folder is None:
        raise InputError("--resume needs the run's --name.")
    earlier = _read_resumable_record(folder)
    settings = resuming.merge_settings(earlier, requested)
    earlier.check_sources(earlier.sources)  # The code of the user's own models must be unchanged.
    resuming.check_stored_files(earlier.settings, flags)
    settings = _with_data_source(settings, frames)
    settings = _with_launcher_for_models(settings)
    spaces = choose_spaces(settings, earlier)
    prepare_openmp(space.reference for space in spaces.values())
    data = _read_data(settings, frames, earlier.precedent.rules)  # cleaned as it was at first

    spaces = _suit_spaces_to_data(spaces, data)
    _check_folds(settings, data)
    _check_train_share(settings, data)
    _check_model_sizes(spaces, data)
    for name, space in spaces.items():
        if name not in earlier.spaces:  # Only a model that this resume adds is still unchecked.
            refuse_look_ahead(space, data.training)
    resuming.check_same_data(earlier, data.dataset)
    resuming.check_same_predictions(folder, data.histories)
    resuming.check_same_spaces(earlier, spaces)

    space_files = resuming.all_space_files(earlier, settings.space)
    settings = settings.model_copy(update={"space": space_files})
    kept_fields = earlier.model_dump(include=_FIELDS_KEPT_ON_RESUME)
    return PreparedSearch(
        settings=_with_final_fit_decided(settings, data.dataset),
        record=_new_record(settings, data.dataset, spaces).changed(**kept_fields),
        folder=folder,
        spaces=list(spaces.values()),
        data=data,
        earlier=earlier,
    )


def _parse_flags(flags: Mapping[str, Any]) -> SearchSettings:
    """Validate the flags that are not None. Those on how to read the data go under `reading`."""
    values = {name: value for name, value in flags.items() if value is not None}
    reading_values = {}
    for field in dataclasses.fields(ReadOptions):
        if field.name in values:
            reading_values[field.name] = values.pop(field.name)
    values["reading"] = vars(ReadOptions(**reading_values))
    return SearchSettings.check(values)


def _read_resumable_record(folder: RunFolder) -> RunRecord:
    """Read the run.json of the run that --resume names, which must exist and be a search."""
    if not folder.exists():
        raise InputError(
            f"There is no run to resume at {folder.root}. Check --results and --name, or leave "
            "out --resume to start it."
        )
    record = folder.read_record()
    if record.refit_of:  # `ktray refit` made it, by training another run's winner on new data.
        raise InputError(f"{folder.root} is a refit, and holds no search that could be resumed.")
    return record


def _new_record(
    settings: SearchSettings, dataset: Dataset, spaces: Mapping[str, Space]
) -> RunRecord:
    """Build the run.json with which the search starts."""
    references = {name: space.reference for name, space in spaces.items()}
    # A space may have a name other than its model's, as in {"sakt-history": "sakt"}.
    models_of_named_spaces = {
        name: reference
        for name, reference in references.items()
        if name != find_model(reference).name
    }
    return RunRecord.of(settings, dataset, references.values()).changed(
        warnings=warnings_with_folds(dataset, settings.folds),
        spaces={name: space.as_written() for name, space in spaces.items()},
        named=models_of_named_spaces,
    )


# Settings that the user has left open


def _with_data_source(
    settings: SearchSettings, frames: Mapping[str, pd.DataFrame]
) -> SearchSettings:
    """Set `data` to the place that is to be read, or to None if the data is a DataFrame."""
    if "data" in frames:
        return settings.model_copy(update={"data": None})
    if settings.data is not None:
        return settings
    if settings.resume:
        raise InputError("This run's data was a DataFrame. Give it again, or a file with --data.")
    return settings.model_copy(update={"data": os.environ.get("KTRAY_DATASET") or DEMO})


def _with_launcher_for_models(settings: SearchSettings) -> SearchSettings:
    """Take the local launcher if a model exists only in this process, as a notebook's does."""
    unimportable = [model for model in settings.model if is_in_memory(model)]
    if not unimportable:
        return settings
    if settings.launcher not in ("auto", "local"):
        raise InputError(
            f"Ray's workers cannot import {unimportable[0]}. Put it in a module, or use "
            'launcher="local".'
        )
    return settings.model_copy(update={"launcher": "local"})


def _with_default_trials(settings: SearchSettings) -> SearchSettings:
    """Set the default number of trials, if the user has given `--model` or `--time-budget`.

    `--time-budget` caps the time of each model's trials. `--time-limit` is another flag, a deadline
    for the whole command: with it the number stays open, and trials go on until then. Without any
    of these flags it stays open too, and trials go on while a gain is likely.
    """
    if settings.trials is not None or settings.time_limit is not None:
        return settings
    if not settings.was_given("model") and settings.time_budget is None:
        return settings
    trials = _DEMO_TRIALS if settings.data == DEMO else DEFAULT_TRIALS
    return settings.model_copy(update={"trials": trials})


def _takes_more_models(settings: SearchSettings, data: EncodedDataset) -> bool:
    """Tell whether to search further models, which pay off only on a large log, by default."""
    is_left_open = settings.trials is None and not settings.was_given("model")
    return is_left_open and data.training.histories.responses >= LARGER_LOG


def _with_folds_for_small_log(settings: SearchSettings, data: EncodedDataset) -> SearchSettings:
    """Turn cross-validation on if one fold is too small to validate on.

    This is not done if the user has given `--trials`, `--folds`, a validation set or a date to
    split at.
    """
    dataset = data.dataset
    if settings.trials is not None or settings.was_given("folds"):
        return settings
    if dataset.by_time is not None or comes_with_validation(dataset.interactions):
        return settings  # The user's split stays as it is.
    if not is_validation_too_small(validation_counts_by_student(dataset, folds=1)):
        return settings

    usable_folds = 0
    while usable_folds < FOLDS and _has_right_and_wrong_answers(data, usable_folds):
        usable_folds += 1
    # By default, folds turn the final fit off. The user did not ask for these, so it stays on.
    final_fit = True if settings.final_fit is None else settings.final_fit
    return settings.model_copy(update={"folds": usable_folds, "final_fit": final_fit})


def _with_final_fit_decided(settings: SearchSettings, dataset: Dataset) -> SearchSettings:
    """Return settings whose `final_fit` is True or False, and not None for "by default"."""
    final_fit = wants_final_fit(settings.final_fit, settings.folds, dataset.interactions)
    return settings.model_copy(update={"final_fit": final_fit})


# The data


def _read_data(
    settings: SearchSettings, frames: Mapping[str, pd.DataFrame], rules: CleaningRules
) -> EncodedDataset:
    """Read, split and encode the data. A DataFrame in `frames` takes the place of that file."""
    valid = frames.get("valid", settings.valid)
    test = frames.get("test", settings.test)
    _check_split_by_time(settings, has_own_split=valid is not None or test is not None)
    dataset = load_dataset(
        frames.get("data", settings.data),
        valid=valid,
        test=test,
        reading=Reading(**settings.reading.non_default_options, rules=rules),
        split_seed=settings.split_seed,
        test_after=settings.test_after,
        train_share=settings.train_share,
        by=settings.by,
    )
    return EncodedDataset.of(dataset)


def _can_start_ray_early(settings: SearchSettings, results: Location) -> bool:
    """Tell whether Ray is needed, and may start while the data is still being read.

    That is safe only if all files are local. Starting a local Ray turns DNS off in this process,
    which would break a download, and points HOME elsewhere for a while.
    """
    sources = (settings.data, settings.valid, settings.test, settings.reading.items)
    # Unlike `Path.exists`, this does not raise for a URI that is too long for a file name.
    are_local_files = all(os.path.exists(source) for source in sources if source)  # noqa: PTH110
    return settings.launcher != "local" and results.is_local and are_local_files


def _read_while_starting_ray(
    read_data: Callable[[], EncodedDataset], start_ray: Callable[[], None]
) -> EncodedDataset:
    """Read the data on a thread, and start Ray meanwhile unless the reading ends soon.

    So a mistake in a file's header is reported without a wait for Ray.
    """
    with ThreadPool(1) as pool:  # Unlike an executor's, its thread does not hold up a Ctrl-C.
        reading = pool.apply_async(read_data)
        reading.wait(_QUICK_READING_SECONDS)
        if not reading.ready():
            start_ray()
        return reading.get()


def _check_split_by_time(settings: SearchSettings, has_own_split: bool) -> None:
    """Refuse `--test-after`, which splits the log at a date, beside another way to split it."""
    if settings.test_after is None:
        return
    if has_own_split:
        raise InputError("--test-after makes a split of its own. Leave out --valid and --test.")
    if settings.folds > 1:
        raise InputError(
            "--test-after validates on one stretch of time, so it has no folds. Use --seeds."
        )


def _check_folds(settings: SearchSettings, data: EncodedDataset) -> None:
    """Refuse a fold whose answers are all right or all wrong, as it has no AUC."""
    for fold in range(1, settings.folds):  # Fold 0 was checked when the data was split.
        if not _has_right_and_wrong_answers(data, fold):
            raise InputError(
                f"--folds {settings.folds} needs right and wrong answers in every fold, and fold "
                f"{fold} lacks them. Use fewer folds, or more students."
            )


def _check_train_share(settings: SearchSettings, data: EncodedDataset) -> None:
    """Refuse a share that leaves the fit of some fold without right or without wrong answers."""
    if settings.train_share == 1:
        return
    training = data.training
    for fold in range(settings.folds):
        answers = training.histories.correct[training.split(fold).train.scored_rows()]
        if len(np.unique(answers)) < 2:
            which_fit = f" when fold {fold} is held out" if settings.folds > 1 else ""
            raise InputError(
                f"--train-share {settings.train_share:g} leaves too few students to train on"
                f"{which_fit}: they must have both right and wrong answers. Give a larger share."
            )


def _has_right_and_wrong_answers(data: EncodedDataset, fold: int) -> bool:
    return len(np.unique(data.answers(fold))) == 2


def _suit_spaces_to_data(spaces: Mapping[str, Space], data: EncodedDataset) -> dict[str, Space]:
    """Leave out the hyperparameters that need items, if the data has none."""
    has_items = bool(data.vocabulary.items)
    return {name: space.for_data(has_items) for name, space in spaces.items()}


def _check_model_sizes(spaces: Mapping[str, Space], data: EncodedDataset) -> None:
    """Refuse a space whose largest model would have too many parameters on this data."""
    histories = data.histories
    shape = DataShape(
        skills=histories.skill_count, items=histories.item_count, responses=histories.responses
    )
    for space in spaces.values():
        check_largest_model_size(space, shape)
