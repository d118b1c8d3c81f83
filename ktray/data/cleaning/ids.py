"""Undo what databases and spreadsheets do to ids: `NULL` for a missing one, `12.0` for `12`."""

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR

# These match by case, as programs spell them, so that a student called Null or Nan stays.
_PLACEHOLDERS = [
    "NULL",
    "null",
    "(null)",
    "\\N",
    "NaN",
    "nan",
    "None",
    "<NA>",
    "#N/A",
    "N/A",
    "n/a",
]
# A whole number such as 12.0, alone or in a list of skills.
_WHOLE_NUMBER_WITH_POINT = rf"(^|{SKILL_SEPARATOR})(-?\d+)\.0+($|{SKILL_SEPARATOR})"
_NATURAL_NUMBER = r"[1-9]\d*|0"
_MIN_NUMBERS_BESIDE_NA = 3


def normalise_id_column(cells: pd.Categorical) -> pd.Categorical:
    """Normalise a column of ids: `12.0` becomes `12`, and a placeholder such as `NULL` missing."""
    ids = _without_decimal_zeros(cells.categories)
    is_placeholder = _find_placeholders(ids)
    if not is_placeholder.any() and ids.equals(cells.categories):
        return cells

    # The appended None is what the code −1, that of an empty cell, picks.
    ids = ids.where(~is_placeholder).append(pd.Index([None], dtype="str"))
    id_of_old_code = pd.Categorical(ids)
    return pd.Categorical.from_codes(id_of_old_code.codes[cells.codes], dtype=id_of_old_code.dtype)


def _without_decimal_zeros(ids: pd.Index) -> pd.Index:
    """Turn `12.0` into `12`, and the list of skills `1.0~~2.0` into `1~~2`."""
    if not ids.str.contains(".0", regex=False).any():
        return ids
    # A match uses up the separator that the next skill's match needs, so it takes two passes.
    for _ in range(2):
        ids = ids.str.replace(_WHOLE_NUMBER_WITH_POINT, r"\1\2\3", regex=True)
    return ids


def _find_placeholders(ids: pd.Index) -> np.ndarray:
    """Mark the distinct ids that stand for a missing value.

    `NA` is R's placeholder, but it may be somebody's initials. It counts only among numbers.
    """
    is_placeholder = ids.isin(_PLACEHOLDERS)
    is_na = ids == "NA"
    if is_na.any():
        others = ids[~is_placeholder & ~is_na]
        if len(others) >= _MIN_NUMBERS_BESIDE_NA and others.str.fullmatch(_NATURAL_NUMBER).all():
            is_placeholder |= is_na
    return is_placeholder
