"""Read the responses of validation and test students back from a run's stored predictions.

A run does not keep its data. But each row of `predictions/MODEL.parquet` has the student, position,
skill, item and outcome of a scored response, which is enough to rebuild held-out histories.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.dataset as ds

from ktray.data.interactions import Interactions
from ktray.data.limits import MAX_ROWS
from ktray.runs.folder import RunFolder
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary

_HISTORY_COLUMNS = ("student", "position", "skill", "item", "correct")
_MAX_VALIDATION_RESPONSES = 500_000


def read_first_predictions(
    folder: RunFolder, model: str, columns: Sequence[str], max_rows: int, **where: str
) -> pd.DataFrame:
    """Read the first `max_rows` stored predictions that match a filter, and no more of the file.

    The filter is exactly one keyword, such as `split="test"`. If the model has no file of
    predictions, the table is empty.
    """
    location = folder.predictions(model)
    if not location.exists():
        return pd.DataFrame(columns=columns)
    [(column, value)] = where.items()
    with location.open_snapshot() as file:
        try:
            stored = ds.ParquetFileFormat().make_fragment(file)
            return stored.head(max_rows, list(columns), ds.field(column) == value).to_pandas()
        except ValueError as error:
            raise folder.damaged(location, error) from error


def validation_responses(folder: RunFolder, model: str) -> pd.DataFrame:
    """Read up to 500,000 stored validation responses, of the students who have no gap in them."""
    rows = read_first_predictions(
        folder, model, _HISTORY_COLUMNS, _MAX_VALIDATION_RESPONSES, split="valid"
    )
    if len(rows) == _MAX_VALIDATION_RESPONSES:  # The last student's history may be cut short.
        rows = rows[rows["student"] != rows["student"].iloc[-1]]
    return _drop_students_with_gaps(rows)


def student_responses(folder: RunFolder, model: str, student: str) -> pd.DataFrame:
    """Read one student's stored responses in order. The table is empty if they have gaps."""
    rows = read_first_predictions(folder, model, _HISTORY_COLUMNS, MAX_ROWS, student=student)
    # A response is stored once for each seed that the model was trained with.
    return _drop_students_with_gaps(rows).drop_duplicates("position").sort_values("position")


def validation_log(folder: RunFolder, model: str) -> Interactions | None:
    """Rebuild a log, without times, from `validation_responses`. Return None if there are none."""
    responses = validation_responses(folder, model)
    if responses.empty:
        return None
    # A response is stored once for each seed that the model was trained with.
    responses = responses.drop_duplicates(["student", "position"])
    responses = responses.assign(student=pd.Categorical(responses["student"].astype("str")))
    return _as_log(responses.sort_values(["student", "position"]))


def as_histories(responses: pd.DataFrame, vocabulary: Vocabulary) -> Histories:
    """Encode stored responses as histories.

    A new history begins wherever the student changes or the position does not go up by one. So a
    student who is stored for several seeds gives several histories.
    """
    has_same_student = responses["student"].eq(responses["student"].shift())
    has_next_position = responses["position"].diff().eq(1)
    begins_history = ~(has_same_student & has_next_position).to_numpy()
    history_numbers = np.cumsum(begins_history) - 1
    return vocabulary.encode(_as_log(responses.assign(student=pd.Categorical(history_numbers))))


def _as_log(responses: pd.DataFrame) -> Interactions:
    """Make a log of stored responses, which are in the order of their categorical `student`."""
    table = responses.filter(["student", "skill", "item", "correct"])
    for column in table.columns.intersection(["skill", "item"]):
        table[column] = table[column].astype("category").cat.remove_unused_categories()
    return Interactions(table=table)


def _drop_students_with_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the students whose positions have gaps, as in 0, 1, 4, 5.

    Only scored responses are stored, and of several answers that were submitted at once, only the
    first is scored. A history with such gaps is not the one that the model read.
    """
    positions = rows.groupby("student", observed=True)["position"]
    count_without_gaps = positions.transform("max") - positions.transform("min") + 1
    return rows[positions.transform("nunique") == count_without_gaps]
