"""This module has the forward and backward pass of one training step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import Batch


def backpropagate(model: Model, batch: Batch, ops: Kernels, total_responses: int) -> Tensor:
    """Add the gradient of this worker's batch to the model, and return its logits [responses].

    `total_responses` counts the responses of all workers in this step. The loss is weighted by this
    batch's share of them, so that the workers' gradients sum to the gradient of the mean loss.
    """
    logits = model.packed_logits(batch, ops)
    loss = batch.loss(logits)
    extra_loss = model.extra_loss()
    if extra_loss is not None:
        loss = loss + extra_loss
    share = logits.size(0) / total_responses
    if share != 1:
        loss = loss * share
    loss.backward()
    return logits.detach()


@contextmanager
def without_denormals() -> Iterator[None]:
    """Flush tiny floats to zero, which a CPU otherwise handles a hundred times more slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
