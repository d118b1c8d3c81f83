"""This module turns the skill and item ids that a program passes into a model's indices.

It takes two steps. `normalize_ids` spells each id as it would be spelled in a log that ktray has
read, so that `7`, `7.0` and `" 7"` are all `"7"`. `encode_ids` looks those texts up in the model's
vocabulary.

An *exercise* is what a student is asked: one or more skills, and perhaps an item (a question). An
id that the vocabulary lacks gets the index `UNKNOWN`, which is 0.
"""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ktray.data.cleaning.ids import normalise_id_column
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.errors import InputError
from ktray.sequences.responses import Responses, responses_from_tensors
from ktray.sequences.vocabulary import UNKNOWN, Vocabulary
from ktray.serving.loading import LoadedExport

_NO_ID = ""
_PADDING = -1  # fills the row of an exercise that has fewer skills than another
# From `warn_of_unknown_skills` to the user's own line, through a method of `Session`.
_FRAMES_TO_CALLER = 3


class ExerciseIds(NamedTuple):
    """The ids of several exercises, as text. The empty text stands for a missing id."""

    skills: list[list[str]]  # each exercise's skills, sorted
    items: list[str]  # each exercise's item


class LookedUpId(NamedTuple):
    """One skill or item of an exercise, and whether the model knows it."""

    kind: str  # "skill" or "item"
    text: str
    is_known: bool


def normalize_ids(
    export: LoadedExport, skills: Iterable[Any] | None, items: Iterable[Any] | None
) -> ExerciseIds:
    """Spell each exercise's skills and item as a log's reader would spell them.

    `skills` and `items` have an entry for each exercise, and either may be None. An exercise with
    an item and no skill gets the skills that the item had in training.
    """
    vocabulary = export.vocabulary
    skill_entries, item_entries = _lists_of_equal_length(skills, items)
    item_ids = [id_text(entry) for entry in item_entries]
    skill_sets = [_split_skills(entry) for entry in skill_entries]

    # Reading a log tidies ids, such as "12.0" to "12". A model from an older ktray was trained on
    # ids as they were written, so it must get them untidied.
    if not export.uses_format_2_rules:
        item_spellings = _respell_unknown_ids(item_ids, vocabulary.items)
        item_ids = [item_spellings.get(item, item) for item in item_ids]
        skill_spellings = _respell_unknown_ids(chain.from_iterable(skill_sets), vocabulary.skills)
        for index, skill_set in enumerate(skill_sets):
            skill_sets[index] = {skill_spellings.get(skill, skill) for skill in skill_set}

    skill_lists = [
        _skills_or_those_of_item(vocabulary, skill_set, item)
        for skill_set, item in zip(skill_sets, item_ids, strict=True)
    ]
    return ExerciseIds(skill_lists, item_ids)


def encode_ids(vocabulary: Vocabulary, ids: ExerciseIds) -> Responses:
    """Look up the exercises' indices: skills [exercises, most skills of one] and items [exercises].

    Every answer in the result is 0, and it has no feature columns.
    """
    skill_rows = []
    for skill_ids in ids.skills:
        skill_rows.append([vocabulary.skills.get(skill, UNKNOWN) for skill in skill_ids])
    skills = _pad_rows(skill_rows)
    items = _item_indices(vocabulary, ids)
    correct = np.zeros_like(items)
    return responses_from_tensors([torch.from_numpy(array) for array in (skills, correct, items)])


def warn_of_unknown_skills(vocabulary: Vocabulary, ids: ExerciseIds) -> None:
    """Warn if most exercises have no known skill, as when ids are spelled unlike in training."""
    known_skills = vocabulary.skills.keys()
    has_known_skill = np.array([not known_skills.isdisjoint(row) for row in ids.skills], bool)
    if vocabulary.items_are_skills:  # An item that is known by its vector has no skill to give.
        has_known_skill |= _item_indices(vocabulary, ids) != UNKNOWN
    if has_known_skill.sum() < len(ids.skills) / 2:
        example = next(iter(vocabulary.skills))
        warnings.warn(
            "Most of these skills are unknown to the model, so it predicts as for an average "
            f"skill. The skill ids that it knows look like {example!r}.",
            stacklevel=_FRAMES_TO_CALLER,
        )


