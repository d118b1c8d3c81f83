"""All that is read and checked before Ray starts, so that a mistake is refused quickly."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.dataset import DEMO, load_dataset
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.results.predictions import Prepared
from ktray.runs.folder import RunFolder
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.tuning import resuming
from ktray.tuning.selection import check_size, choose_spaces
from ktray.tuning.spaces import Space

DEMO_TRIALS = 10


@dataclass(frozen=True)
class Search:
    settings: SearchSettings
    folder: RunFolder
    record: RunRecord
    spaces: list[Space]
    data: Prepared

    @property
    def training_responses(self) -> int:
        return int(self.data.histories.lengths[self.data.dataset.folds > 0].sum())


def prepare(given: Mapping[str, Any]) -> Search:
    """`given` has settings by name, reading flags included. `None` leaves one to its default."""
    frames = {name: value for name, value in given.items() if isinstance(value, pd.DataFrame)}
    settings = _settings({name: value for name, value in given.items() if name not in frames})
    results = results_folder(settings.results)
    named = None if settings.name is None else named_run(results, settings.name)
    earlier = _earlier_record(named, settings.resume)
    if earlier:
        settings = resuming.merge_settings(earlier.settings, settings)
        resuming.check_stored_files(earlier.settings, given)
    settings = _with_data(settings, frames)
    spaces = choose_spaces(settings, earlier.spaces if earlier else {})

    sources = {part: frames.get(part, getattr(settings, part)) for part in ("valid", "test")}
    source = frames.get("data", settings.data)
    data = Prepared.of(
        load_dataset(source, **sources, reading=settings.reading, split_seed=settings.split_seed)
    )
    has_items = bool(data.vocabulary.items)
    spaces = {model: space.for_data(has_items) for model, space in spaces.items()}
    _check_fit(settings, list(spaces.values()), data)
    if earlier:
        resuming.check_same_data(earlier, data.dataset)
        resuming.check_same_spaces(earlier, spaces, has_items)
        files = resuming.all_space_files(earlier, settings.space)
        settings = settings.model_copy(update={"space": files})
    record = RunRecord.of(settings, data.dataset).changed(
        spaces={model: space.as_written() for model, space in spaces.items()},
        **(
            earlier.model_dump(include={"created", "launcher", "launcher_reason"})
            if earlier
            else {}
        ),
    )
    folder = named or new_run(results, None, data.dataset.name)
    return Search(settings, folder, record, list(spaces.values()), data)


def _settings(given: Mapping[str, Any]) -> SearchSettings:
    values = {name: value for name, value in given.items() if value is not None}
    flags = [field.name for field in dataclasses.fields(ReadOptions)]
    reading = {name: values.pop(name) for name in flags if name in values}
    if "items" in reading:
        reading["items"] = os.fspath(reading["items"])
    return SearchSettings.check(values | {"reading": reading})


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
    smaller = data == DEMO and "trials" not in settings.model_fields_set and not settings.resume
    return settings.model_copy(update={"data": data} | ({"trials": DEMO_TRIALS} if smaller else {}))


def _check_fit(settings: SearchSettings, spaces: list[Space], data: Prepared) -> None:
    """Whether the settings suit this data."""
    for fold in range(1, settings.folds):
        if len(np.unique(data.fold(fold).correct)) < 2:
            raise InputError(
                f"--folds {settings.folds} needs right and wrong answers in every fold, and fold "
                f"{fold} lacks them. Use fewer folds, or more students."
            )
    histories = data.histories
    shape = DataShape(
        skills=histories.skill_count, items=histories.item_count, responses=histories.responses
    )
    for space in spaces:
        check_size(space, shape)
