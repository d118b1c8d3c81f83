"""Choose the responses that `ktray evaluate` scores, from a new log or from a run's own test set.

Only responses that none of the models has trained or validated on are scored. The models still
read the other responses, as each student's history.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from ktray.data.audit import audit_responses, obstacles
from ktray.data.dataset import Dataset, load_dataset, load_interactions
from ktray.data.groups import read_groups
from ktray.data.interactions import Interactions
from ktray.data.named_sets import inflation_mark
from ktray.data.options import ReadOptions
from ktray.data.readers.folders import data_file_stem
from ktray.data.reading import Reading
from ktray.data.split import TEST
from ktray.data.time_split import PARTS, later_than
from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import flag
from ktray.serving.chosen_models import ChosenModel
from ktray.serving.loading import LoadedExport
from ktray.serving.rereading import read_for_prediction
from ktray.serving.shared_log import align_cleaning_rules, have_same_responses, read_for_each_model
from ktray.storage import Location

_GIVE_DATA = "Give a log with --data. Responses that a model has seen are left out of its scores."


@dataclass(frozen=True, kw_only=True)
class ScoredResponses:
    """A log, and which of its responses are scored."""

    data_name: str
    # By a model's name, the log as read for it. All have the same responses in the same order.
    logs: dict[str, Interactions]
    is_scored: np.ndarray  # [responses]
    groups: pd.Series | None  # [responses]: the column that --by names
    notes: list[str]  # sentences on which responses are scored
    warnings: list[str]  # signs that the scores may mislead

    def students_with_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the students with a scored response, and a mask of their rows."""
        offsets = next(iter(self.logs.values())).offsets
        has_scored_response = np.logical_or.reduceat(self.is_scored, offsets[:-1])
        return np.flatnonzero(has_scored_response), np.repeat(has_scored_response, np.diff(offsets))


def unseen_responses(
    models: Sequence[ChosenModel],
    data: str,
    reading: ReadOptions,
    after: str | None,
    by: str | None,
) -> ScoredResponses:
    """Read `data`, and choose the responses that none of the models recognises."""
    exports = align_cleaning_rules({model.name: model.export for model in models})
    log = read_for_prediction(exports[models[0].name], data, reading)
    groups = None if by is None else read_groups(by, log, partial(load_interactions, data))
    logs = read_for_each_model(exports, log, data, reading)
    _check_logs_can_be_scored(logs)
    is_scored, left_out = _leave_out_seen(exports, logs, after)
    return ScoredResponses(
        data_name=reading.data_name or data_file_stem(Location.parse(data).name),
        logs=logs,
        is_scored=is_scored,
        groups=groups,
        notes=left_out,
        warnings=_warnings_about_data(data, log),
    )


def own_test_responses(
    models: Sequence[ChosenModel], reading: ReadOptions, after: str | None, by: str | None
) -> ScoredResponses:
    """Read the data of the models' runs again, and choose the test set that all of them share."""
    if reading.non_default_options:
        option = next(iter(reading.non_default_options))
        raise InputError(f"{flag(option)} needs --data. A run's own data is read as it was.")

    datasets: dict[tuple[str, str], Dataset] = {}  # so that runs on the same data read it once
    logs = {}
    test_masks = {}
    records = [_record_of(model) for model in models]
    for model, record in zip(models, records, strict=True):
        hashes = (record.data_hash, record.split_hash)
        if hashes not in datasets:
            datasets[hashes] = _read_own_data(model.name, record, by)
        logs[model.name] = datasets[hashes].interactions
        test_masks[model.name] = _test_mask(datasets[hashes])

    first = models[0].name
    for name, log in logs.items():
        has_same_test = np.array_equal(test_masks[name], test_masks[first])
        if not has_same_test or not have_same_responses(log, logs[first]):
            raise InputError(f"{name} and {first} have different test sets. {_GIVE_DATA}")

    dataset = next(iter(datasets.values()))
    is_scored = test_masks[first] & _eligible_mask(logs, after)
    if not is_scored.any():
        raise InputError(f"No test response is later than {after}. Give an earlier --after.")
    return ScoredResponses(
        data_name=dataset.name,
        logs=logs,
        is_scored=is_scored,
        groups=dataset.groups,
        notes=[f"Without --data, the run's own test set of {dataset.name} is scored."],
        warnings=_warnings_about_data(records[0].settings.data, dataset.interactions),
    )


