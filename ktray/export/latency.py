"""How long an export takes to serve a student."""

import time
from typing import Any

import numpy as np
import torch

from ktray.export.scoring import ONE_AT_A_TIME, arguments
from ktray.sequences.histories import Histories
from ktray.sequences.responses import responses_at

_CANDIDATES, _HISTORY, _SHORT_HISTORY = 50, 100, 5
_MOST_STEPS, _ENOUGH_SECONDS = 7, 0.05


@torch.inference_mode()
def step_milliseconds(export: Any, histories: Histories) -> float:
    """To take in a response and predict 50 candidates, partway through the longest history.

    A model with a window has had 100 responses by then. The step of any other does not grow.
    It is the quickest of a few tries, by the clock, as the others have met other work.
    """
    looks_back = any(member.window for member in export.members.children())
    longest = histories.rows_of(np.array([histories.lengths.argmax()]))
    longest = longest[: _HISTORY if looks_back else _SHORT_HISTORY]
    history = list(zip(*arguments(responses_at(histories, longest)), strict=True))
    rows = np.linspace(0, histories.responses - 1, _CANDIDATES).astype(int)
    skills, _, *others = arguments(responses_at(histories, rows))
    with ONE_AT_A_TIME, torch.jit.optimized_execution(False):
        state, times = export.start(), list[float]()
        for response in history:
            state = export.update(state, *response)
        while len(times) < 2 or (len(times) < _MOST_STEPS and sum(times) < _ENOUGH_SECONDS):
            started = time.perf_counter()
            export.predict(export.update(state, *history[-1]), skills, *others)
            times.append(time.perf_counter() - started)
    return round(1000 * min(times), 2)
