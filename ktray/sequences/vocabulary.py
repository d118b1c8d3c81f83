"""From the ids of skills and items to a model's indices."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.sequences.feature_columns import FeatureColumn, feature_columns
from ktray.sequences.histories import Histories

UNKNOWN = 0
_IDS = ("skills", "items", "skill_names", "item_skills")


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """Indices count from 1, in the ids' order as text. Index 0 stands for any other id."""

    skills: Mapping[str, int]
    items: Mapping[str, int] = field(default_factory=dict)
    skill_names: Mapping[str, str] = field(default_factory=dict)
    item_skills: Mapping[str, list[str]] = field(default_factory=dict)
    columns: tuple[FeatureColumn, ...] = ()  # the time first, if there is one

    @classmethod
    def of(cls, interactions: Interactions, students: np.ndarray) -> Self:
        """The skills and items that these students (indices into the table's) have met."""
        table = interactions.table
        chosen = np.zeros(len(interactions.students), dtype=bool)
        chosen[students] = True
        rows = np.repeat(chosen, np.diff(interactions.offsets))
        sets = table["skill"].array[rows]
        met = np.zeros(len(sets.categories), dtype=bool)
        met[sets.codes] = True
        skills = _numbered(
            skill for ids in sets.categories[met].tolist() for skill in ids.split(SKILL_SEPARATOR)
        )
        item_skills = _item_skills(table["item"].array[rows], sets) if "item" in table else {}
        names = interactions.skill_names
        return cls(
            skills=skills,
            items=_numbered(item_skills),
            skill_names={skill: names[skill] for skill in skills if skill in names},
            item_skills=item_skills,
            columns=feature_columns(interactions, rows),
        )

    @cached_property
    def items_are_skills(self) -> bool:
        """If so, a skill that is given without an item stands for the item of the same id."""
        return bool(self.items) and all(own == [item] for item, own in self.item_skills.items())

    @cached_property
    def skill_ids(self) -> np.ndarray:
        """Each skill's id, by index."""
        return np.array(_by_index(self.skills), dtype=object)

    @cached_property
    def item_ids(self) -> tuple[str, ...]:
        return _by_index(self.items)

    @cached_property
    def names(self) -> np.ndarray:
        """Each skill's name, by index; empty where there is none."""
        return np.array([self.skill_names.get(i, "") for i in self.skill_ids], dtype=object)

    def labels(self, skills: np.ndarray) -> list[str]:
        return [self.names[skill] or self.skill_ids[skill] or "unknown skill" for skill in skills]

    def encode(self, interactions: Interactions) -> Histories:
        """Every student's history, in the order of the table's rows."""
        table = interactions.table
        sets, set_of_category = self._sets(table["skill"].cat.categories.tolist())
        return Histories(
            offsets=interactions.offsets,
            skill_set=set_of_category[table["skill"].array.codes],
            item=self._items(table),
            correct=table["correct"].to_numpy(np.int8, copy=True),
            sets=sets,
            skill_count=len(self.skills) + 1,
            item_count=len(self.items) + 1,
            schema=self.columns,
            columns=np.stack([c.read(table) for c in self.columns], 1) if self.columns else None,
            scored=interactions.scored if "scored" in table else None,
        )

    def to_json(self) -> str:
        """Saved sessions hold a hash of this, so a vocabulary without columns must not name any."""
        ids = {name: dict(getattr(self, name)) for name in _IDS}
        if not self.columns:
            return json.dumps(ids)
        return json.dumps(ids | {"columns": [column.to_dict() for column in self.columns]})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        stored = json.loads(text)
        columns = tuple(map(FeatureColumn.from_dict, stored.get("columns", ())))
        return cls(**{name: stored[name] for name in _IDS if name in stored}, columns=columns)

    def _sets(self, categories: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The distinct sets of indices, and which of them each category is."""
        distinct: dict[tuple[int, ...], int] = {(UNKNOWN,): 0}
        set_of_category = np.empty(len(categories), dtype=np.int32)
        for category, ids in enumerate(categories):
            indices = tuple(self.skills.get(skill, UNKNOWN) for skill in ids.split(SKILL_SEPARATOR))
            indices = indices if any(indices) else (UNKNOWN,)
            set_of_category[category] = distinct.setdefault(indices, len(distinct))
        sets = np.full((len(distinct), max(map(len, distinct))), -1, dtype=np.int64)
        for indices, row in distinct.items():
            sets[row, : len(indices)] = indices
        return sets, set_of_category

    def _items(self, table: pd.DataFrame) -> np.ndarray:
        if "item" not in table and not self.items_are_skills:
            return np.zeros(len(table), dtype=np.int32)
        items = table["item" if "item" in table else "skill"].array
        indices = [self.items.get(item, UNKNOWN) for item in items.categories.tolist()]
        return np.array([*indices, UNKNOWN], dtype=np.int32)[items.codes]  # a gap's code is −1


def _numbered(ids: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(sorted(set(ids)), start=1)}


def _by_index(numbered: Mapping[str, int]) -> tuple[str, ...]:
    return ("", *sorted(numbered, key=numbered.__getitem__))


def _item_skills(items: pd.Categorical, sets: pd.Categorical) -> dict[str, list[str]]:
    """Every skill that each item was seen with."""
    # Nearly every item has one set of skills, so only the rows that differ from it are hashed.
    usual = np.full(len(items.categories) + 1, -1, dtype=sets.codes.dtype)
    usual[items.codes] = sets.codes
    differs = usual[items.codes] != sets.codes
    others = pd.DataFrame({"item": items.codes[differs], "set": sets.codes[differs]})
    pairs = [*enumerate(usual[:-1].tolist()), *others.drop_duplicates().to_numpy().tolist()]

    item_ids, set_ids = items.categories.tolist(), sets.categories.tolist()
    skills: dict[str, set[str]] = {}
    for item, skill_set in pairs:
        if item >= 0 and skill_set >= 0:
            skills.setdefault(item_ids[item], set()).update(
                set_ids[skill_set].split(SKILL_SEPARATOR)
            )
    return {item: sorted(found) for item, found in skills.items()}
