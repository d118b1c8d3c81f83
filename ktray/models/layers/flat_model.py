"""BKT and the logistic model share this base, which processes a batch with no loop over time."""

import torch
from torch import Tensor

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import Batch
from ktray.sequences.chains import Entries, entries_of


class FlatModel(Model):
    """A model whose one method, `flat_logits`, serves both padded and packed batches.

    A packed batch has its histories end to end already. A padded one is flattened to that form.
    """

    def flat_logits(
        self, history: Tensor, entries: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        """Compute the logits [responses] of histories that lie end to end.

        `history` [responses] numbers the history that each response belongs to, `entries` lists
        the responses' skills, and `longest` is the length of the longest history.
        """
        raise NotImplementedError

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        students, time = correct.shape
        history = torch.arange(students, device=correct.device).repeat_interleave(time)
        # `entries_of` takes a table of skill sets, in which here each response has its own row.
        set_of_response = torch.arange(students * time, device=skills.device)
        entries = entries_of(skills.flatten(0, 1), set_of_response)
        logits = self.flat_logits(history, entries, correct.flatten(), items.flatten(), time)
        return torch.sigmoid(logits).view(students, time)

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Pass the batch to `flat_logits`, with an entry for each skill of each response."""
        entries = entries_of(batch.sets, batch.skill_set)
        return self.flat_logits(
            batch.packing.history, entries, batch.correct, batch.items, batch.packing.longest
        )
