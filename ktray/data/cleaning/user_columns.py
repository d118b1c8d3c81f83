"""The columns that --known-before and --known-after name, as numbers or as categories."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.cleaning.log import Log, without_unused
from ktray.data.cleaning.outcomes import EMPTY
from ktray.data.options import flag_of
from ktray.data.readers.names import words
from ktray.errors import InputError

_TRUTH_VALUES = {"true": "1", "false": "0"}
_DECIMAL_COMMA = r"-?(0,\d+|[\d. ]+,(\d\d?|\d{4,})|\d+([. ]\d{3})+,\d+)"
_DECIMAL_POINT = r"-?([\d, ]*\.\d+|\d+(,\d{3}){2,})"
_IN_DOUBT = r"-?\d+,\d{3}"
_FEW_NUMBERS = 20  # such as the grades 1 to 12, which may stand beside a word such as K


def parse_own_columns(log: Log) -> None:
    """A log to be scored may lack any of them, and each keeps the kind it had in training."""
    categorical = []
    own = log.reading.own_columns
    if missing := [repr(name) for column, name in own.items() if column not in log.frame]:
        log.notes.append(f"The model predicts without {', '.join(missing)}, which the log lacks.")
    for column, name in own.items():
        if column not in log.frame:
            continue
        cells = without_unused(log.frame[column].array)
        numbers, is_word = _as_numbers(cells.categories)
        if log.reading.follows is not None:
            is_categorical = column in log.reading.follows.categorical
        else:
            is_categorical = _holds_categories(name, cells.categories, numbers, is_word)
            _check_size(log, column, len(numbers) if is_categorical else None, numbers)
        if is_categorical:
            log.frame[column] = cells
            categorical.append(column)
            continue
        for row in np.flatnonzero(np.append(is_word, False)[cells.codes])[:1]:
            raise InputError(
                f"{log.place(row)}: {name!r}, which {flag_of(column)} names, holds numbers, but "
                f"here it is {cells[row][:60]!r}. Write a plain number, such as 1200.5, or "
                "empty the cell."
            )
        log.frame[column] = np.append(numbers, np.nan)[cells.codes]
    log.sets = replace(log.sets, categorical=tuple(categorical))


def _as_numbers(texts: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number or NaN, and whether it is neither a number nor a word for nothing."""
    plain = _with_decimal_points(texts.str.normalize("NFKC").str.lower())
    for word, digit in _TRUTH_VALUES.items():
        plain = plain.where(plain != word, digit)
    is_number = np.isfinite(pd.to_numeric(plain, errors="coerce").to_numpy(dtype=float))
    numbers = np.full(len(texts), np.nan)
    numbers[is_number] = plain[is_number].astype(float)  # exact, which `to_numeric` is not
    return numbers, ~is_number & ~plain.isin(EMPTY)


def _with_decimal_points(texts: pd.Index) -> pd.Index:
    """1,200 stays as it is, unless another cell shows what a comma means in this column."""
    if texts.str.fullmatch(_DECIMAL_COMMA).any():
        return _ungrouped(texts, "[. ]").str.replace(",", ".")
    return _ungrouped(texts, "[, ]" if texts.str.fullmatch(_DECIMAL_POINT).any() else " ")


def _ungrouped(texts: pd.Index, mark: str) -> pd.Index:
    is_grouped = texts.str.fullmatch(rf"-?[1-9]\d{{0,2}}({mark}\d{{3}})+([.,]\d+)?")
    return texts.where(~is_grouped, texts.str.replace(mark, "", regex=True))


def _holds_categories(name: str, texts: pd.Index, numbers: np.ndarray, is_word: np.ndarray) -> bool:
    """Ids do, and so do words, unless they are a few strays among many numbers."""
    distinct_numbers = np.count_nonzero(~np.isnan(numbers))
    distinct_words = int(np.count_nonzero(~texts[is_word].str.fullmatch(_IN_DOUBT)))
    if "id" in words(name):
        return True
    return bool(distinct_words and distinct_numbers <= max(_FEW_NUMBERS, distinct_words))


def _check_size(log: Log, column: str, categories: int | None, numbers: np.ndarray) -> None:
    what = f"The column {column.partition(':')[2]!r} of {log.source}"
    if categories == 0 or (categories is None and np.isnan(numbers).all()):
        raise InputError(f"{what} is empty. Leave it out of {flag_of(column)}.")
    if (categories or 0) > limits.MAX_CATEGORIES:
        raise InputError(
            f"{what} has {categories:,} categories, such as {log.frame[column].dropna().iloc[0]!r},"
            f" and the limit is {limits.MAX_CATEGORIES:,}. Group them, write them as numbers, or "
            f"leave the column out of {flag_of(column)}."
        )
