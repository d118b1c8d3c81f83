"""This module encodes the `features` that a program passes as an export's input `columns`.

The features are the time and the columns that the model was trained with through --known-before
and --known-after. `features` maps a name to one value for all exercises, or to a value for each.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME, FeatureColumn
from ktray.sequences.vocabulary import UNKNOWN, Vocabulary
from ktray.serving.inputs.ids import id_text

_BOOLEANS = {"true": 1.0, "false": 0.0}


def encode_features(
    vocabulary: Vocabulary, features: Mapping[str, Any], seconds: np.ndarray
) -> Tensor:
    """Return float64 [exercises, the model's feature columns], with NaN for a missing value.

    `seconds` [exercises] has the times, which `encode_times` has already converted.
    """
    _check_feature_names(vocabulary, features)
    exercise_count = len(seconds)
    encoded = np.full((exercise_count, len(vocabulary.columns)), np.nan)
    for index, column in enumerate(vocabulary.columns):
        if column.kind == "time":
            encoded[:, index] = seconds
        else:
            values = feature_values(features, column.name, exercise_count)
            encoded[:, index] = [_encode_value(column, value) for value in values]
    return torch.from_numpy(encoded)


def feature_values(features: Mapping[str, Any], name: str, exercise_count: int) -> list[Any]:
    """List a feature's value for each exercise, or else the single value that all of them share.

    A feature that is left out gives `[None]`.
    """
    values: Any = features.get(name)
    if not pd.api.types.is_list_like(values):
        return [values]
    values = list(values)
    if len(values) != exercise_count:
        raise InputError(
            f"There are {exercise_count} exercises but {len(values)} values of {name!r}. Give "
            "one for each, or a single value for all."
        )
    return values


def _check_feature_names(vocabulary: Vocabulary, features: Mapping[str, Any]) -> None:
    """Refuse a feature that the model was not trained with. Any model accepts the time."""
    column_names = [column.name for column in vocabulary.columns]
    for name in features:
        if name != TIME and name not in column_names:
            accepted_names = ", ".join(column_names) or TIME
            raise InputError(f"The model's data had no column {name!r}. It takes {accepted_names}.")


def _encode_value(column: FeatureColumn, value: Any) -> float:
    """Return a category's index, or a number as a float. A missing value becomes NaN."""
    text = id_text(value)  # None and NaN give the empty text.
    if not text:
        return math.nan
    if column.kind == "category":
        return column.indices.get(text, UNKNOWN)

    # A column of numbers also takes "NULL" for an empty cell and "True" for 1, ignoring case.
    text = text.lower()
    if text in EMPTY_CELL_SPELLINGS:
        return math.nan
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    number = parse_finite_number(text)
    if number is None:
        raise InputError(f"{column.name} must be a number or None, not {value!r}.")
    return number


def parse_finite_number(text: str) -> float | None:
    """Return the number that the text spells, or None if it spells no number, infinity or NaN."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
