"""This module predicts held-out responses during training: each once, from those before it."""

from typing import NamedTuple

import numpy as np
import torch

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import BatchSource
from ktray.sequences.windows import Windows, group_by_similar_length, scoring_windows
from ktray.training.distributed import DistributedContext
from ktray.training.step import compute_logits


class BatchLimit(NamedTuple):
    """The size of the largest batch. A single history is a batch even if it is longer."""

    cells: int  # histories × the longest one's length
    histories: int


# On a GPU, `ktray.training.memory` chooses the limit for each fit.
CPU_BATCH_LIMIT = BatchLimit(cells=8192, histories=8192)


@torch.no_grad()
def predict(
    model: Model,
    source: BatchSource,
    histories: Windows,
    ops: Kernels,
    distributed: DistributedContext,
    limit: BatchLimit = CPU_BATCH_LIMIT,
) -> np.ndarray:
    """Return P(correct) for the scored responses of `histories`, in the order of their rows.

    `histories` marks stretches of rows in `source`. Their unscored responses are only context for
    the others. The workers of a data-parallel fit share the batches, so they must give the same
    `limit`. Each returns all predictions.
    """
    # A history that is longer than the model's window is cut into overlapping windows.
    windows = scoring_windows(histories, model.window)
    # For each batch, the indices of its windows.
    batch_indices = group_by_similar_length(windows.lengths, limit.cells, limit.histories)

    local_windows = [windows[indices] for indices in batch_indices[distributed.share]]
    batches = source.batches(local_windows)
    logits = [compute_logits(model, batch, ops) for batch in batches if batch is not None]
    if logits:
        local_predictions = torch.cat(logits).sigmoid().cpu().numpy()
    else:
        local_predictions = np.zeros(0, np.float32)
    predictions = np.concatenate(distributed.gather(local_predictions))

    # The predictions are ordered by worker and then by batch, and include each window's unscored
    # context. Put the windows in the same order, to find the row of each prediction.
    indices_by_worker = []
    for rank in range(distributed.size):
        indices_by_worker += batch_indices[rank :: distributed.size]
    predicted_windows = windows[np.concatenate(indices_by_worker)]
    is_scored = predicted_windows.scored_mask()
    row_order = np.argsort(predicted_windows.rows()[is_scored], kind="stable")
    return predictions[is_scored][row_order]
