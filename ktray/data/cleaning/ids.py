"""Ids as databases and spreadsheets write them: `NULL` for none, and `12.0` for `12`."""

import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR

# As the programs spell them, so that a student called Null or Nan stays.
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
_WHOLE_NUMBER = rf"(^|{SKILL_SEPARATOR})(-?\d+)\.0+($|{SKILL_SEPARATOR})"


def plain_ids(cells: pd.Categorical) -> pd.Categorical:
    """Empty the placeholders, and drop the zeros after a whole number's point."""
    written = cells.categories
    ids = written
    if ids.str.contains(".0", regex=False).any():
        for _ in range(2):  # Neighbours in a list of skills share a separator.
            ids = ids.str.replace(_WHOLE_NUMBER, r"\1\2\3", regex=True)

    is_empty = ids.isin(_PLACEHOLDERS)
    is_na = ids == "NA"  # R's word for a gap, but among words it may be somebody's initials
    if is_na.any():
        others = ids[~is_empty & ~is_na]
        if len(others) > 2 and others.str.fullmatch(r"[1-9]\d*|0").all():
            is_empty |= is_na
    if not is_empty.any() and ids.equals(written):
        return cells

    distinct = pd.Categorical(ids.where(~is_empty).append(pd.Index([None], dtype="str")))
    return pd.Categorical.from_codes(distinct.codes[cells.codes], dtype=distinct.dtype)
