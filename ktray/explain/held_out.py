"""Held-out students' responses, read back from a run's stored predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.dataset as ds

from ktray.data.interactions import Interactions
from ktray.data.limits import MAX_ROWS
from ktray.runs.folder import RunFolder
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary

_HISTORY = ("student", "position", "skill", "item", "correct")
_MOST_VALIDATION_RESPONSES = 500_000


def first_rows(
    folder: RunFolder, model: str, columns: Sequence[str], most: int, **equal: str
) -> pd.DataFrame:
    """Up to `most` rows with the given values, without reading the rest. None without a file."""
    if not folder.predictions(model).exists():
        return pd.DataFrame(columns=columns)
    [(column, value)] = equal.items()
    with folder.predictions(model).open() as file:
        try:
            stored = ds.ParquetFileFormat().make_fragment(file)
            return stored.head(most, list(columns), ds.field(column) == value).to_pandas()
        except ValueError as error:
            raise folder.damaged(folder.predictions(model), error) from error


def validation_responses(folder: RunFolder, model: str) -> pd.DataFrame:
    rows = first_rows(folder, model, _HISTORY, _MOST_VALIDATION_RESPONSES, split="valid")
    return _without_holes(rows)


def responses_of(folder: RunFolder, model: str, student: str) -> pd.DataFrame:
    """What is stored of one student's history, which it is once for each seed."""
    rows = first_rows(folder, model, _HISTORY, MAX_ROWS, student=student)
    return _without_holes(rows).drop_duplicates("position").sort_values("position")


def _without_holes(rows: pd.DataFrame) -> pd.DataFrame:
    """Leave out the students with responses that were not scored, since those are not stored."""
    positions = rows.groupby("student", observed=True)["position"]
    span = positions.transform("max") - positions.transform("min") + 1
    return rows[span == positions.transform("nunique")]


def typical_student(responses: pd.DataFrame) -> str:
    """One whose history is longer than three quarters of the others, so that it shows change."""
    lengths = responses.groupby("student", observed=True)["position"].max()
    return str(lengths.sort_values(kind="stable").index[3 * len(lengths) // 4])


def as_histories(responses: pd.DataFrame, vocabulary: Vocabulary) -> Histories:
    """A new history begins wherever a row does not follow the one before it."""
    follows = responses["position"].diff().eq(1) & responses["student"].eq(
        responses["student"].shift()
    )
    owner = np.cumsum(~follows.to_numpy()) - 1
    table = responses.filter(["skill", "item", "correct"]).assign(student=pd.Categorical(owner))
    for column in table.columns.intersection(["skill", "item"]):
        table[column] = table[column].astype("category").cat.remove_unused_categories()
    return vocabulary.encode(Interactions(table=table))
