"""Following one student. Sessions and the HTTP endpoint both take these two steps."""

import numpy as np
from torch import Tensor

from ktray.data.interactions import Rules
from ktray.data.limits import MAX_SKILLS_A_RESPONSE
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.sequences.responses import Responses
from ktray.serving.inputs.features import encode_features, values_of
from ktray.serving.inputs.ids import encode_answers, encode_exercises
from ktray.serving.inputs.rows import Exercises
from ktray.serving.inputs.times import check_candidate_times, check_history_order, encode_times
from ktray.serving.loading import LoadedExport
from ktray.serving.state import Student, predict_from, state_after


def take_in(export: LoadedExport, student: Student | None, history: Exercises) -> Student:
    """Return the student after these responses. None stands for one who has answered nothing."""
    last_time = np.nan if student is None else student.last_time
    responses, seconds = _encode(export, history)
    check_history_order(seconds, last_time)
    if _fills_missing_times(export):
        seconds = np.fmax(np.fmax.accumulate(seconds), last_time)  # The latest is the previous.
    responses = responses._replace(
        correct=encode_answers(history.answers),
        columns=encode_features(export.vocabulary, history.features, seconds),
    )
    state = state_after(export, responses, None if student is None else student.state)
    return Student(state, float(np.fmax.reduce(seconds, initial=last_time)))


def predict_candidates(export: LoadedExport, student: Student, candidates: Exercises) -> Tensor:
    """Give P(correct) for each candidate, were it the student's next exercise."""
    responses, seconds = _encode(export, candidates)
    check_candidate_times(seconds, student.last_time)
    if _fills_missing_times(export) and TIME in candidates.features:
        seconds = np.fmax(seconds, student.last_time)
    columns = encode_features(export.vocabulary, candidates.features, seconds)
    return predict_from(export, student.state, responses._replace(columns=columns))


def _encode(export: LoadedExport, exercises: Exercises) -> tuple[Responses, np.ndarray]:
    """Encode the ids, and each exercise's time in seconds."""
    responses = encode_exercises(export, exercises.skills, exercises.items)
    if responses.skills.size(1) > MAX_SKILLS_A_RESPONSE:
        raise InputError(f"An exercise may have {MAX_SKILLS_A_RESPONSE} skills at most.")
    count = len(responses.items)
    seconds = encode_times(export, values_of(exercises.features, TIME, count))
    return responses, np.full(count, seconds)


def _fills_missing_times(export: LoadedExport) -> bool:
    """Whether the model reads a log so that an empty time is that of the previous response."""
    return export.notes.precedent.rules == Rules.FORMAT_2
