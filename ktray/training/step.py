"""This module has the forward and backward pass of one training step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.models.pykt.adapter import PyktModel
from ktray.sequences.batches import Batch

# cuDNN refuses to run an LSTM or a GRU for more than 65,535 steps. This is about half of that,
# because a model may take one step for a question and another for its answer.
_LONGEST_HISTORY_FOR_CUDNN = 32_000


def compute_logits(model: Model, batch: Batch, ops: Kernels) -> Tensor:
    """Return the model's logits [responses] for a batch whose histories may have any length.

    On a batch that is too long for cuDNN, PyTorch's own, slower recurrent layers take over.
    """
    fits_cudnn = batch.packing.longest <= _LONGEST_HISTORY_FOR_CUDNN
    if fits_cudnn or not torch.backends.cudnn.enabled:
        return model.packed_logits(batch, ops)
    # `torch.backends.cudnn.flags` would also reset the other settings, and so allow TF32.
    torch.backends.cudnn.enabled = False
    try:
        return model.packed_logits(batch, ops)
    finally:
        torch.backends.cudnn.enabled = True


def backpropagate(model: Model, batch: Batch, ops: Kernels, total_responses: int) -> Tensor:
    """Add the gradient of this worker's batch to the model, and return its logits [responses].

    `total_responses` counts the responses of all workers in this step. The loss is weighted by this
    batch's share of them, so that the workers' gradients sum to the gradient of the mean loss.
    """
    logits, loss = _logits_and_loss(model, batch, ops)
    share = logits.size(0) / total_responses
    if share != 1:
        loss = loss * share
    loss.backward()
    return logits.detach()


def _logits_and_loss(model: Model, batch: Batch, ops: Kernels) -> tuple[Tensor, Tensor]:
    """Return the logits [responses] and the loss. A pyKT model has a loss of its own."""
    if isinstance(model, PyktModel):
        return model.logits_and_loss(batch)
    logits = compute_logits(model, batch, ops)
    loss = batch.loss(logits)
    extra_loss = model.extra_loss()
    if extra_loss is not None:
        loss = loss + extra_loss
    return logits, loss


@contextmanager
def without_denormals() -> Iterator[None]:
    """Flush tiny floats to zero, which a CPU otherwise handles a hundred times more slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
