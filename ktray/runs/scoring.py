"""Running an export over packed histories."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ktray.data.histories import Histories
from ktray.data.packing import Packing
from ktray.data.windows import similar_lengths

# With more histories at once, the recurrent state and the layers around it fall out of the cache.
_CELLS_A_BATCH, _HISTORIES_A_BATCH = 32_768, 48


@torch.no_grad()
def score_histories(
    export: Callable[[Tensor, Tensor, Tensor], Tensor], histories: Histories
) -> np.ndarray:
    """P(correct) for every response, in padded batches of bounded size."""
    lengths = histories.lengths
    probability = np.empty(histories.responses, np.float32)
    # The optimising executor compiles again for each new shape, and here no two are alike.
    with torch.jit.optimized_execution(False):
        for students in similar_lengths(lengths, _CELLS_A_BATCH, _HISTORIES_A_BATCH):
            rows, packing = histories.rows_of(students), Packing.of(lengths[students])
            sets = histories.sets[histories.skill_set[rows]]
            columns = (sets[:, (sets >= 0).any(0)], histories.correct[rows], histories.item[rows])
            skills, correct, items = (packing.pad(torch.from_numpy(c).long()) for c in columns)
            probability[rows] = packing.unpad(export(skills, correct, items)).numpy()
    return probability
