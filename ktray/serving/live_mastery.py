"""This module gives a live student's mastery, for `Session.mastery` and `POST /mastery`."""

import math
import warnings
from typing import Any

import numpy as np

from ktray.data.natural_order import natural_key
from ktray.errors import InputError
from ktray.features.catalog import has_time
from ktray.mastery.estimates import mastery_in_state
from ktray.models.registry import IRT
from ktray.serving.inputs.times import check_candidate_times, encode_times
from ktray.serving.live_models import LiveModels
from ktray.serving.loading import LoadedExport
from ktray.serving.saved_state import DAMAGED, START_AGAIN
from ktray.serving.student import Student

_UNKNOWN_SKILL_KEY = 1  # See `keys_of`.


def estimate_mastery(models: LiveModels, student: Student, at: Any) -> list[dict[str, Any]]:
    """Return a row for each skill that the student has met and `irt` has trained on.

    `at` is a time as the user gave it, or None for that of the student's last response.
    """
    irt = models.require_irt()
    seconds = _seconds_of(irt, at, student.last_time)
    state = student.irt_state(models)
    if state is None:
        raise InputError(
            f"Mastery needs the whole history, and this state was saved without this {IRT}: "
            "before it was added to the run or trained again, or where it was not loaded. "
            f"{START_AGAIN}"
        )

    estimates = mastery_in_state(list(irt.module.members.children()), state, seconds)
    if np.isnan([estimates.mastery, estimates.low, estimates.high]).any():
        raise InputError(DAMAGED)
    has_no_time_to_count_from = len(estimates.skill) > 0 and math.isnan(student.last_time)
    if has_no_time_to_count_from and not math.isnan(seconds):
        raise InputError(
            "None of the student's responses has a time, so it is unknown how long before `at` "
            "they were given. Give each response its time, or leave out `at`."
        )

    estimates = estimates._replace(skill=irt.vocabulary.skill_ids[estimates.skill])
    columns = [column.tolist() for column in estimates]
    rows = [dict(zip(estimates._fields, row, strict=True)) for row in zip(*columns, strict=True)]
    return sorted(rows, key=lambda row: natural_key(row["skill"]))


def warn_of_skills_left_out(models: LiveModels, student: Student) -> None:
    """Warn the caller of `Session.mastery` if some response has no skill that `irt` trained on."""
    state = student.irt_state(models) or []
    # Each member's only integer tensor is the keys of its `state_table`.
    keys_by_member = [tensor for tensor in state if not tensor.is_floating_point()]
    if all(_UNKNOWN_SKILL_KEY in keys for keys in keys_by_member):
        warnings.warn(
            "This student has answered on skills that the model never trained on. They have no "
            "mastery, and are left out.",
            stacklevel=3,
        )


def _seconds_of(irt: LoadedExport, at: Any, last_time: float) -> float:
    """Convert `at` to seconds, or to NaN if it is missing. Refuse one before `last_time`."""
    if at is None:
        return math.nan
    if not has_time(irt.vocabulary.columns):
        raise InputError(
            "The model was trained without times, so it cannot say how mastery changes with "
            "time. Leave out `at`, or train on a log that has times."
        )
    seconds = encode_times(irt, [at])
    try:
        check_candidate_times(seconds, last_time)
    except InputError:
        raise InputError(
            f"`at` is {last_time - seconds[0]:,.10g} seconds before the student's last response. "
            "For an earlier moment, start a session from the history up to then."
        ) from None
    return float(seconds[0])
