"""From the values that a program passes for a model's columns to an export's inputs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ktray.data.cleaning.outcomes import EMPTY
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME, FeatureColumn
from ktray.sequences.vocabulary import UNKNOWN, Vocabulary
from ktray.serving.inputs.ids import id_text


def encode_features(
    vocabulary: Vocabulary, features: Mapping[str, Any], seconds: np.ndarray
) -> Tensor:
    """Build [exercises, columns] from the user's own columns and each exercise's time."""
    names = [column.name for column in vocabulary.columns]
    unknown_names = [name for name in features if name not in (TIME, *names)]
    if unknown_names:
        raise InputError(
            f"The model's data had no column {unknown_names[0]!r}. "
            f"It takes {', '.join(names or [TIME])}."
        )
    cells = np.full((len(seconds), len(names)), np.nan)
    for place, column in enumerate(vocabulary.columns):
        if column.kind == "time":
            cells[:, place] = seconds
        else:
            values = values_of(features, column.name, len(seconds))
            cells[:, place] = [_encode(column, value) for value in values]
    return torch.from_numpy(cells)


def values_of(features: Mapping[str, Any], name: str, count: int) -> list[Any]:
    """List a feature's value for each of `count` exercises, or the one value that they share."""
    values: Any = features.get(name)
    if not pd.api.types.is_list_like(values):
        return [values]
    values = list(values)
    if len(values) != count:
        raise InputError(
            f"There are {count} exercises but {len(values)} values of {name!r}. Give "
            "one for each, or a single value for all."
        )
    return values


def _encode(column: FeatureColumn, value: Any) -> float:
    text = id_text(value)
    if not text:
        return math.nan
    if column.kind == "category":
        return column.indices.get(text, UNKNOWN)
    if text.lower() in EMPTY:
        return math.nan
    with suppress(ValueError):
        number = float({"true": "1", "false": "0"}.get(text.lower(), text))
        if math.isfinite(number):
            return number
    raise InputError(f"{column.name} must be a number or None, not {value!r}.")
