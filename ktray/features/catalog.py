"""The catalog lists the features that this code can compute, and finds a model's among them.

A stored model names the features that it was trained on. The first two released layouts of stored
runs, *formats 1 and 2*, held no such names, so their one fixed list is kept here.

`columns` always describes the log's time, if it has one, and then the user's own columns. Each of
those is *known* either `before` the answer, as a question's type is, or only `after` it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch

from ktray.errors import InputError
from ktray.features import definitions
from ktray.sequences.feature_columns import FeatureColumn

KEYS = ("student", "item", "skill")
TIME_COLUMN = 0  # The time, if a log has one, is the first of its columns.

# Weights of formats 1 and 2 store no feature names, and were trained on these. Never edit them.
_FORMAT_2_TALLY_FEATURES = (
    "right", "wrong", "ratio", "seen", "last", "quick", "slow", "surprise", "slow_surprise",
)  # fmt: skip
_FORMAT_2_RESPONSE_FEATURES = (
    "item.steps_since", "skill.steps_since", "skill.ease", "item.ease", "item.responses",
    "item.known", "item.previous_ease",
)  # fmt: skip
_FORMAT_2_TIME_FEATURES = (
    "student.time_since", "item.time_since", "skill.time_since", "student.last_gap",
    "item.last_gap", "skill.last_gap", "session.steps", "session.time", "session.known",
)  # fmt: skip


@dataclass(frozen=True)
class Feature:
    """One feature, and the inputs that it is computed from. It is 0 where those are missing."""

    name: str
    column: int | None = None  # the index in `DataShape.columns` of the column that it needs
    categories: int = 0  # If its value is a category's index: the size of an embedding table.

    @property
    def needs_item(self) -> bool:
        return self.name.startswith("item.")


class _DefinedNames(NamedTuple):
    """The names that each of the three functions in `definitions` returns."""

    tally: tuple[str, ...]
    response: tuple[str, ...]
    time: tuple[str, ...]


def available_features(columns: Sequence[FeatureColumn]) -> list[Feature]:
    """List every feature of a log with these columns, in the order that `Featurizer` computes."""
    return _list_features(_defined_names(), columns)


def format_2_names(columns: Sequence[FeatureColumn]) -> tuple[str, ...]:
    """List the features of weights that were stored without their names."""
    names = _DefinedNames(
        _FORMAT_2_TALLY_FEATURES, _FORMAT_2_RESPONSE_FEATURES, _FORMAT_2_TIME_FEATURES
    )
    return tuple(feature.name for feature in _list_features(names, columns))


def current_names(columns: Sequence[FeatureColumn]) -> tuple[str, ...]:
    """List the features that a model is trained on: those of format 2, then any added since."""
    available = [feature.name for feature in available_features(columns)]
    original = [name for name in format_2_names(columns) if name in available]
    added = [name for name in available if name not in original]
    return (*original, *added)


def find_positions(names: Sequence[str], columns: Sequence[FeatureColumn]) -> list[int]:
    """Return the position of each named feature in `available_features`."""
    # Two features can share a name: a user's column `hints.known`, and the flag that says whether
    # the column `hints` is filled. Each mention of the name takes the next of its positions.
    positions_by_name = defaultdict(list)
    for position, feature in enumerate(available_features(columns)):
        positions_by_name[feature.name].append(position)

    positions = []
    for name in names:
        if not positions_by_name[name]:
            raise InputError(
                f"This model was trained with the feature {name!r}, which this version of ktray "
                "does not have. Use the version that trained it, or its exported .pt file, or "
                "train it again with ktray refit."
            )
        positions.append(positions_by_name[name].pop(0))
    return positions


def has_time(columns: Sequence[FeatureColumn]) -> bool:
    return bool(columns) and columns[TIME_COLUMN].kind == "time"


def user_columns(columns: Sequence[FeatureColumn], known: str) -> list[int]:
    """Return the indices of the user's columns that are known `before`, or `after`, the answer."""
    return [
        index
        for index, column in enumerate(columns)
        if column.known == known and column.kind != "time"
    ]


def table_size(column: FeatureColumn) -> int:
    """Count a column's categories, with 1 more for any other. A column of numbers has 0."""
    return len(column.categories) + 1 if column.kind == "category" else 0


@cache
def _defined_names() -> _DefinedNames:
    """Find the features' names, by calling their definitions on zeros and keeping the dicts' keys.

    A new feature is then named only where it is defined.
    """
    zero = torch.zeros(1, dtype=torch.float64, device="cpu")
    memo = definitions.Memo._make(zero for _ in definitions.Memo._fields)
    ease = definitions.Ease._make(zero for _ in definitions.Ease._fields)
    return _DefinedNames(
        tally=tuple(definitions.tally_features(dict.fromkeys(definitions.TALLIES, zero))),
        response=tuple(definitions.response_features(memo, memo, memo, ease)),
        time=tuple(definitions.time_features(memo, memo, memo, zero)),
    )


def _list_features(names: _DefinedNames, columns: Sequence[FeatureColumn]) -> list[Feature]:
    """Expand the defined names into a log's features, in the order that `Featurizer` computes.

    A tally such as `right` gives `student.right`, `item.right` and `skill.right`. A column that is
    known only after the answer gives its value at earlier responses, such as `item.last.hints`.
    """
    features = [Feature(f"{key}.{name}") for key in KEYS for name in names.tally]
    features += [Feature(name) for name in names.response]
    if has_time(columns):
        features += [Feature(name, TIME_COLUMN) for name in names.time]
    features += _column_features("column", columns, known="before")
    for key in KEYS:
        features += _column_features(f"{key}.last", columns, known="after")
    return features


def _column_features(prefix: str, columns: Sequence[FeatureColumn], known: str) -> list[Feature]:
    """List two features for each of the user's columns that is `known` (`before` or `after`).

    First come all the values, such as `column.hints`. Then come the flags that say whether each
    cell is filled, such as `column.hints.known`.
    """
    values = []
    flags = []
    for index in user_columns(columns, known):
        name = f"{prefix}.{columns[index].name}"
        values.append(Feature(name, index, table_size(columns[index])))
        flags.append(Feature(f"{name}.known", index))
    return values + flags