def _record_of(model: ChosenModel) -> RunRecord:
    """Read the run.json of a model's run, and refuse a model that has no test set to go back to."""
    is_run = model.row is not None
    run = RunFolder(model.source if is_run else model.source.parent.parent)  # RUN/models/FILE
    is_runs_own = run.exists() and (is_run or model.source == run.export(model.export.notes.model))
    if not is_runs_own:
        raise InputError(
            f"{model.name} is not a run's own export, so has no test set. {_GIVE_DATA}"
        )
    record = run.read_record()
    if record.unscored:
        raise InputError(f"{model.name} was trained on all students. {_GIVE_DATA}")
    return record


def _read_own_data(name: str, record: RunRecord, by: str | None) -> Dataset:
    """Read and split a run's data as its search did, and refuse it if either has changed."""
    settings = record.settings
    if settings.data is None:
        raise InputError(f"{name} was trained on a DataFrame, which is not stored. {_GIVE_DATA}")
    try:
        dataset = load_dataset(
            settings.data,
            valid=settings.valid,
            test=settings.test,
            reading=Reading(**settings.reading.non_default_options, rules=record.precedent.rules),
            split_seed=settings.split_seed,
            test_after=settings.test_after,
            by=by,
        )
    except InputError as error:
        raise InputError(
            f"Cannot read the data of {name} again: {error}\nIf it has moved, or its path is "
            "relative to another folder, give it with --data."
        ) from error
    if dataset.data_hash != record.data_hash or dataset.split_hash != record.split_hash:
        raise InputError(f"{settings.data} has changed since {name} was trained. {_GIVE_DATA}")
    return dataset


def _test_mask(dataset: Dataset) -> np.ndarray:
    """Mark the responses [responses] of the test students, or of the test period."""
    if dataset.by_time is not None:
        return dataset.by_time.parts(dataset.interactions) == PARTS.index("test")
    return np.repeat(dataset.folds == TEST, np.diff(dataset.interactions.offsets))


def _eligible_mask(logs: Mapping[str, Interactions], after: str | None) -> np.ndarray:
    """Mark the responses [responses] that are fit to score, and later than --after."""
    # Cleaning marks some responses as unfit, such as those handed in together with an earlier one.
    is_eligible = np.logical_and.reduce([log.scored for log in logs.values()])
    if after is not None:
        first_log = next(iter(logs.values()))
        _, is_later = later_than(first_log, after, "--after")
        is_eligible &= is_later
    return is_eligible


def _check_logs_can_be_scored(logs: Mapping[str, Interactions]) -> None:
    """Refuse a log that a search would refuse too, such as one with a column that leaks answers."""
    problems = []
    for log in logs.values():
        problems += obstacles(log)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))


def _leave_out_seen(
    exports: Mapping[str, LoadedExport], logs: Mapping[str, Interactions], after: str | None
) -> tuple[np.ndarray, list[str]]:
    """Choose the responses that are fair to score for every model.

    Return a mask [responses], and a sentence for each model that has seen some of the log.
    """
    is_eligible = _eligible_mask(logs, after)
    is_scored = is_eligible.copy()
    overlaps = []
    for name, export in exports.items():
        is_seen = export.notes.seen.recognise(logs[name]) & is_eligible
        if is_seen.any():
            is_scored &= ~is_seen
            overlaps.append(
                f"{name} was trained or validated on {is_seen.sum():,} of the "
                f"{is_eligible.sum():,} responses"
            )

    if not is_scored.any():
        cause = "; ".join(overlaps)
        if not overlaps:
            cause = "each one was handed in together with an earlier one, or may be a copy of it"
        raise InputError(
            f"No responses are left to score: {cause}. Give a log with later responses, or with "
            "other students."
        )
    left_out = [f"{overlap}, so those are read as history but not scored." for overlap in overlaps]
    return is_scored, left_out


def _warnings_about_data(data: str | None, log: Interactions) -> list[str]:
    """List the signs that scores on this log may mislead, such as copied rows.

    If `data` names a public data set that is known to leak answers, that warning comes first.
    """
    warnings = []
    if known_leak := inflation_mark(data):
        warnings.append(known_leak)
    warnings += audit_responses(log)
    return warnings
