"""This module measures how long an export takes to serve one step of a live session.

A step adds one response to a student's state, and then predicts the *candidates*, the questions
that could be asked next. An export averages one or more models, its *members*. A member with a
*window* keeps up to that many recent responses, so its step slows as the history grows.
"""

import time
from typing import Any

import numpy as np
import torch

from ktray.export.scoring import ONE_AT_A_TIME, arguments
from ktray.sequences.histories import Histories
from ktray.sequences.responses import responses_at

_CANDIDATES = 50
# The responses that a session has had when it is timed. Only with a window does a step grow dearer.
_HISTORY_WITH_WINDOW = 100
_HISTORY_WITHOUT_WINDOW = 5
_MIN_TRIES = 2
_MAX_TRIES = 7
_ENOUGH_SECONDS = 0.05


@torch.inference_mode()
def step_milliseconds(export: Any, histories: Histories) -> float:
    """Time one update followed by a prediction of 50 candidates, partway through a long history.

    The result is the quickest of a few tries, since other work on the machine only adds time.
    """
    has_window = any(member.window for member in export.members.children())
    length = _HISTORY_WITH_WINDOW if has_window else _HISTORY_WITHOUT_WINDOW
    longest_student = np.array([histories.lengths.argmax()])
    history = responses_at(histories, histories.rows_of(longest_student)[:length])
    updates = list(zip(*arguments(history), strict=True))  # each response's arguments to `update`

    # Any questions will do as candidates, so take some from all over the data.
    candidate_rows = np.linspace(0, histories.responses - 1, _CANDIDATES).astype(int)
    skills, _answers, *items_and_columns = arguments(responses_at(histories, candidate_rows))

    seconds: list[float] = []
    with ONE_AT_A_TIME, torch.jit.optimized_execution(False):
        state = export.start()
        for update in updates:
            state = export.update(state, *update)
        for _ in range(_MAX_TRIES):
            started = time.perf_counter()
            # `update` leaves `state` as it was, so each try times the same step.
            export.predict(export.update(state, *updates[-1]), skills, *items_and_columns)
            seconds.append(time.perf_counter() - started)
            if len(seconds) >= _MIN_TRIES and sum(seconds) >= _ENOUGH_SECONDS:
                break
    return round(1000 * min(seconds), 2)
