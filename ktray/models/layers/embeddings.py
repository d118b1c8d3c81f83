"""These layers embed a response's set of skills, and learn each item's difficulty.

`skills` [..., k] holds each response's skill indices, padded with −1 to the width k. An
*interaction* is a question together with its answer. A *packed* batch has no padding over time:
its histories lie end to end, so its tensors are [responses, …].
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import DataShape, setting
from ktray.models.layers.shifted_embedding import ShiftedEmbedding
from ktray.sequences.batches import Batch, DistinctInputs

# A table of more numbers gets sparse gradients, so that the optimiser touches only the rows in use.
_LARGEST_DENSE_TABLE = 300_000


class SkillEmbedding(nn.Module):
    """Embeds a set of skills as the mean of their vectors, so any combination of skills works.

    With `by_answer`, each skill has one vector for a wrong answer and one for a right answer.
    """

    def __init__(self, skills: int, dim: int, *, std: float, by_answer: bool = False) -> None:
        super().__init__()
        rows = 2 * skills if by_answer else skills
        self.skills = skills
        self.sparse = rows * dim > _LARGEST_DENSE_TABLE
        self.weight = nn.Parameter(torch.randn(rows, dim) * std)

    def forward(self, skills: Tensor, correct: Tensor | None = None) -> Tensor:
        """Embed skills [..., k] as [..., dim]. A table `by_answer` needs `correct` [...] too."""
        table_rows = skills.clamp(min=0)  # Padding gets a valid row, but no weight in the mean.
        if correct is not None:
            # The vectors for right answers are the second half of the table.
            table_rows = table_rows + correct.unsqueeze(-1) * self.skills
        if skills.size(-1) == 1:
            return nn.functional.embedding(table_rows.squeeze(-1), self.weight, sparse=self.sparse)
        if _should_skip_padding(skills):
            return self._mean_without_padding(skills, table_rows)
        vectors = nn.functional.embedding(table_rows, self.weight, sparse=self.sparse)
        return (vectors * mean_weights(skills).unsqueeze(-1)).sum(-2)

    def _mean_without_padding(self, skills: Tensor, table_rows: Tensor) -> Tensor:
        """Average the vectors of each set of skills as [..., dim], without looking up the padding.

        Both arguments are [..., k]. `table_rows` has each skill's row of `self.weight`, which may
        depend on the answer too. It does not mark the padding, so `skills` is needed for its −1s.
        """
        is_skill = (skills >= 0).reshape(-1, skills.size(-1))  # [sets, k]
        set_sizes = is_skill.sum(1)
        set_starts = set_sizes.cumsum(0) - set_sizes
        used_rows = table_rows.reshape_as(is_skill)[is_skill]  # flat, one set after another
        means = nn.functional.embedding_bag(used_rows, self.weight, set_starts, sparse=self.sparse)
        return means.view(list(skills.shape[:-1]) + [self.weight.size(1)])  # noqa: RUF005

    def embed_exercises(self, exercises: DistinctInputs, ops: Kernels) -> Tensor:
        """Embed each distinct set of skills once, and return every response's [responses, dim]."""
        return ops.gather(self(exercises.skills), exercises.rows)

    def embed_interactions(self, batch: Batch) -> ShiftedEmbedding:
        """Embed each distinct pair of skills and answer in a batch once."""
        interactions = batch.distinct_skill_answer_pairs()
        return ShiftedEmbedding(self(interactions.skills, interactions.correct), interactions.rows)


def _should_skip_padding(skills: Tensor) -> bool:
    """Tell whether sets of skills [..., k] are so wide that embedding their padding is wasteful.

    Skipping it makes a tensor whose size depends on the data. On a GPU the host would have to wait
    for that size, and the export to ONNX cannot trace it, so neither of them skips.
    """
    # TorchScript cannot compile `is_exporting`, and skips it only under an `if` of its own.
    if not torch.jit.is_scripting():  # noqa: SIM102
        if torch.compiler.is_exporting():
            return False
    return skills.size(-1) > 4 and not skills.is_cuda


def mean_weights(skills: Tensor) -> Tensor:
    """Return weights [..., k] that average over each set of skills: 1 / its size, or 0 for −1."""
    is_skill = skills >= 0
    return is_skill / is_skill.sum(-1, keepdim=True).clamp(min=1)


def lookup(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[index]` along the first axis, with a quicker gradient, repeatable on a CPU."""
    picked = values.index_select(0, index.flatten())
    return picked.view(list(index.shape) + list(values.shape[1:]))


def split_by_answer(values: Tensor, correct: Tensor) -> Tensor:
    """Widen values [..., n] to [..., 2n]: `[values, 0]` if the answer is wrong, else `[0, values]`.

    A linear layer on the result has separate weights for wrong and for right answers.
    """
    if_right = values * correct.unsqueeze(-1)
    return torch.cat([values - if_right, if_right], -1)


@dataclass(frozen=True, kw_only=True)
class ItemSettings:
    """The hyperparameters of `ItemDifficulty`."""

    item_difficulty: bool = setting(False, needs_items=True)
    # The precision of a normal prior on each item's number.
    item_penalty: float = setting(2.0, ge=0, needs_items=True)


class ItemDifficulty(nn.Module):
    """Learns one number for each item, which is added to the logit.

    The number also shifts the embedding of the answered question, along one learned direction for a
    wrong answer and another for a right one. If it is disabled, it has no weights and no effect.
    """

    def __init__(self, enabled: bool, penalty: float, shape: DataShape, dim: int) -> None:
        super().__init__()
        self.enabled = enabled and shape.items > 1  # Data without items has only the unknown one.
        # `penalty` is the precision of a normal prior. It is divided by the number of responses
        # because the loss that it is added to is a mean over them.
        self.penalty = penalty / (2 * shape.responses)
        # An item is in few batches, so its number has to move faster than the other weights.
        self.scale = 4.0
        self.values = nn.Parameter(torch.zeros(shape.items if self.enabled else 0))
        self.directions = nn.Parameter(torch.zeros(2 if self.enabled else 0, dim))

    def forward(self, items: Tensor) -> Tensor:
        """Return the term that each of items [...] adds to the logit."""
        if not self.enabled:
            return torch.zeros(items.shape, device=items.device)
        return lookup(self.values, items) * self.scale

    def shift(self, interactions: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Add to each embedding [..., dim] its item's number times its answer's direction."""
        if not self.enabled:
            return interactions
        amounts = split_by_answer(self.forward(items).unsqueeze(-1), correct)
        return interactions + amounts @ self.directions

    def packed(
        self, interactions: ShiftedEmbedding, batch: Batch
    ) -> tuple[ShiftedEmbedding, Tensor]:
        """Return the shifted embeddings, and the items' logit terms [responses], of a packed batch.

        These are what `shift` and `forward` compute on a padded one.
        """
        item_logits = self.forward(batch.items)
        if self.enabled:
            amounts = split_by_answer(item_logits.unsqueeze(-1), batch.correct)
            interactions = interactions.plus(amounts, self.directions)
        return interactions, item_logits

    def loss(self) -> Tensor | None:
        """Return the prior's negative log density, divided by the number of training responses."""
        if not self.enabled:
            return None
        return self.values.square().sum() * (self.penalty * self.scale**2)
