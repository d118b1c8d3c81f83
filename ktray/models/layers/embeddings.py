"""Vectors for sets of skills, and the difficulty of items."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import DataShape, setting
from ktray.models.layers.shifted_embedding import Shifted
from ktray.sequences.batches import Batch, Distinct

# A larger table gets sparse gradients, and the optimiser then touches only the rows in use.
_LARGEST_DENSE_TABLE = 300_000


class SkillEmbedding(nn.Module):
    """A set's vector is the mean of its skills', so a new combination needs no new weights."""

    def __init__(self, skills: int, dim: int, *, std: float, by_answer: bool = False) -> None:
        super().__init__()
        rows = 2 * skills if by_answer else skills
        self.skills = skills
        self.sparse = rows * dim > _LARGEST_DENSE_TABLE
        self.weight = nn.Parameter(torch.randn(rows, dim) * std)

    def forward(self, skills: Tensor, correct: Tensor | None = None) -> Tensor:
        """skills [..., k] and perhaps correct [...] → [..., dim]."""
        rows = skills.clamp(min=0)
        if correct is not None:
            rows = rows + correct.unsqueeze(-1) * self.skills  # q + r·Q
        if skills.size(-1) == 1:
            return nn.functional.embedding(rows.squeeze(-1), self.weight, sparse=self.sparse)
        if _skips_filling(skills):
            present = (skills >= 0).reshape(-1, skills.size(-1))
            sizes, rows = present.sum(1), rows.reshape_as(present)[present]
            means = nn.functional.embedding_bag(
                rows, self.weight, sizes.cumsum(0) - sizes, sparse=self.sparse
            )
            return means.view(list(skills.shape[:-1]) + [self.weight.size(1)])  # noqa: RUF005
        vectors = nn.functional.embedding(rows, self.weight, sparse=self.sparse)
        return (vectors * shares(skills).unsqueeze(-1)).sum(-2)

    def of_exercises(self, asked: Distinct, ops: Kernels) -> Tensor:
        """[responses, dim]."""
        return ops.gather(self(asked.skills), asked.rows)

    def of_interactions(self, batch: Batch) -> Shifted:
        answered = batch.interactions()
        return Shifted(self(answered.skills, answered.correct), answered.rows)


def _skips_filling(skills: Tensor) -> bool:
    """It pays among wide sets. But a GPU would wait for the count, and ONNX takes none."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a plain test)
        if torch.compiler.is_exporting():
            return False
    return skills.size(-1) > 4 and not skills.is_cuda


def shares(skills: Tensor) -> Tensor:
    """[..., k]: 1 / size for each skill of a set, and 0 for its filling."""
    present = skills >= 0
    return present / present.sum(-1, keepdim=True).clamp(min=1)


def lookup(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]` along the first axis, with a quicker and deterministic gradient."""
    picked = values.index_select(0, index.flatten())
    return picked.view(list(index.shape) + list(values.shape[1:]))


def by_answer(values: Tensor, correct: Tensor) -> Tensor:
    """[..., k] → [..., 2k]: in the first half for a wrong answer, in the second for a right one."""
    if_right = values * correct.unsqueeze(-1)
    return torch.cat([values - if_right, if_right], -1)


@dataclass(frozen=True, kw_only=True)
class ItemSettings:
    item_difficulty: bool = setting(False, needs_items=True)
    # The precision of a normal prior on each number.
    item_penalty: float = setting(2.0, ge=0, needs_items=True)


class ItemDifficulty(nn.Module):
    """One number an item, added to the logit. It also shifts the interaction's embedding."""

    def __init__(self, enabled: bool, penalty: float, shape: DataShape, dim: int) -> None:
        super().__init__()
        self.enabled = enabled and shape.items > 1
        self.penalty = penalty / (2 * shape.responses)
        # An item is in few batches, so its number has to move faster than the other weights.
        self.scale = 4.0
        self.values = nn.Parameter(torch.zeros(shape.items if self.enabled else 0))
        self.directions = nn.Parameter(torch.zeros(2 if self.enabled else 0, dim))

    def forward(self, items: Tensor) -> Tensor:
        if not self.enabled:
            return torch.zeros(items.shape, device=items.device)
        return lookup(self.values, items) * self.scale

    def shift(self, interactions: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Move embeddings [..., dim] along the answer's direction, as far as the item's number."""
        if not self.enabled:
            return interactions
        return (
            interactions + by_answer(self.forward(items).unsqueeze(-1), correct) @ self.directions
        )

    def packed(self, interactions: Shifted, batch: Batch) -> tuple[Shifted, Tensor]:
        """What `shift` and `forward` give."""
        own = self.forward(batch.items)
        if self.enabled:
            amounts = by_answer(own.unsqueeze(-1), batch.correct)
            interactions = interactions.plus(amounts, self.directions)
        return interactions, own

    def loss(self) -> Tensor | None:
        if not self.enabled:
            return None
        return self.values.square().sum() * (self.penalty * self.scale**2)
