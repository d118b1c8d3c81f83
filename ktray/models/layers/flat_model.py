"""What BKT and the logistic model share: they treat a batch by chains, with no loop over time."""

import torch
from torch import Tensor

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import Batch
from ktray.sequences.chains import entries_of, sort_chains, unsort

Entries = tuple[Tensor, Tensor, Tensor]  # as `entries_of` gives them


class FlatModel(Model):
    """A model with one computation, on flat responses, for both padded and packed batches."""

    def flat_logits(
        self, history: Tensor, skills: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        """Logits [responses]; `history` [responses] tells the students apart."""
        raise NotImplementedError

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        students, time = correct.size(0), correct.size(1)
        history = torch.arange(students, device=correct.device).repeat_interleave(time)
        own = entries_of(skills.flatten(0, 1), torch.arange(students * time, device=skills.device))
        logits = self.flat_logits(history, own, correct.flatten(), items.flatten(), time)
        return torch.sigmoid(logits).view(students, time)

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        history, longest = batch.packing.history, batch.packing.longest
        skills = entries_of(batch.sets, batch.skill_set)
        return self.flat_logits(history, skills, batch.correct, batch.items, longest)


def earlier_counts(history: Tensor, ids: Tensor, correct: Tensor) -> Tensor:
    """[entries, 2]: the earlier attempts and successes in the chain of each."""
    order, attempts = sort_chains(history, ids)
    answers = correct.index_select(0, order)
    before = answers.cumsum(0) - answers
    first = torch.arange(order.size(0), device=order.device) - attempts
    counts = torch.stack([attempts, before - before.index_select(0, first)], 1)
    return unsort(counts, order)
