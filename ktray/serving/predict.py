"""This module predicts a whole log for `ktray predict`, giving tables in the user's own ids.

The tables come in parts of whole students, so that a large output need not fit in memory.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.spans import spans
from ktray.errors import InputError
from ktray.export.scoring import score_histories
from ktray.sequences.histories import split_into_parts
from ktray.sequences.responses import responses_at
from ktray.serving.inputs.features import encode_features
from ktray.serving.inputs.ids import encode_ids, normalize_ids
from ktray.serving.loading import LoadedExport
from ktray.serving.state import predict_from, state_after

MAX_NEXT_ROWS = 50_000_000
_ROWS_PER_PART = 250_000
# Only some logs have `item` and `file`.
_OUTPUT_COLUMNS = ("student", "skill", "item", "position", "correct", "probability", "row", "file")


def predict_responses(export: LoadedExport, interactions: Interactions) -> Iterator[pd.DataFrame]:
    """Yield tables with a row for each response, predicted from the student's earlier responses."""
    for students in split_into_parts(np.diff(interactions.offsets), _ROWS_PER_PART):
        part = take_students(interactions, students)
        histories = export.vocabulary.encode(part)
        table = part.table.assign(
            probability=score_histories(export.module, histories),
            position=spans(np.zeros_like(students), histories.lengths),  # 0, 1, … in each history
        )
        yield table[[name for name in _OUTPUT_COLUMNS if name in table]]


def predict_next(
    export: LoadedExport, interactions: Interactions, seconds: float = math.nan
) -> Iterator[pd.DataFrame]:
    """Yield tables with a row for each student and each skill that the model knows.

    A row has the probability that the student, after their whole history, answers an average
    question on that skill correctly. It is asked at the time `seconds`, or for NaN straight away.
    """
    skills = list(export.vocabulary.skills)
    student_count = len(interactions.students)
    if student_count * len(skills) > MAX_NEXT_ROWS:
        raise InputError(
            f"--next would write {student_count:,} students × {len(skills):,} skills, and the "
            f"limit is {MAX_NEXT_ROWS:,} rows. Split the log by student."
        )

    histories = export.vocabulary.encode(interactions)
    # There is one candidate question for each skill. It has no item, so it is an average one.
    candidates = encode_ids(export.vocabulary, normalize_ids(export, skills, items=None))
    if not math.isnan(seconds):
        columns = encode_features(export.vocabulary, {}, np.full(len(skills), seconds))
        candidates = candidates._replace(columns=columns)
    student_dtype = interactions.table["student"].dtype
    for students in split_into_parts(np.full(student_count, len(skills)), _ROWS_PER_PART):
        probabilities = np.empty((len(students), len(skills)), np.float32)
        for index, student in enumerate(students):
            rows = np.arange(histories.offsets[student], histories.offsets[student + 1])
            state = state_after(export, responses_at(histories, rows))
            probabilities[index] = predict_from(export, state, candidates).numpy()

        student_codes = np.repeat(students, len(skills))
        skill_codes = np.tile(np.arange(len(skills), dtype=np.int32), len(students))
        yield pd.DataFrame(
            {
                "student": pd.Categorical.from_codes(student_codes, dtype=student_dtype),
                "skill": pd.Categorical.from_codes(skill_codes, skills),
                "probability": probabilities.ravel(),
            }
        )


def take_students(interactions: Interactions, students: np.ndarray) -> Interactions:
    """Return only the table of the `students`, whose indices must rise."""
    offsets = interactions.offsets  # Student s has the rows `offsets[s] : offsets[s + 1]`.
    table = interactions.table.iloc[spans(offsets[students], np.diff(offsets)[students])]
    # `Interactions` needs the categories of `student` to be just the students that it holds.
    student_column = table["student"].cat.remove_unused_categories()
    return Interactions(table=table.assign(student=student_column))
