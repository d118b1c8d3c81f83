"""All that is read and checked before any trial, so that a mistake is refused quickly."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.audit import is_too_small
from ktray.data.dataset import DEMO, load_dataset, validated_lengths, warnings_with_folds
from ktray.data.interactions import Rules
from ktray.data.options import ReadOptions
from ktray.data.reading import Reading
from ktray.data.split import FOLDS, comes_with_validation
from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.registry import MODELS_FOR_LARGER_LOGS, find_model, is_in_memory
from ktray.runs.folder import RunFolder
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import USUAL_TRIALS, SearchSettings
from ktray.sequences.encoded import EncodedDataset
from ktray.training.final_fit import wants_final_fit
from ktray.tuning import resuming
from ktray.tuning.budget import LARGER_LOG
from ktray.tuning.causality import refuse_look_ahead
from ktray.tuning.launch.resources import Workload
from ktray.tuning.space.selection import choose_spaces, largest_size
from ktray.tuning.space.spaces import Space

DEMO_TRIALS = 8
_QUICK_READING_SECONDS = 1.5
# Estimates of what a trial takes on a GPU: CUDA's own and a batch's; weights, gradients, the
# optimiser's state and averages; the data and an epoch's predictions.
_GPU_BYTES, _BYTES_A_PARAMETER, _BYTES_A_RESPONSE = 2e9, 24, 100


@dataclass(frozen=True)
class Search:
    settings: SearchSettings
    folder: RunFolder
    record: RunRecord
    spaces: list[Space]
    data: EncodedDataset
    workload: Workload
    earlier: RunRecord | None  # of the run that is resumed

    @property
    def uses_gpu(self) -> bool:
        return any(space.uses_gpu for space in self.spaces)


def prepare(given: Mapping[str, Any], start_ray: Callable[[], None] = lambda: None) -> Search:
    """`given` has settings by name, reading flags included. `None` leaves one to its default."""
    frames = {name: value for name, value in given.items() if isinstance(value, pd.DataFrame)}
    settings = _settings({name: value for name, value in given.items() if name not in frames})
    results = results_folder(settings.results)
    named = None if settings.name is None else named_run(results, settings.name)
    earlier = _earlier_record(named, settings.resume)
    if earlier:
        settings = resuming.merge_settings(earlier, settings)
        earlier.check_sources(earlier.sources)
        resuming.check_stored_files(earlier.settings, given)
    settings = _with_launcher(_with_data(settings, frames))
    if not earlier:
        settings = _with_trials(settings)
    spaces = choose_spaces(settings, earlier)

    sources = {part: frames.get(part, getattr(settings, part)) for part in ("valid", "test")}
    source = frames.get("data", settings.data)
    _check_split_by_time(settings, sources)
    split = settings.model_dump(include={"split_seed", "test_after", "by"})

    rules = earlier.precedent.rules if earlier else Rules.CURRENT
    reading = Reading(**settings.reading.chosen, rules=rules)

    def read() -> EncodedDataset:
        return EncodedDataset.of(load_dataset(source, **sources, reading=reading, **split))

    # A private Ray's environment would cut off a download, and moves the home folder.
    places = settings.data, settings.valid, settings.test, settings.reading.items
    is_here = results.is_local and all(map(os.path.exists, filter(None, places)))
    overlaps = is_here and settings.launcher != "local" and not earlier
    data = _while_starting(read, start_ray) if overlaps else read()
    if not earlier:
        settings = _with_folds_if_needed(settings, data)
        if _takes_more_models(settings, data):
            settings = settings.model_copy(
                update={"model": settings.model + MODELS_FOR_LARGER_LOGS}
            )
            spaces = choose_spaces(settings)
    has_items = bool(data.vocabulary.items)
    spaces = {model: space.for_data(has_items) for model, space in spaces.items()}
    _check_folds(settings, data)
    workload = _workload([*spaces.values()], data)
    for name in spaces.keys() - (earlier.spaces if earlier else {}):
        refuse_look_ahead(spaces[name], data.training)
    if earlier and named:
        resuming.check_same_data(earlier, data.dataset)
        resuming.check_same_predictions(named, data.histories)
        resuming.check_same_spaces(earlier, spaces)
        files = resuming.all_space_files(earlier, settings.space)
        settings = settings.model_copy(update={"space": files})
    references = {name: space.reference for name, space in spaces.items()}
    kept = {"created", "launcher", "launcher_reason", "worker_warnings"}
    record = RunRecord.of(settings, data.dataset, references.values()).changed(
        warnings=warnings_with_folds(data.dataset, settings.folds),
        spaces={name: space.as_written() for name, space in spaces.items()},
        named={name: model for name, model in references.items() if name != find_model(model).name},
        **(earlier.model_dump(include=kept) if earlier else {}),
    )
    folder = named or new_run(results, None, data.dataset.name)
    # The record keeps the flag as it was given, since a resume may add folds.
    final_fit = wants_final_fit(settings.final_fit, settings.folds, data.dataset.interactions)
    settings = settings.model_copy(update={"final_fit": final_fit})
    return Search(settings, folder, record, [*spaces.values()], data, workload, earlier)


def _while_starting(
    read: Callable[[], EncodedDataset], start_ray: Callable[[], None]
) -> EncodedDataset:
    """A short reading, or a mistake in a file's header, ends before Ray is started."""
    with ThreadPool(1) as pool:  # Unlike an executor's, its thread does not hold up a Ctrl-C.
        reading = pool.apply_async(read)
        reading.wait(_QUICK_READING_SECONDS)
        if not reading.ready():
            start_ray()
        return reading.get()


