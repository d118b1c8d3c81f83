"""One step of training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import Batch


def backpropagate(model: Model, batch: Batch, ops: Kernels, responses: int) -> Tensor:
    """Compute this batch's share of the gradient, and return its logits.

    `responses` counts the batches of all workers, so that their gradients sum to that of the mean
    loss over the joined batch.
    """
    logits = model.packed_logits(batch, ops)
    loss = batch.loss(logits)
    extra = model.extra_loss()
    if extra is not None:
        loss = loss + extra
    share = logits.size(0) / responses
    (loss if share == 1 else loss * share).backward()
    return logits.detach()


@contextmanager
def without_denormals() -> Iterator[None]:
    """Flush tiny floats to zero, which a CPU otherwise handles a hundred times more slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
