"""Parse the user columns, which --known-before and --known-after name, as numbers or categories.

In the log's frame, such a column is called `before:NAME` or `after:NAME`.

A log *for a trained model* is one that a model will predict or be evaluated on.
`reading.inferred_in_training` then holds what was inferred from that model's training data, and is
otherwise None.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ktray.data import limits
from ktray.data.cleaning.log import Log, without_unused_categories
from ktray.data.options import user_column_flag
from ktray.data.readers.names import words_in_name
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS
from ktray.errors import InputError

_DIGIT_OF_BOOLEAN = {"true": "1", "false": "0"}
_SHOWS_DECIMAL_COMMA = r"-?(0,\d+|[\d. ]+,(\d\d?|\d{4,})|\d+([. ]\d{3})+,\d+)"  # 1,5 or 1.200,500
_SHOWS_DECIMAL_POINT = r"-?([\d, ]*\.\d+|\d+(,\d{3}){2,})"  # 1.5 or 1,200,500
_AMBIGUOUS_COMMA = r"-?\d+,\d{3}"  # 1,200 is either 1.2 or 1200.
_MAX_NUMBERS_AMONG_CATEGORIES = 20  # such as the grades 1 to 12, beside a word such as K
_MAX_CHARACTERS_SHOWN = 60


class _ParsedTexts(NamedTuple):
    """A column's distinct texts, read as numbers. Each field has the shape [distinct texts]."""

    texts: pd.Index
    numbers: np.ndarray  # NaN for a text that is not a number
    is_word: np.ndarray  # neither a number, nor a placeholder such as NA


def parse_user_columns(log: Log) -> None:
    """Make each user column float64 or categorical, and record which ones are categorical.

    A log for a trained model may lack any of them, and each keeps the kind that it had in training.
    """
    name_of_column = log.reading.user_columns  # such as {"before:grade": "grade"}
    missing = [repr(name) for column, name in name_of_column.items() if column not in log.frame]
    if missing:
        log.notes.append(f"The model predicts without {', '.join(missing)}, which the log lacks.")

    categorical_columns = []
    for column, name in name_of_column.items():
        if column not in log.frame:
            continue
        cells = without_unused_categories(log.frame[column].array)
        parsed = _parse_numbers(cells.categories)
        training = log.reading.inferred_in_training
        if training is None:
            is_categorical = _looks_categorical(name, parsed)
            _refuse_empty_or_oversized(log, column, parsed, is_categorical)
        else:
            is_categorical = column in training.categorical

        if is_categorical:
            log.frame[column] = cells
            categorical_columns.append(column)
        else:
            _refuse_words_among_numbers(log, column, cells, parsed.is_word)
            # An empty cell has the code −1, which picks the appended NaN.
            log.frame[column] = np.append(parsed.numbers, np.nan)[cells.codes]
    log.inferred_options = replace(log.inferred_options, categorical=tuple(categorical_columns))


def _parse_numbers(texts: pd.Index) -> _ParsedTexts:
    """Read a column's distinct texts as numbers, where they are. True and false are 1 and 0."""
    normalised = _standardise_separators(texts.str.normalize("NFKC").str.lower())
    for word, digit in _DIGIT_OF_BOOLEAN.items():
        normalised = normalised.where(normalised != word, digit)

    is_number = np.isfinite(pd.to_numeric(normalised, errors="coerce").to_numpy(dtype=float))
    numbers = np.full(len(texts), np.nan)
    numbers[is_number] = normalised[is_number].astype(float)  # exact, which `to_numeric` is not
    is_word = ~is_number & ~normalised.isin(EMPTY_CELL_SPELLINGS)
    return _ParsedTexts(texts, numbers, is_word)


def _standardise_separators(texts: pd.Index) -> pd.Index:
    """Rewrite numbers such as 1.200,5 and 1,200.5 as 1200.5.

    A text such as 1,200 stays as it is, unless another text shows what a comma means here.
    """
    if texts.str.fullmatch(_SHOWS_DECIMAL_COMMA).any():
        return _remove_thousands_separators(texts, "[. ]").str.replace(",", ".")
    if texts.str.fullmatch(_SHOWS_DECIMAL_POINT).any():
        return _remove_thousands_separators(texts, "[, ]")
    return _remove_thousands_separators(texts, " ")


def _remove_thousands_separators(texts: pd.Index, separator: str) -> pd.Index:
    """Remove the pattern `separator` from the numbers in which it separates groups of 3 digits."""
    is_grouped = texts.str.fullmatch(rf"-?[1-9]\d{{0,2}}({separator}\d{{3}})+([.,]\d+)?")
    return texts.where(~is_grouped, texts.str.replace(separator, "", regex=True))


def _looks_categorical(name: str, parsed: _ParsedTexts) -> bool:
    """Tell whether a column holds categories: it is named as an id, or it has words.

    A few words among many distinct numbers are taken for mistakes in a numeric column.
    """
    if "id" in words_in_name(name):
        return True
    # 1,200 was not parsed, since it may be 1.2 or 1200. But it is no sign of categories.
    is_ambiguous_number = parsed.texts[parsed.is_word].str.fullmatch(_AMBIGUOUS_COMMA)
    word_count = int(np.count_nonzero(~is_ambiguous_number))
    number_count = int(np.count_nonzero(~np.isnan(parsed.numbers)))
    return word_count > 0 and number_count <= max(_MAX_NUMBERS_AMONG_CATEGORIES, word_count)


def _refuse_empty_or_oversized(
    log: Log, column: str, parsed: _ParsedTexts, is_categorical: bool
) -> None:
    """Refuse a user column that has no values, or too many categories."""
    subject = f"The column {log.reading.user_columns[column]!r} of {log.source}"
    is_empty = parsed.texts.empty if is_categorical else np.isnan(parsed.numbers).all()
    if is_empty:
        raise InputError(f"{subject} is empty. Leave it out of {user_column_flag(column)}.")
    if is_categorical and len(parsed.texts) > limits.MAX_CATEGORIES:
        example = log.frame[column].dropna().iloc[0]
        raise InputError(
            f"{subject} has {len(parsed.texts):,} categories, such as {example!r}, and the limit "
            f"is {limits.MAX_CATEGORIES:,}. Group them, write them as numbers, or leave the column "
            f"out of {user_column_flag(column)}."
        )


def _refuse_words_among_numbers(
    log: Log, column: str, cells: pd.Categorical, is_word: np.ndarray
) -> None:
    """Refuse the first word in a numeric column. `is_word` is a mask over the cells' categories."""
    bad_rows = np.flatnonzero(np.append(is_word, False)[cells.codes])
    if bad_rows.size:
        row = bad_rows[0]
        name = log.reading.user_columns[column]
        raise InputError(
            f"{log.locate_row(row)}: {name!r}, which {user_column_flag(column)} names, "
            f"holds numbers, but here it is {cells[row][:_MAX_CHARACTERS_SHOWN]!r}. "
            "Write a plain number, such as 1200.5, or empty the cell."
        )
