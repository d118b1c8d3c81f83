"""What a resumed run may change, and what it may not."""

import dataclasses
import math
import shlex
from collections.abc import Mapping
from typing import Any

from ktray.data.dataset import Dataset, summary
from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings, flag
from ktray.tuning.spaces import Space, parse_space

_BUDGET = ("trials", "max_epochs", "time_budget", "folds", "seeds")
_NEW_RUN = "Leave it as it was, or start a new run under another --name."


def merge_settings(stored: SearchSettings, given: SearchSettings) -> SearchSettings:
    """The stored settings, with those given now laid over them."""
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    for name in ("seed", "split_seed"):
        if changes.get(name, was := getattr(stored, name)) != was:
            raise InputError(f"{flag(name)} was {was}, and is now {changes[name]}. {_NEW_RUN}")
    for name in _BUDGET:
        was = getattr(stored, name)
        if (changes.get(name) or math.inf) < (was or 0):
            raise InputError(
                f"{flag(name)} {changes[name]:g} is less than the run's {was:g}. "
                "A resumed run keeps its budget or raises it."
            )
    flags = dataclasses.asdict(given.reading).items()
    changes |= {
        "model": tuple(dict.fromkeys([*stored.model, *changes.get("model", ())])),
        "set": tuple(dict.fromkeys([*stored.set, *given.set][::-1]))[::-1],
        "space": given.space,  # The stored spaces stand for the files given earlier.
        "reading": dataclasses.replace(
            stored.reading, **{name: v for name, v in flags if v is not None and v is not False}
        ),
    }
    return stored.model_copy(update=changes)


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


def check_same_spaces(record: RunRecord, spaces: Mapping[str, Space], has_items: bool) -> None:
    for model, written in record.spaces.items():
        stored = parse_space(spaces[model].reference, written, "run.json")
        was, now = stored.for_data(has_items).as_written(), spaces[model].as_written()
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


def _show(entry: Any) -> str:
    if isinstance(entry, dict):
        values = entry.get("choices") or f"{entry['low']} to {entry['high']}"
        return f"{values}{' (log)' * entry.get('log', False)} with default {entry.get('default')}"
    return "not set" if entry is None else str(entry)
