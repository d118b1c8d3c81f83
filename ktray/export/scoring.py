"""Running an export over packed histories."""

import io
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ktray.parallel import run_all
from ktray.sequences.histories import Histories
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, bundled, responses_at
from ktray.sequences.windows import similar_lengths

# With more histories at once, the recurrent state and the layers around it fall out of the cache.
_CELLS_A_BATCH, _HISTORIES_A_BATCH = 32_768, 48
RESPONSES_A_JOB = 125_000
# For compiling, loading and timing. The compiler and the filter of warnings belong to all threads.
ONE_AT_A_TIME = threading.Lock()


@torch.no_grad()
def score_histories(export: Callable[..., Tensor], histories: Histories) -> np.ndarray:
    """P(correct) for every response, in padded batches of bounded size."""
    lengths = histories.lengths
    probability = np.empty(histories.responses, np.float32)
    # The optimising executor compiles again for each new shape, and here no two are alike.
    with torch.jit.optimized_execution(False):
        for students in similar_lengths(lengths, _CELLS_A_BATCH, _HISTORIES_A_BATCH):
            rows, packing = histories.rows_of(students), Packing.of(lengths[students])
            padded = bundled([*map(packing.pad, responses_at(histories, rows))])
            probability[rows] = packing.unpad(export(*arguments(padded))).numpy()
    return probability


def is_scored_in_parts(responses: int) -> bool:
    return responses >= 2 * RESPONSES_A_JOB


def score_in_parts(
    export: Callable[..., Tensor], content: bytes | None, histories: Histories
) -> tuple[np.ndarray, float]:
    """Also the seconds that it took in all. Helpers can share it if the export has a file."""
    if content is None or not is_scored_in_parts(histories.responses):
        return _timed(export, histories)
    order = np.argsort(-histories.lengths, kind="stable")
    cuts = np.flatnonzero(np.diff(histories.lengths[order].cumsum() // RESPONSES_A_JOB)) + 1
    jobs = [partial(_from_file, content, histories.take(some)) for some in np.split(order, cuts)]
    parts, seconds = zip(*run_all(jobs), strict=True)
    probability = np.empty(histories.responses, np.float32)
    probability[histories.rows_of(order)] = np.concatenate(parts)
    return probability, sum(seconds)


def _from_file(content: bytes, histories: Histories) -> tuple[np.ndarray, float]:
    with ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):  # It says that it is deprecated.
        export = torch.jit.load(io.BytesIO(content))
    return _timed(export, histories)


def _timed(export: Callable[..., Tensor], histories: Histories) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    return score_histories(export, histories), time.perf_counter() - started


def arguments(responses: Responses) -> tuple[Tensor, ...]:
    """As an export's `forward` and `update` take them. Its `predict` takes no `correct`.

    An export of format 1 takes no columns, and its vocabulary has none.
    """
    skills, correct, items, _, columns = responses
    return (skills, correct, items, columns) if columns.size(-1) else (skills, correct, items)
