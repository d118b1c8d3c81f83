"""Predict every response of many histories with an exported model.

`export` is the model's module, which maps padded histories to P(correct) [batch, time]. `Histories`
holds all students' responses end to end, and results come in that same order.
"""

import io
import threading
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from ktray.sequences.histories import Histories
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, responses_at, responses_from_tensors
from ktray.sequences.windows import group_by_similar_length

# With more histories at once, the recurrent state and the layers around it fall out of the cache.
_CELLS_A_BATCH = 32_768  # histories × the length that they are padded to
_HISTORIES_A_BATCH = 48
RESPONSES_A_JOB = 125_000
# Hold this to compile, load or time an export: threads share the compiler and the warning filter.
ONE_AT_A_TIME = threading.Lock()


@torch.no_grad()
def score_histories(export: Callable[..., Tensor], histories: Histories) -> np.ndarray:
    """Return P(correct) for every response, in padded batches of bounded size."""
    lengths = histories.lengths
    probability = np.empty(histories.responses, np.float32)
    # The optimising executor compiles again for each new shape, and here no two are alike.
    with torch.jit.optimized_execution(False):
        for students in group_by_similar_length(lengths, _CELLS_A_BATCH, _HISTORIES_A_BATCH):
            rows = histories.rows_of(students)
            packing = Packing.of(lengths[students])
            padded = responses_from_tensors(
                [packing.pad(tensor) for tensor in responses_at(histories, rows)]
            )
            probability[rows] = packing.unpad(export(*arguments(padded))).numpy()
    return probability


def is_scored_in_parts(responses: int) -> bool:
    """Tell whether a log is large enough that sharing it among threads pays."""
    return responses >= 2 * RESPONSES_A_JOB


def score_in_parts(
    export: Callable[..., Tensor], content: bytes | None, histories: Histories
) -> tuple[np.ndarray, float]:
    """Return P(correct) for every response, and the seconds of computing summed over threads.

    `content` is the bytes of the export's TorchScript file, or None if it has none. A large log is
    cut into parts for joblib's threads. Each part loads its own copy of the model from `content`,
    because a user's model may change its own attributes as it predicts.
    """
    if content is None or not is_scored_in_parts(histories.responses):
        return _score_and_time(export, histories)

    # Sorting puts histories of similar length in one part, so that they need little padding.
    longest_first = np.argsort(-histories.lengths, kind="stable")
    part_numbers = histories.lengths[longest_first].cumsum() // RESPONSES_A_JOB
    part_starts = np.flatnonzero(np.diff(part_numbers)) + 1
    jobs = [
        delayed(_from_file)(content, histories.take(students))
        for students in np.split(longest_first, part_starts)
    ]
    parts, seconds = zip(*Parallel(require="sharedmem")(jobs), strict=True)

    probability = np.empty(histories.responses, np.float32)
    probability[histories.rows_of(longest_first)] = np.concatenate(parts)
    return probability, sum(seconds)


def _from_file(content: bytes, histories: Histories) -> tuple[np.ndarray, float]:
    """Load a copy of the export, and score the histories with it."""
    with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):  # `jit.load` is deprecated.
        export = torch.jit.load(io.BytesIO(content))
    return _score_and_time(export, histories)


def _score_and_time(
    export: Callable[..., Tensor], histories: Histories
) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    probability = score_histories(export, histories)
    return probability, time.perf_counter() - started


def arguments(responses: Responses) -> tuple[Tensor, ...]:
    """Return the tensors that an export's `forward` and `update` take, in their order.

    The export's `predict` takes the same without `correct`. An export that reads neither the time
    nor a user column takes no `columns`.
    """
    if responses.columns.size(-1) == 0:
        return responses.skills, responses.correct, responses.items
    return responses.skills, responses.correct, responses.items, responses.columns