def _settings(given: Mapping[str, Any]) -> SearchSettings:
    values = {name: value for name, value in given.items() if value is not None}
    flags = [field.name for field in dataclasses.fields(ReadOptions)]
    reading = {name: values.pop(name) for name in flags if name in values}
    return SearchSettings.check(values | {"reading": vars(ReadOptions(**reading))})


def _earlier_record(folder: RunFolder | None, resume: bool) -> RunRecord | None:
    if not resume:
        if folder is not None:
            check_unused(folder)
        return None
    if folder is None:
        raise InputError("--resume needs the run's --name.")
    if not folder.exists():
        raise InputError(
            f"There is no run to resume at {folder.root}. Check --results and --name, or leave "
            "out --resume to start it."
        )
    record = folder.read_record()
    if record.refit_of:
        raise InputError(f"{folder.root} is a refit, and holds no search that could be resumed.")
    return record


def _with_data(settings: SearchSettings, frames: Mapping[str, pd.DataFrame]) -> SearchSettings:
    if "data" in frames:
        return settings.model_copy(update={"data": None})
    if settings.data is None and settings.resume:
        raise InputError("This run's data was a DataFrame. Give it again, or a file with --data.")
    data = settings.data if settings.data is not None else os.environ.get("KTRAY_DATASET") or DEMO
    return settings.model_copy(update={"data": data})


def _with_trials(settings: SearchSettings) -> SearchSettings:
    """Give the usual number of trials to models that are named, or that have a time budget."""
    if not settings.ends_by_itself:
        return settings
    if "model" not in settings.model_fields_set and settings.time_budget is None:
        return settings
    trials = DEMO_TRIALS if settings.data == DEMO else USUAL_TRIALS
    return settings.model_copy(update={"trials": trials})


def _takes_more_models(settings: SearchSettings, data: EncodedDataset) -> bool:
    is_left_open = settings.trials is None and "model" not in settings.model_fields_set
    return is_left_open and data.training.histories.responses >= LARGER_LOG


def _with_folds_if_needed(settings: SearchSettings, data: EncodedDataset) -> SearchSettings:
    """Cross-validate where one fold is too small, if the user has left the budget to ktray."""
    dataset = data.dataset
    is_left_open = settings.trials is None and "folds" not in settings.model_fields_set
    has_own_split = dataset.by_time is not None or comes_with_validation(dataset.interactions)
    if not is_left_open or has_own_split or not is_too_small(validated_lengths(dataset, folds=1)):
        return settings
    # A small log may have a fold without both right and wrong answers.
    folds = len(list(takewhile(partial(_has_both_answers, data), range(FOLDS))))
    final_fit = settings.final_fit is not False
    return settings.model_copy(update={"folds": folds, "final_fit": final_fit})


def _has_both_answers(data: EncodedDataset, fold: int) -> bool:
    return len(np.unique(data.answers(fold))) == 2


def _check_split_by_time(settings: SearchSettings, held_out: Mapping[str, Any]) -> None:
    if settings.test_after is None:
        return
    if any(source is not None for source in held_out.values()):
        raise InputError("--test-after makes a split of its own. Leave out --valid and --test.")
    if settings.folds > 1:
        raise InputError(
            "--test-after validates on one stretch of time, so it has no folds. Use --seeds."
        )


def _check_folds(settings: SearchSettings, data: EncodedDataset) -> None:
    for fold in range(1, settings.folds):
        if not _has_both_answers(data, fold):
            raise InputError(
                f"--folds {settings.folds} needs right and wrong answers in every fold, and fold "
                f"{fold} lacks them. Use fewer folds, or more students."
            )


def _workload(spaces: list[Space], data: EncodedDataset) -> Workload:
    histories = data.histories
    shape = DataShape(
        skills=histories.skill_count, items=histories.item_count, responses=histories.responses
    )
    parameters = max((largest_size(space, shape) for space in spaces), default=0)
    return Workload(
        gpu_bytes=_GPU_BYTES
        + _BYTES_A_PARAMETER * parameters
        + _BYTES_A_RESPONSE * shape.responses,
    )


def _with_launcher(settings: SearchSettings) -> SearchSettings:
    unreachable = next(filter(is_in_memory, settings.model), None)
    if unreachable and settings.launcher not in ("auto", "local"):
        raise InputError(
            f"Ray's workers cannot import {unreachable}. Put it in a module, or use the launcher "
            "local."
        )
    return settings.model_copy(update={"launcher": "local"}) if unreachable else settings
