"""This module reads a history in any form that `Predictor` accepts: tuples, mappings or a table.

The *standard* column names are `skill`, `correct`, `item` and `time`. A table may instead use the
names that the model's training log had for these roles, which `export.notes.columns` lists.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd

from ktray.data.cleaning.outcomes import match_outcomes
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.options import ReadOptions
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.ids import id_text
from ktray.serving.loading import LoadedExport

History: TypeAlias = Iterable[Sequence[Any] | Mapping[str, Any]] | pd.DataFrame

# The fields of a response that is given as a tuple. The item may be left out.
_RESPONSE_FIELDS = ("skill", "correct", "item")


def history_rows(export: LoadedExport, history: History) -> list[Mapping[str, Any]]:
    """Return a mapping for each response, with the keys `skill`, `correct`, `item` and so on."""
    if isinstance(history, pd.DataFrame):
        return _rows_of_frame(export, history)
    return [_response_as_mapping(response) for response in history]


def _response_as_mapping(response: Any) -> Mapping[str, Any]:
    if isinstance(response, Mapping):
        return response
    if isinstance(response, tuple | list) and len(response) in (2, 3):
        return dict(zip(_RESPONSE_FIELDS, response, strict=False))
    raise InputError(
        "A response is (skill, correct), (skill, correct, item) or a mapping with those "
        f"names, not {response!r}."
    )


def _rows_of_frame(export: LoadedExport, history: pd.DataFrame) -> list[Mapping[str, Any]]:
    """Return a DataFrame's rows under the standard names. Refuse it if a column is lacking."""
    frame = _add_standard_columns(export, history)
    has_needed_columns = "correct" in frame and ("skill" in frame or "item" in frame)
    if has_needed_columns or len(frame) == 0:
        return frame.to_dict("records")

    needed = "the column correct, and skill or item"
    training_names = tuple(export.notes.columns.get(role, role) for role in _RESPONSE_FIELDS)
    if training_names != _RESPONSE_FIELDS:
        needed += f", or the training log's names for them ({', '.join(training_names)})"
    present = ", ".join(str(name) for name in history.columns)
    raise InputError(f"A history needs {needed}. This one has {present}.")


def _add_standard_columns(export: LoadedExport, frame: pd.DataFrame) -> pd.DataFrame:
    """Fill the columns `skill`, `correct`, `item` and `time` from those of the training log.

    For example, if the model was trained with `--skill-column topic` and the frame has a column
    `topic`, the result has those values in `skill`.
    """
    reading = export.notes.reading
    standard_columns = {}
    for role in (*_RESPONSE_FIELDS, TIME):
        training_name = export.notes.columns.get(role)
        if training_name not in frame:
            continue
        values = frame[training_name]
        if role == "skill" and reading.skill_separator:
            values = _with_standard_separator(values, reading.skill_separator)
        # A column that is called `correct` is taken to hold right and wrong already.
        if role == "correct" and training_name != "correct":
            values = _scores_as_outcomes(values, reading)
        if role not in frame or _prefers_training_column(export.vocabulary, role, values, frame):
            standard_columns[role] = values
    return frame.assign(**standard_columns)


def _with_standard_separator(skills: pd.Series, separator: str) -> pd.Series:
    return skills.map(lambda cell: id_text(cell).replace(separator, SKILL_SEPARATOR))


def _scores_as_outcomes(values: pd.Series, reading: ReadOptions) -> pd.Series:
    """Turn scores into True and False by the training log's --pass-mark or --correct-values.

    A value that these flags cannot judge stays as it is, so that a later error can name it.
    """
    if reading.pass_mark is not None:
        scores = pd.to_numeric(values, errors="coerce")
        has_passed = (scores >= reading.pass_mark).astype(object)
        values = has_passed.where(scores.notna(), values)
    if reading.correct_values:
        is_right = match_outcomes([id_text(value) for value in values], reading.correct_values)
        values = pd.Series(is_right, index=values.index, dtype=object).where(values.notna())
    return values


def _prefers_training_column(
    vocabulary: Vocabulary, role: str, training_column: pd.Series, frame: pd.DataFrame
) -> bool:
    """Choose between two columns of `frame` that could both play `role`.

    Return True for `training_column`, which has the training log's name, or False for
    `frame[role]`, which has the standard name.

    - For times the training column wins, because a column `time` beside it is often a duration.
    - For answers the column `correct` wins.
    - For skills and items the training column wins if the model knows more of its ids, as with a
      `skill_id` beside a `skill` that holds titles.
    """
    if role == TIME:
        return True
    if role == "correct":
        return False
    known_ids = vocabulary.skills if role == "skill" else vocabulary.items
    return _count_known(training_column, known_ids) > _count_known(frame[role], known_ids)


def _count_known(cells: pd.Series, known_ids: Mapping[str, int]) -> int:
    """Count the cells that hold a known id. Of several skills in a cell, the first decides."""
    if not known_ids:
        return 0
    first_ids = (id_text(cell).split(SKILL_SEPARATOR)[0] for cell in cells)
    return sum(1 for first_id in first_ids if first_id in known_ids)
