"""Lay a batch of histories out as pyKT's data loaders do.

pyKT calls a skill a *concept* and an item a *question*. Its batch is a dictionary. For each input,
such as the concepts `cseqs`, it holds every step but the last, and under `shft_cseqs` every step
but the first. So each tensor is [batch, time − 1], and a history's first answer is never predicted.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

PyktBatch = dict[str, Tensor]

# The keys of the inputs
CONCEPTS = "cseqs"
QUESTIONS = "qseqs"
ANSWERS = "rseqs"
TIMES = "tseqs"
INTERVALS = "itseqs"
CONCEPT_DIFFICULTIES = "sdseqs"
QUESTION_DIFFICULTIES = "qdseqs"


def lay_out(inputs: Mapping[str, Tensor], is_response: Tensor, is_scored: Tensor) -> PyktBatch:
    """Build pyKT's batch from inputs [batch, time] by key.

    `is_response` [batch, time] is False in the padding, and `is_scored` is True for the responses
    that count in the loss. The concepts may be [batch, time, k], with −1 in the unused places.
    """
    has_next = is_response[:, 1:]
    batch = {"masks": has_next.contiguous(), "smasks": is_scored[:, 1:].contiguous()}
    for key, values in inputs.items():
        if values.dim() == 3:
            padded = values.masked_fill(~is_response.unsqueeze(-1), -1)
            batch[key] = padded[:, :-1].contiguous()
            batch[f"shft_{key}"] = padded[:, 1:].contiguous()
        else:
            batch[key] = values[:, :-1] * has_next
            batch[f"shft_{key}"] = values[:, 1:] * has_next

    # pyKT looks these up even where they are not used, and takes an empty tensor for "none".
    absent = torch.zeros(len(is_response), 0, dtype=torch.long, device=is_response.device)
    for key in (QUESTIONS, TIMES):
        batch.setdefault(key, absent)
        batch.setdefault(f"shft_{key}", absent)
    return batch


def earlier(batch: PyktBatch, key: str) -> Tensor:
    """Return an input at every step but the last, as int64 [batch, time − 1]."""
    return batch[key].long()


def asked(batch: PyktBatch, key: str) -> Tensor:
    """Return an input at the steps that are predicted, as int64 [batch, time − 1]."""
    return batch[f"shft_{key}"].long()


def whole(batch: PyktBatch, key: str) -> Tensor:
    """Return an input at every step, as int64 [batch, time]."""
    return torch.cat([earlier(batch, key)[:, :1], asked(batch, key)], 1)
