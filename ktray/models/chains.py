"""Chains: the responses of one student on one skill or item, in order.

Sorting by chain lets BKT and the logistic model treat a whole batch without a loop over time.
"""

import torch
from torch import Tensor

from ktray.data.batches import Batch
from ktray.kernels import Kernels
from ktray.models.base import Model


class FlatModel(Model):
    """A model with one computation, on flat responses, for both padded and packed batches."""

    def flat_logits(
        self, history: Tensor, skills: Tensor, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        """Logits [responses]; `history` [responses] tells the students apart."""
        raise NotImplementedError

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        students, time = correct.size(0), correct.size(1)
        history = torch.arange(students, device=correct.device).repeat_interleave(time)
        logits = self.flat_logits(
            history, skills.flatten(0, 1), correct.flatten(), items.flatten(), time
        )
        return torch.sigmoid(logits).view(students, time)

    def _logits(self, batch: Batch, ops: Kernels) -> Tensor:
        history, longest = batch.packing.history, batch.packing.longest
        return self.flat_logits(history, batch.skills(), batch.correct, batch.items, longest)


def sort_chains(history: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The order that groups ids [responses, k], flattened, by chain; and each one's place in it."""
    keys, order = torch.sort((history.unsqueeze(1) * (1 << 32) + ids).flatten(), stable=True)
    index = torch.arange(keys.size(0), device=keys.device)
    first = torch.cummax(index * (keys != keys.roll(1)), 0)[0]
    return order, index - first


def unsort(values: Tensor, order: Tensor) -> Tensor:
    return torch.zeros_like(values).index_copy(0, order, values)


def earlier_counts(history: Tensor, ids: Tensor, correct: Tensor) -> Tensor:
    """[responses, k, 2]: the earlier attempts and successes in the chain of each id."""
    order, attempts = sort_chains(history, ids)
    answers = correct.index_select(0, order // ids.size(1))
    before = answers.cumsum(0) - answers
    first = torch.arange(order.size(0), device=order.device) - attempts
    counts = torch.stack([attempts, before - before.index_select(0, first)], 1)
    return unsort(counts, order).view(ids.size(0), ids.size(1), 2)
