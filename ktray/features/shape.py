"""What a model is built for: the sizes of the data, and the features that it can be given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from ktray.features import tallies
from ktray.sequences.encoded import TrainingData
from ktray.sequences.feature_columns import FeatureColumn

_KEYS = ("student", "item", "skill")


@dataclass(frozen=True)
class Feature:
    """It is 0 when what it is made from is not known."""

    name: str
    needs_item: bool = False
    column: int = -1  # of `DataShape.columns`, if it is made from one
    categories: int = 0  # if it is a category's index, the size of a table for it


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """The sizes that a model is built for. Index 0 of the skills and the items is unknown."""

    skills: int
    items: int  # 1 when the data has no items
    responses: int  # in the training split
    columns: tuple[FeatureColumn, ...] = ()
    skill_ids: tuple[str, ...] = ()  # by index, for a user's model
    item_ids: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: TrainingData, responses: int, with_ids: bool) -> Self:
        """Each stored fit holds its shape, so the ids are left out unless a model may read them."""
        return cls(
            skills=data.histories.skill_count,
            items=data.histories.item_count,
            responses=responses,
            columns=data.histories.schema,
            skill_ids=data.skill_ids if with_ids else (),
            item_ids=data.item_ids if with_ids else (),
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        given: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()
        }
        columns = tuple(map(FeatureColumn.from_dict, given.pop("columns", ())))
        return cls(**given, columns=columns)

    @property
    def features(self) -> list[str]:
        """The names along the last axis of `features`."""
        return [feature.name for feature in self._layout]

    @property
    def categories(self) -> dict[str, int]:
        """The features that are indices, each with the size of an embedding table for it."""
        return {f.name: f.categories for f in self._layout if f.categories}

    def _places(self, known: str) -> list[int]:
        """Of the user's own columns that are known before, or after, the answer."""
        return [n for n, c in enumerate(self.columns) if c.known == known and c.kind != "time"]

    @cached_property
    def _layout(self) -> list[Feature]:
        """In the order in which `Featurizer.describe` joins them."""

        def of(key: str, name: str, column: int = -1, categories: int = 0) -> Feature:
            return Feature(f"{key}.{name}", key == "item", column, categories)

        def own(key: str, prefix: str, places: list[int]) -> list[Feature]:
            columns = [(n, self.columns[n]) for n in places]
            sizes = {n: len(c.categories) + 1 for n, c in columns if c.kind == "category"}
            return [
                *(of(key, prefix + c.name, n, sizes.get(n, 0)) for n, c in columns),
                *(of(key, f"{prefix}{c.name}.known", n) for n, c in columns),
            ]

        found = [of(key, name) for key in _KEYS for name in tallies.NAMES]
        found += [of(key, "steps_since") for key in _KEYS[1:]]
        found += [of("skill", "ease"), of("item", "ease"), of("item", "responses")]
        found += [of("item", "known"), of("item", "previous_ease")]
        if self.columns and self.columns[0].kind == "time":
            found += [of(key, name, 0) for name in ("time_since", "last_gap") for key in _KEYS]
            found += [of("session", name, 0) for name in ("steps", "time", "known")]
        found += own("column", "", self._places("before"))
        return found + [f for key in _KEYS for f in own(key, "last.", self._places("after"))]
