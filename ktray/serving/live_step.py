"""This module has the two halves of a live step: take in responses, and predict candidates.

`Session` and the HTTP endpoint both use these functions, so they give the same probabilities.

A *candidate* is an exercise that the student could be asked next. `uses_format_2_rules` is true of
a model trained by an older ktray, which filled in missing times. Such a model must get its inputs
as it did in training. For a newer model, a missing time stays NaN.
"""

import numpy as np
from torch import Tensor

from ktray.data.limits import MAX_SKILLS_PER_RESPONSE
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.sequences.responses import Responses
from ktray.serving.inputs.exercises import Exercises, encode_answers
from ktray.serving.inputs.features import encode_features, feature_values
from ktray.serving.inputs.ids import encode_ids
from ktray.serving.inputs.times import check_candidate_times, check_history_order, encode_times
from ktray.serving.loading import LoadedExport
from ktray.serving.state import predict_from, state_after
from ktray.serving.student import Student


def add_responses(
    export: LoadedExport, student: Student, history: Exercises, *, is_whole_history: bool = False
) -> Student:
    """Return a new `Student` who has also given the responses in `history`, oldest first.

    `is_whole_history` says that `student` is new, and that `history` may be long enough to pay for
    TorchScript's optimiser.
    """
    last_time = student.last_time
    responses, seconds = _encode_ids_and_times(export, history)
    check_history_order(seconds, last_time)
    if export.uses_format_2_rules:
        # A missing time is the previous response's. Times rise, so that is the running maximum.
        seconds = np.fmax(np.fmax.accumulate(seconds), last_time)
    responses = responses._replace(
        correct=encode_answers(history.answers),
        columns=encode_features(export.vocabulary, history.features, seconds),
    )

    latest_time = float(np.fmax.reduce(seconds, initial=last_time))  # `fmax` skips NaN.
    state = state_after(export, responses, None if is_whole_history else student.state)
    separate_irt = None if student.separate_irt is None else student.separate_irt.after(responses)
    return Student(state, latest_time, separate_irt)


def predict_candidates(export: LoadedExport, student: Student, candidates: Exercises) -> Tensor:
    """Return P(correct) [candidates] for each candidate as the student's next exercise."""
    encoded, seconds = _encode_ids_and_times(export, candidates)
    check_candidate_times(seconds, student.last_time)
    # If the caller gives no times at all, they stay missing even for an older model.
    if export.uses_format_2_rules and TIME in candidates.features:
        seconds = np.fmax(seconds, student.last_time)  # A missing time is the last response's.
    columns = encode_features(export.vocabulary, candidates.features, seconds)
    return predict_from(export, student.state, encoded._replace(columns=columns))


def _encode_ids_and_times(
    export: LoadedExport, exercises: Exercises
) -> tuple[Responses, np.ndarray]:
    """Return the exercises' skill and item indices, and their times in seconds [exercises].

    The answers and feature columns in the `Responses` are placeholders, for callers to fill in.
    """
    encoded = encode_ids(export.vocabulary, exercises.ids)
    exercise_count, most_skills = encoded.skills.shape
    if most_skills > MAX_SKILLS_PER_RESPONSE:
        raise InputError(
            f"An exercise may have {MAX_SKILLS_PER_RESPONSE} skills at most, and one has "
            f"{most_skills}."
        )
    times = feature_values(exercises.features, TIME, exercise_count)
    seconds = np.full(exercise_count, encode_times(export, times))  # One time may stand for all.
    return encoded, seconds
