"""Map the ids of skills and items to the indices of a model's embeddings."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.sequences.feature_columns import FeatureColumn, feature_columns
from ktray.sequences.histories import Histories

UNKNOWN = 0  # the index of any id that is not in the vocabulary
_PADDING = -1  # fills up a skill set that has fewer skills than the largest
_MAPPING_FIELDS = ("skills", "items", "skill_names", "item_skills")


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The skills, items and further columns that a model knows.

    Indices count from 1, in the ids' order as text. Index 0 stands for any other id. The items
    that a model knows only by their vectors come last, and have no entry in `item_skills`.
    """

    skills: Mapping[str, int]  # id → index
    items: Mapping[str, int] = field(default_factory=dict)  # id → index
    skill_names: Mapping[str, str] = field(default_factory=dict)  # id → readable name
    item_skills: Mapping[str, list[str]] = field(default_factory=dict)  # item id → skill ids
    columns: tuple[FeatureColumn, ...] = ()  # the time first, if there is one

    @classmethod
    def of(cls, interactions: Interactions, students: np.ndarray) -> Self:
        """Build a vocabulary from the responses of `students`, which index the log's students."""
        table = interactions.table
        is_chosen_student = np.zeros(len(interactions.students), dtype=bool)
        is_chosen_student[students] = True
        is_chosen_row = np.repeat(is_chosen_student, np.diff(interactions.offsets))

        skill_cells = table["skill"].array[is_chosen_row]
        skills = _assign_indices(_skills_in(skill_cells))
        item_skills = {}
        if "item" in table:
            item_skills = _skills_of_items(table["item"].array[is_chosen_row], skill_cells)
        names = interactions.skill_names
        return cls(
            skills=skills,
            items=_assign_indices(item_skills),
            skill_names={skill: names[skill] for skill in skills if skill in names},
            item_skills=item_skills,
            columns=feature_columns(interactions, is_chosen_row),
        )

    def with_further_items(self, item_ids: Sequence[str]) -> Self:
        """Add items that the vocabulary lacks, with the indices that follow its own."""
        first_index = len(self.items) + 1
        further_items = {item: index for index, item in enumerate(item_ids, first_index)}
        return replace(self, items={**self.items, **further_items})

    @cached_property
    def items_are_skills(self) -> bool:
        """Whether each item is its own only skill, as in a log without a skill column.

        If so, a skill that is given without an item stands for the item of the same id.
        """
        if not self.items:
            return False
        return all(skills == [item] for item, skills in self.item_skills.items())

    @property
    def known_as_skills(self) -> Mapping[str, int]:
        """The ids that the model knows if they are given as a skill, and which may be items'."""
        return self.items if self.items_are_skills else self.skills

    @cached_property
    def skill_ids(self) -> np.ndarray:
        """Each skill's id, by index. The unknown skill's is empty."""
        return np.array(_ids_by_index(self.skills), dtype=object)

    @cached_property
    def item_ids(self) -> tuple[str, ...]:
        """Each item's id, by index. The unknown item's is empty."""
        return _ids_by_index(self.items)

    @cached_property
    def names(self) -> np.ndarray:
        """Each skill's readable name, by index. It is empty where the data gave none."""
        return np.array([self.skill_names.get(skill, "") for skill in self.skill_ids], dtype=object)

    def labels(self, skills: np.ndarray) -> list[str]:
        """Label skill indices for display: by the skill's name if it has one, else by its id."""
        return [self.names[skill] or self.skill_ids[skill] or "unknown skill" for skill in skills]

    def encode(self, interactions: Interactions) -> Histories:
        """Turn every student's responses into indices, keeping the order of the table's rows."""
        table = interactions.table
        sets, set_of_category = self._encode_skill_sets(table["skill"].cat.categories.tolist())
        columns = None
        if self.columns:
            columns = np.stack([column.read(table) for column in self.columns], axis=1)
        return Histories(
            offsets=interactions.offsets,
            skill_set=set_of_category[table["skill"].array.codes],
            item=self._encode_items(table),
            correct=table["correct"].to_numpy(np.int8, copy=True),
            sets=sets,
            skill_count=len(self.skills) + 1,
            item_count=len(self.items) + 1,
            schema=self.columns,
            columns=columns,
            scored=interactions.scored if "scored" in table else None,
        )

    def to_json(self) -> str:
        """Serialise the vocabulary.

        A student's saved state holds a hash of this text, to tie it to its model, so the text must
        never change for a given model. Older models stored no "columns", and so that key is left
        out when there are none.
        """
        stored: dict[str, object] = {name: dict(getattr(self, name)) for name in _MAPPING_FIELDS}
        if self.columns:
            stored["columns"] = [column.to_dict() for column in self.columns]
        return json.dumps(stored)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. A field that the text lacks takes its default."""
        stored = json.loads(text)
        columns = tuple(FeatureColumn.from_dict(column) for column in stored.get("columns", ()))
        mappings = {name: stored[name] for name in _MAPPING_FIELDS if name in stored}
        return cls(**mappings, columns=columns)

    def _encode_skill_sets(self, cells: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Turn skill cells such as "area~~slope" into sets of skill indices.

        Return the distinct sets [sets, k], and each cell's row among them [cells]. Row 0 is the
        set of only the unknown skill.
        """
        unknown_set = (UNKNOWN,)
        row_of_set: dict[tuple[int, ...], int] = {unknown_set: 0}
        set_of_cell = np.empty(len(cells), dtype=np.int32)
        for position, cell in enumerate(cells):
            skills = tuple(self.skills.get(skill, UNKNOWN) for skill in cell.split(SKILL_SEPARATOR))
            if all(skill == UNKNOWN for skill in skills):
                skills = unknown_set
            set_of_cell[position] = row_of_set.setdefault(skills, len(row_of_set))

        largest_set = max(len(skills) for skills in row_of_set)
        sets = np.full((len(row_of_set), largest_set), _PADDING, dtype=np.int64)
        for skills, row in row_of_set.items():
            sets[row, : len(skills)] = skills
        return sets, set_of_cell

    def _encode_items(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's item index [rows], which is 0 for a missing or unknown item."""
        if "item" in table:
            items = table["item"].array
        elif self.items_are_skills:
            items = table["skill"].array
        else:
            return np.zeros(len(table), dtype=np.int32)
        index_of_code = [self.items.get(item, UNKNOWN) for item in items.categories.tolist()]
        index_of_code.append(UNKNOWN)  # An empty cell's code is −1, which selects this entry.
        return np.array(index_of_code, dtype=np.int32)[items.codes]


def _assign_indices(ids: Iterable[str]) -> dict[str, int]:
    """Number the distinct ids from 1, in their order as text."""
    return {id_: index for index, id_ in enumerate(sorted(set(ids)), start=1)}


def _ids_by_index(index_of_id: Mapping[str, int]) -> tuple[str, ...]:
    """Invert `_assign_indices`, with an empty id at the index for unknown ids."""
    return ("", *sorted(index_of_id, key=lambda id_: index_of_id[id_]))


def _skills_in(skill_cells: pd.Categorical) -> set[str]:
    """Collect the ids of the skills that occur in cells such as "area~~slope"."""
    is_used = np.zeros(len(skill_cells.categories), dtype=bool)
    is_used[skill_cells.codes] = True
    skills: set[str] = set()
    for cell in skill_cells.categories[is_used].tolist():
        skills.update(cell.split(SKILL_SEPARATOR))
    return skills


def _skills_of_items(items: pd.Categorical, skill_cells: pd.Categorical) -> dict[str, list[str]]:
    """Map each item's id to the sorted ids of all the skills that it occurs with."""
    item_ids = items.categories.tolist()
    cells = skill_cells.categories.tolist()
    skills_of_item: dict[str, set[str]] = defaultdict(set)
    for item_code, cell_code in _distinct_code_pairs(items, skill_cells):
        if item_code >= 0 and cell_code >= 0:
            skills_of_item[item_ids[item_code]].update(cells[cell_code].split(SKILL_SEPARATOR))
    return {item: sorted(skills) for item, skills in skills_of_item.items()}


def _distinct_code_pairs(
    items: pd.Categorical, skill_cells: pd.Categorical
) -> list[tuple[int, int]]:
    """List the distinct pairs of an item's code and a skill cell's code that occur in one row.

    The code −1 stands for an empty cell. An item that is in no row is paired with −1 too.
    """
    # Nearly every item always has the same skills. So one cell is noted for each item, and only the
    # rows that differ from it go through the slow `drop_duplicates`. The extra last entry takes the
    # rows without an item.
    usual_cell = np.full(len(items.categories) + 1, -1, dtype=skill_cells.codes.dtype)
    usual_cell[items.codes] = skill_cells.codes
    is_unusual = usual_cell[items.codes] != skill_cells.codes
    unusual = pd.DataFrame({"item": items.codes[is_unusual], "cell": skill_cells.codes[is_unusual]})
    usual_pairs = list(enumerate(usual_cell[:-1].tolist()))
    return usual_pairs + unusual.drop_duplicates().to_numpy().tolist()
