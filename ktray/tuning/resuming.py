"""What a resumed run may change, and what it may not."""

import dataclasses
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ktray.data.dataset import DEMO, Dataset, summary
from ktray.data.named_sets import NAMED_SETS
from ktray.errors import InputError, KtrayError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.registry import ENSEMBLE, MODELS, NAMED_SPACES
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord, changed_code
from ktray.runs.settings import SearchSettings, flag
from ktray.runs.weights import SavedModel
from ktray.sequences.histories import Histories
from ktray.serving.loading import load_export
from ktray.storage import Location
from ktray.tuning.space.spaces import Space, read_space_file

_BUDGET = ("trials", "max_epochs", "time_budget", "folds", "seeds")
_NEW_RUN = "Leave it as it was, or start a new run under another --name."
_COMPARED_STUDENTS = 20
_COMPARED_RESPONSES = 300  # of each
_ROUNDING = 1e-4  # by which compiled code may differ from its source in a probability


def merge_settings(record: RunRecord, given: SearchSettings) -> SearchSettings:
    """The stored settings, with those given now laid over them."""
    stored = record.settings
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    for name in ("seed", "metric", "split_seed", "test_after"):
        if changes.get(name, was := getattr(stored, name)) != was:
            raise InputError(f"{flag(name)} was {was}, and is now {changes[name]}. {_NEW_RUN}")
    for name in _BUDGET:
        was = getattr(stored, name)
        if name == "trials" and was is None:
            continue  # Any number is a new budget.
        if (changes.get(name) or math.inf) < (was or math.inf):
            limit = f"{was:g}" if was else "unlimited time"
            raise InputError(
                f"{flag(name)} {changes[name]:g} is less than the run's {limit}. "
                "A resumed run keeps its budget or raises it."
            )
    if stored.trials is None and "trials" in changes:
        changes.setdefault("time_limit", None)  # The number takes the place of a limit.
    if (time_is := given.reading.time_is) not in (None, was := record.precedent.time_is):
        raise InputError(f"--time-is was {was}, and is now {time_is}. {_NEW_RUN}")
    changes |= {
        "model": tuple(dict.fromkeys([*record.models_named(), *changes.get("model", ())])),
        "set": tuple(dict.fromkeys([*stored.set, *given.set][::-1]))[::-1],
        "space": given.space,  # The stored spaces stand for the files given earlier.
        "reading": dataclasses.replace(stored.reading, **given.reading.chosen),
    }
    return stored.model_copy(update=changes)


def all_space_files(record: RunRecord, given: Sequence[str]) -> tuple[str, ...]:
    """The files that would repeat the run: its own, and those of the models that are added."""
    searched = {name.lower() for name in (*record.spaces, *record.settings.model)}
    files = {place: read_space_file(place) for place in given}
    added = (place for place, f in files.items() if (f.name or f.model.lower()) not in searched)
    return (*record.settings.space, *added)


def check_stored_files(stored: SearchSettings, given: Mapping[str, Any]) -> None:
    """A run stores its paths as they were typed, so from another folder they may lead nowhere."""
    places = {
        "data": None if stored.data in (DEMO, *NAMED_SETS) else stored.data,
        "valid": stored.valid,
        "test": stored.test,
        "items": stored.reading.items,
    }
    lost = [
        f"The run's stored {flag(name)} is {place!r}, which is not found from here. "
        f"Give {flag(name)} again, with the path that it has now, or the credentials that it needs."
        for name, place in places.items()
        if place and given.get(name) is None and not _is_there(place)
    ]
    if lost:
        raise InputError("\n".join(lost))


def check_same_data(record: RunRecord, dataset: Dataset) -> None:
    if dataset.data_hash != record.data_hash:
        raise InputError(
            f"The data has changed since the run began.\nThen: {record.data_summary}\n"
            f"Now: {summary(dataset)}\n{_NEW_RUN}"
        )
    if dataset.split_hash != record.split_hash:
        raise InputError(
            "The split has changed since the run began: the responses are the same, but some "
            f"students are in another part. Check --valid and --test. {_NEW_RUN}"
        )


def check_same_predictions(folder: RunFolder, histories: Histories) -> None:
    """Refuse a user's model whose weights no longer predict what its export does.

    This finds what a digest cannot: a changed file of settings or environment variable, and the
    edits that formats 1 and 2 left out of theirs.
    """
    starts = histories.offsets[:-1][:_COMPARED_STUDENTS]
    lengths = np.minimum(histories.lengths[:_COMPARED_STUDENTS], _COMPARED_RESPONSES)
    sample = histories.cut(starts, lengths)
    for name in folder.saved_models():
        if name in (*MODELS, *NAMED_SPACES, ENSEMBLE):
            continue
        try:
            saved = SavedModel.read(folder.weights(name))
            export = load_export(folder.export(name).uri)
        except InputError:
            continue  # It has no export, or a damaged file that resuming writes again.
        reference = saved.fits[0].config.model
        if reference in MODELS:
            continue
        try:
            predicted = score_histories(Exported(saved.fits, saved.shares).eval(), sample)
        except Exception as error:  # The user's code no longer takes these weights.
            raise changed_code(reference) from error
        if not np.allclose(predicted, score_histories(export.module, sample), 0, _ROUNDING):
            raise changed_code(reference)


def check_same_spaces(record: RunRecord, spaces: Mapping[str, Space]) -> None:
    for model, was in record.spaces.items():
        now = json.loads(json.dumps(spaces[model].as_written()))
        changes = [
            f"{name} was {_show(was.get(name))} and is now {_show(now.get(name))}"
            for name in {**was, **now}
            if was.get(name) != now.get(name)
        ]
        if changes:
            raise InputError(
                f"The search space of {model} has changed: {'; '.join(changes)}. {_NEW_RUN}"
            )


def resume_command(folder: RunFolder, settings: SearchSettings) -> str:
    """The run holds the rest of its settings, but not where and how it ran."""
    words = ["ktray", "search", "--resume", "--results", str(folder.root.parent)]
    words += ["--name", folder.name]
    for name, field in SearchSettings.model_fields.items():
        if field.exclude and flag(name) not in words and name in settings.model_fields_set:
            words += [flag(name), str(getattr(settings, name))]
    return shlex.join(words)


def _is_there(place: str) -> bool:
    with suppress(KtrayError):
        return Location.parse(place).exists()
    return False


def _show(entry: Any) -> str:
    if isinstance(entry, dict):
        values = entry.get("choices") or f"{entry['low']} to {entry['high']}"
        return f"{values}{' (log)' * entry.get('log', False)} with default {entry.get('default')}"
    return "not set" if entry is None else str(entry)