def look_up_ids(vocabulary: Vocabulary, ids: ExerciseIds) -> list[LookedUpId]:
    """List the exercises' skills and items, in order. An id may occur again."""
    looked_up = []
    for skill_ids, item in zip(ids.skills, ids.items, strict=True):
        named_skills = [skill for skill in skill_ids if skill != _NO_ID]
        for skill in named_skills:
            looked_up.append(LookedUpId("skill", skill, skill in vocabulary.known_as_skills))

        # A model that was trained without items ignores an item, so that is not worth reporting.
        # But if the exercise has no skill either, its item is all that identifies it.
        item_matters = bool(vocabulary.items) or not named_skills
        if item_matters and item != _NO_ID:
            looked_up.append(LookedUpId("item", item, item in vocabulary.items))
    return looked_up


def id_text(value: Any) -> str:
    """Return a value as trimmed text, with `7.0` as "7". None and NaN give the empty text."""
    if pd.isna(value) is True:  # For a list, `isna` returns an array.
        return _NO_ID
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def _lists_of_equal_length(
    skills: Iterable[Any] | None, items: Iterable[Any] | None
) -> tuple[list[Any], list[Any]]:
    """Return the skills and the items as two lists. One that is None becomes a list of Nones."""
    skill_entries = _as_list(skills)
    item_entries = _as_list(items)
    if skills is None:
        skill_entries = [None] * len(item_entries)
    elif items is None:
        item_entries = [None] * len(skill_entries)
    if len(skill_entries) != len(item_entries):
        raise InputError(
            f"There are {len(skill_entries)} skills but {len(item_entries)} items. Give one skill "
            "and one item for each exercise. If an exercise has several skills, put them in a list."
        )
    return skill_entries, item_entries


def _as_list(values: Any) -> list[Any]:
    """Return a collection as a list, a single value as a list of one, and None as an empty list."""
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _split_skills(entry: Any) -> set[str]:
    """Return the skill ids of one exercise, which are one id, a list, or text such as "a~~b"."""
    skills = set()
    for value in _as_list(entry):
        for skill in id_text(value).split(SKILL_SEPARATOR):
            skills.add(skill.strip())
    return skills


def _respell_unknown_ids(ids: Iterable[str], known_ids: Mapping[str, int]) -> dict[str, str]:
    """Map each id that is not known to its spelling in a cleaned log: "12.0" → "12", "NULL" → "".

    Known ids are skipped, because respelling is slow beside one update or prediction.
    """
    unknown = list({text for text in ids if text != _NO_ID and text not in known_ids})
    if not unknown or not known_ids:
        return {}
    respelled = normalise_id_column(pd.Categorical(unknown)).tolist()
    return {text: id_text(spelling) for text, spelling in zip(unknown, respelled, strict=True)}


def _skills_or_those_of_item(vocabulary: Vocabulary, skills: set[str], item: str) -> list[str]:
    """Return an exercise's skills, sorted. If it has none, return its item's skills in training."""
    named_skills = sorted(skills - {_NO_ID})
    if named_skills:
        return named_skills
    if item == _NO_ID:
        raise InputError("An exercise needs a skill or an item, and one has neither.")
    return vocabulary.item_skills.get(item, [_NO_ID])


def _pad_rows(rows: list[list[int]]) -> np.ndarray:
    """Stack rows of different lengths into an array [rows, longest length], padded with −1."""
    width = max((len(row) for row in rows), default=1)
    padded = np.full((len(rows), width), _PADDING)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded


def _item_indices(vocabulary: Vocabulary, ids: ExerciseIds) -> np.ndarray:
    """Look up each exercise's item, giving [exercises]."""
    item_ids = ids.items
    if vocabulary.items_are_skills:
        # The training log had no skills, so each item served as its own skill, under the same id.
        # An exercise that was given only a skill therefore has that id as its item too.
        item_ids = [
            item or SKILL_SEPARATOR.join(skill_ids)
            for item, skill_ids in zip(ids.items, ids.skills, strict=True)
        ]
    return np.array([vocabulary.items.get(item, UNKNOWN) for item in item_ids], np.int64)
