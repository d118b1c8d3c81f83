"""A `DataShape` tells a model the sizes of its data and the names of its features."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ktray.features import catalog
from ktray.sequences.encoded import TrainingData
from ktray.sequences.feature_columns import FeatureColumn


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """The data that a model is built for. ktray passes one to the model's `__init__`.

    It is stored with the weights, so a model that is loaded later gets the same sizes and the same
    features in the same order, even from a version of ktray that has more features.

    Attributes:
        skills: The size of an embedding table for the skills. Index 0 is the unknown skill.
        items: The same for the items. It is 1 if the data has no items.
        responses: The number of training responses, by which a prior can be scaled.
        columns: The time, if the log has one, and the columns that `--known-before` and
            `--known-after` name. A model sees their values only through its features.
        skill_ids: The log's id of each skill, by index. Index 0 has the empty string.
        item_ids: The log's id of each item, likewise. It lacks the items that only the test set
            has. `Model.load_item_vectors` covers those too.
        vector_size: The length of the vectors from `Model.load_item_vectors`, or 0 without any.

    Example:
        ```python
        self.skills = nn.Embedding(shape.skills, 64)
        self.from_features = nn.Linear(len(shape.features), 64)
        ```
    """

    skills: int
    items: int
    responses: int
    columns: tuple[FeatureColumn, ...] = ()
    skill_ids: tuple[str, ...] = ()
    item_ids: tuple[str, ...] = ()
    # Each combination of several skills that a response has.
    skill_sets: tuple[tuple[int, ...], ...] = ()
    vector_size: int = 0
    # The items that have a vector, but are not in `item_ids`
    further_item_ids: tuple[str, ...] = ()
    # [items + further items, vector size], for a model that is yet to be trained. A trained model
    # has them among its weights.
    vector_table: np.ndarray | None = field(default=None, compare=False, repr=False)
    feature_names: tuple[str, ...] = field(init=False)  # `features`, in the form that is stored

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature_names", catalog.current_names(self.columns))

    @property
    def features(self) -> list[str]:
        """The feature names, in their order along the last axis of a model's `features`."""
        return list(self.feature_names)

    @property
    def categories(self) -> dict[str, int]:
        """The features whose value is a category's index, each with its embedding table's size."""
        features = features_of(self)
        return {feature.name: feature.categories for feature in features if feature.categories}

    @classmethod
    def of(cls, data: TrainingData, responses: int, with_ids: bool) -> Self:
        """Describe training data. The ids make each stored fit larger, so they are optional."""
        return cls(
            skills=data.histories.skill_count,
            items=data.histories.item_count,
            responses=responses,
            columns=data.histories.schema,
            skill_ids=data.skill_ids if with_ids else (),
            item_ids=data.item_ids if with_ids else (),
            skill_sets=_sets_of_several_skills(data.histories.sets) if with_ids else (),
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Rebuild the shape that was stored with some weights, with the features that they had."""
        columns = tuple(FeatureColumn.from_dict(column) for column in stored.get("columns", ()))
        shape = cls(
            skills=stored["skills"],
            items=stored["items"],
            responses=stored["responses"],
            columns=columns,
            skill_ids=tuple(stored.get("skill_ids", ())),
            item_ids=tuple(stored.get("item_ids", ())),
            skill_sets=tuple(tuple(skills) for skills in stored.get("skill_sets", ())),
            vector_size=stored.get("vector_size", 0),
            further_item_ids=tuple(stored.get("further_item_ids", ())),
        )
        # Older runs (formats 1 and 2) stored no names, and all had one fixed list of features.
        names = stored.get("feature_names", catalog.format_2_names(columns))
        object.__setattr__(shape, "feature_names", tuple(names))  # The class is frozen.
        return shape


def features_of(shape: DataShape) -> list[catalog.Feature]:
    """Look up each of `shape.features`, with the inputs that it is computed from."""
    available = catalog.available_features(shape.columns)
    positions = catalog.find_positions(shape.features, shape.columns)
    return [available[position] for position in positions]


def _sets_of_several_skills(sets: np.ndarray) -> tuple[tuple[int, ...], ...]:
    """List the rows of `sets` [skill sets, k] that hold several skills, without their padding."""
    unpadded = (tuple(skill for skill in row if skill >= 0) for row in sets.tolist())
    return tuple(skills for skills in unpadded if len(skills) > 1)
