"""From the ids that a program passes to an export's indices."""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ktray.data.cleaning.ids import plain_ids
from ktray.data.interactions import SKILL_SEPARATOR, Rules
from ktray.errors import InputError
from ktray.sequences.responses import Responses, bundled
from ktray.sequences.vocabulary import UNKNOWN, Vocabulary
from ktray.serving.loading import LoadedExport


def encode_exercises(
    export: LoadedExport, skills: Iterable[Any] | None, items: Iterable[Any] | None
) -> Responses:
    """[exercises], as candidates."""
    vocabulary = export.vocabulary
    sets, item_ids = _exercise_ids(export, skills, items)
    indices = [[vocabulary.skills.get(skill, UNKNOWN) for skill in ids] for ids in sets]
    if 2 * sum(map(any, indices)) < len(indices):
        warnings.warn(
            "Most of these skills are unknown to the model, so it predicts as for an average "
            f"skill. Its ids look like {next(iter(vocabulary.skills))!r}.",
            stacklevel=5,
        )
    padded = np.full((len(sets), max(map(len, sets), default=1)), -1)
    for row, skill_indices in zip(padded, indices, strict=True):
        row[: len(skill_indices)] = skill_indices
    if vocabulary.items_are_skills:
        item_ids = [
            item or SKILL_SEPARATOR.join(ids) for item, ids in zip(item_ids, sets, strict=True)
        ]
    asked = np.array([vocabulary.items.get(item, UNKNOWN) for item in item_ids], np.int64)
    return bundled([*map(torch.from_numpy, (padded, np.zeros_like(asked), asked))])


def list_unknown(
    export: LoadedExport, skills: Iterable[Any] | None, items: Iterable[Any] | None
) -> list[str]:
    """List the skills and the items that the model does not know, each once, in order."""
    vocabulary = export.vocabulary
    unknown = []
    for skill_ids, item in zip(*_exercise_ids(export, skills, items), strict=True):
        unknown += [skill for skill in skill_ids if skill and skill not in vocabulary.skills]
        # A model without items has no use for one, unless it was to give the skills.
        is_needed = bool(vocabulary.items) or not any(skill_ids)
        if item and is_needed and item not in vocabulary.items:
            unknown.append(item)
    return list(dict.fromkeys(unknown))


def encode_answers(answers: Iterable[Any]) -> Tensor:
    """[responses] of 0 and 1."""
    answers = list(answers)
    for answer in answers:
        if not np.isscalar(answer) or answer not in (0, 1):
            raise InputError(f"correct must be 0, 1, False or True, not {answer!r}.")
    return torch.from_numpy(np.array(answers, np.int64))


def _exercise_ids(
    export: LoadedExport, skills: Iterable[Any] | None, items: Iterable[Any] | None
) -> tuple[list[list[str]], list[str]]:
    """Spell each exercise's skills and item. The empty text stands for one that is not known."""
    skill_cells = _listed(skills)
    item_cells = _listed(items)
    if skills is None:
        skill_cells = [None] * len(item_cells)
    elif items is None:
        item_cells = [None] * len(skill_cells)
    if len(skill_cells) != len(item_cells):
        raise InputError(
            f"There are {len(skill_cells)} skills but {len(item_cells)} items. Give one of each an "
            "exercise; several skills of one exercise go in a list."
        )
    item_ids = list(map(id_text, item_cells))
    sets = list(map(_split_skills, skill_cells))
    vocabulary = export.vocabulary
    if export.notes.precedent.rules != Rules.FORMAT_2:
        plain = _plain_spellings(item_ids, vocabulary.items)
        item_ids = [plain.get(item, item) for item in item_ids]
        plain = _plain_spellings(chain.from_iterable(sets), vocabulary.skills)
        sets = [{plain.get(skill, skill) for skill in ids} for ids in sets]
    return [_skills_of(vocabulary, *pair) for pair in zip(sets, item_ids, strict=True)], item_ids


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _split_skills(cell: Any) -> set[str]:
    texts = map(id_text, _listed(cell))
    return {skill.strip() for text in texts for skill in text.split(SKILL_SEPARATOR)}


def _plain_spellings(ids: Iterable[str], known_ids: Mapping[str, int]) -> dict[str, str]:
    """Respell the unknown ids as reading a log does: `12.0` is `12`, and `NULL` is empty."""
    unknown = list({text for text in ids if text and text not in known_ids})
    if not (unknown and known_ids):
        return {}
    plain = plain_ids(pd.Categorical(unknown)).tolist()
    return dict(zip(unknown, map(id_text, plain), strict=True))


def _skills_of(vocabulary: Vocabulary, skills: set[str], item: str) -> list[str]:
    if named := sorted(skills - {""}):
        return named
    if not item:
        raise InputError("An exercise needs a skill or an item, and one has neither.")
    return vocabulary.item_skills.get(item, [""])


def id_text(value: Any) -> str:
    """An id as the readers would spell it; empty for a gap."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())
