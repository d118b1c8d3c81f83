"""What makes a model its history form: a head over the features, and a vector an item."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import ItemSettings, SkillEmbedding, by_answer, lookup
from ktray.models.layers.shifted_embedding import Shifted
from ktray.sequences.batches import Batch, Distinct

_HEAD_DIM, _VECTOR_DIM = 32, 8
_VECTOR_DROPOUT = 0.3
# The weight of the loss without the head. At 0 the head explains so much at once that the model
# beneath it rests for a dozen epochs, and the fit stops there. Set on validation.
_OWN_LOSS = 0.15


@dataclass(frozen=True, kw_only=True)
class HistorySettings(ItemSettings):
    history: bool = setting(False, unlisted=True)
    item_vectors: bool = setting(False, needs_items=True, unlisted=True)


class FeatureLayer(nn.Module):
    """A linear layer over the features that are numbers, and an embedding of each category."""

    is_number: Tensor
    places: Tensor
    offsets: Tensor

    def __init__(self, shape: DataShape, dim: int) -> None:
        super().__init__()
        sizes = np.array([feature.categories for feature in shape._layout])
        places = np.flatnonzero(sizes)
        self.numbers = nn.Linear(len(sizes), dim)
        # From zero, so that a category that training never met adds nothing.
        self.categories = nn.Parameter(torch.zeros(sizes.sum(), dim))
        self.register_buffer("is_number", torch.tensor(sizes == 0))
        self.register_buffer("places", torch.tensor(places))
        self.register_buffer("offsets", torch.tensor((sizes.cumsum() - sizes)[places]))

    def forward(self, features: Tensor) -> Tensor:
        if self.places.size(0) == 0:
            return self.numbers(features)
        return self.numbers(features * self.is_number) + self.of_categories(features)

    def of_categories(self, features: Tensor) -> Tensor:
        rows = features.index_select(-1, self.places).long() + self.offsets
        return lookup(self.categories, rows).sum(-2)

    def added(self, to: Shifted, features: Tensor, ops: Kernels, scale: float = 1.0) -> Shifted:
        """`to` + scale · `forward`."""
        to = replace(to, table=to.table.add(self.numbers.bias, alpha=scale))
        if len(self.places):
            to = Shifted.whole(to.each(ops).add(self.of_categories(features), alpha=scale))
        return to.plus(features, (self.numbers.weight * (self.is_number * scale)).t())


class Head(nn.Module):
    """One hidden layer over the features, the model's logit and the skill. It adds to the logit."""

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.of_features = FeatureLayer(shape, _HEAD_DIM)
        self.of_skills = SkillEmbedding(shape.skills, _HEAD_DIM, std=0.02)
        self.of_logit = nn.Parameter(torch.randn(_HEAD_DIM) * 0.1)
        self.output = nn.Parameter(torch.randn(_HEAD_DIM) * 0.02)

    def forward(self, logits: Tensor, features: Tensor, of_exercise: Tensor) -> Tensor:
        hidden = self.of_features(features) + of_exercise
        hidden = torch.addcmul(hidden, logits.unsqueeze(-1), self.of_logit)
        return logits + torch.relu(hidden) @ self.output


class ItemVectors(nn.Module):
    """A few numbers an item, under a normal prior."""

    def __init__(self, penalty: float, shape: DataShape, dim: int) -> None:
        super().__init__()
        self.penalty = penalty / (2 * shape.responses)
        self.values = nn.Parameter(torch.zeros(shape.items, _VECTOR_DIM))
        self.to_interaction = nn.Parameter(torch.randn(2 * _VECTOR_DIM, dim) * 0.1)
        self.to_head = nn.Parameter(torch.randn(_VECTOR_DIM, _HEAD_DIM) * 0.1)

    def forward(self, items: Tensor) -> Tensor:
        return lookup(self.values, items)


class HistoryForm(nn.Module):
    """With both options off it has no weights, and passes everything through."""

    def __init__(self, settings: HistorySettings, shape: DataShape, dim: int) -> None:
        super().__init__()
        by_item = settings.item_vectors and shape.items > 1
        self.head = Head(shape) if settings.history else None
        self.vectors = ItemVectors(settings.item_penalty, shape, dim) if by_item else None
        self._own_loss: Tensor | None = None  # of the batch that is being trained on
        if self.vectors is not None:
            self.vectors.to_head.requires_grad_(settings.history)

    def shift(self, interactions: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Add the item's vector to embeddings [..., dim], by a matrix for each answer."""
        if self.vectors is not None:
            both = by_answer(self.vectors(items), correct)
            interactions = interactions + both @ self.vectors.to_interaction
        return interactions

    def forward(
        self, logits: Tensor, skills: Tensor, items: Tensor, features: Tensor | None
    ) -> Tensor:
        """P(correct)."""
        if self.head is not None:
            assert features is not None
            of_exercise = self.head.of_skills(skills)
            if self.vectors is not None:
                of_exercise = of_exercise + self.vectors(items) @ self.vectors.to_head
            logits = self.head(logits, features, of_exercise)
        return torch.sigmoid(logits)

    def packed_shift(
        self, interactions: Shifted, batch: Batch, ops: Kernels
    ) -> tuple[Shifted, Tensor | None]:
        """What `shift` gives, and the items' vectors for `packed`."""
        if self.vectors is None:
            return interactions, None
        own = ops.dropout(self.vectors(batch.items), _VECTOR_DROPOUT if self.training else 0.0)
        return interactions.plus(by_answer(own, batch.correct), self.vectors.to_interaction), own

    def packed(
        self, logits: Tensor, vectors: Tensor | None, batch: Batch, asked: Distinct, ops: Kernels
    ) -> Tensor:
        """Logits."""
        if (head := self.head) is None:
            return logits
        if self.training:
            self._own_loss = batch.loss(logits)
        hidden = Shifted(head.of_skills(asked.skills), asked.rows)
        hidden = hidden.plus(logits.unsqueeze(1), head.of_logit.unsqueeze(0))
        if self.vectors is not None and vectors is not None:
            hidden = hidden.plus(vectors, self.vectors.to_head)
        hidden = head.of_features.added(hidden, batch.features, ops)
        return torch.addmv(logits, hidden.each(ops, "relu"), head.output)

    def loss(self, other: Tensor | None) -> Tensor | None:
        """Its terms, added to the model's `other`."""
        terms, own, self._own_loss = [] if other is None else [other], self._own_loss, None
        if own is not None:
            terms.append(own * _OWN_LOSS)
        if self.vectors is not None:
            values = self.vectors.values.view(-1)
            terms.append(values @ values * self.vectors.penalty)
        return sum(terms[1:], terms[0]) if terms else None
