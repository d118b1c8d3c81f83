"""These layers turn DKT, DKVMN or SAKT into its *history form*, such as `dkt-history`.

A history form has a small network, the *head*, that corrects the base model's logit from the
history features. It may also learn a short vector for each item.

An *interaction* is a question together with its answer. A *packed* batch has no padding: its
histories lie end to end. Its embeddings are held as a `ShiftedEmbedding`, which is a small table
plus matrix products that `plus` records and `to_dense` computes.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ktray.features.shape import features_of
from ktray.kernels import Kernels
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import ItemSettings, SkillEmbedding, lookup, split_by_answer
from ktray.models.layers.shifted_embedding import ShiftedEmbedding
from ktray.sequences.batches import Batch, DistinctInputs

_HEAD_DIM = 32
_ITEM_VECTOR_DIM = 8
_ITEM_VECTOR_DROPOUT = 0.3
# The weight of the base model's own loss, without the head. At 0 the head explains so much at once
# that the base model rests for a dozen epochs, and the fit stops early. Chosen on validation data.
_BASE_LOSS_WEIGHT = 0.15


@dataclass(frozen=True, kw_only=True)
class HistorySettings(ItemSettings):
    """The hyperparameters that turn on the head and the item vectors."""

    history: bool = False
    item_vectors: bool = setting(False, needs_items=True)


class FeatureLayer(nn.Module):
    """A linear layer over the numeric features, plus an embedding of each categorical feature."""

    is_number: Tensor  # [features] bool
    places: Tensor  # [categorical features]: the index of each among the features
    offsets: Tensor  # [categorical features]: where each one's rows of `categories` begin

    def __init__(self, shape: DataShape, dim: int) -> None:
        super().__init__()
        # Each feature's number of categories, or 0 if it is numeric. All share one embedding table.
        table_sizes = np.array([feature.categories for feature in features_of(shape)])
        categorical = np.flatnonzero(table_sizes)
        table_starts = table_sizes.cumsum() - table_sizes
        self.numbers = nn.Linear(len(table_sizes), dim)
        # From zero, so that a category that training never met adds nothing.
        self.categories = nn.Parameter(torch.zeros(table_sizes.sum(), dim))
        self.register_buffer("is_number", torch.tensor(table_sizes == 0))
        self.register_buffer("places", torch.tensor(categorical))
        self.register_buffer("offsets", torch.tensor(table_starts[categorical]))

    def forward(self, features: Tensor) -> Tensor:
        """Map features [..., features] to [..., dim]."""
        if self.places.size(0) == 0:
            return self.numbers(features)
        return self.numbers(features * self.is_number) + self._embed_categories(features)

    def add_to(
        self, embedding: ShiftedEmbedding, features: Tensor, ops: Kernels, scale: float = 1.0
    ) -> ShiftedEmbedding:
        """Return `embedding + scale · forward(features)` for a packed batch.

        It adds the three parts of `forward` in turn: the bias, the categories' embeddings, and the
        numeric features times their weights.
        """
        embedding = replace(embedding, table=embedding.table.add(self.numbers.bias, alpha=scale))
        if len(self.places):
            dense = embedding.to_dense(ops).add(self._embed_categories(features), alpha=scale)
            embedding = ShiftedEmbedding.from_dense(dense)
        return embedding.plus(features, (self.numbers.weight * (self.is_number * scale)).t())

    def _embed_categories(self, features: Tensor) -> Tensor:
        rows = features.index_select(-1, self.places).long() + self.offsets
        return lookup(self.categories, rows).sum(-2)


class Head(nn.Module):
    """One hidden layer over the features, the base model's logit and the question asked."""

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.of_features = FeatureLayer(shape, _HEAD_DIM)
        self.of_skills = SkillEmbedding(shape.skills, _HEAD_DIM, std=0.02)
        self.of_logit = nn.Parameter(torch.randn(_HEAD_DIM) * 0.1)
        self.output = nn.Parameter(torch.randn(_HEAD_DIM) * 0.02)

    def forward(self, logits: Tensor, features: Tensor, question: Tensor) -> Tensor:
        """Add a correction to logits [...]. `question` [..., hidden] embeds the skills and item."""
        hidden = self.of_features(features) + question
        hidden = torch.addcmul(hidden, logits.unsqueeze(-1), self.of_logit)
        return logits + torch.relu(hidden) @ self.output


class ItemVectors(nn.Module):
    """A short vector for each item, under a normal prior, with the projections that read it."""

    def __init__(self, penalty: float, shape: DataShape, dim: int) -> None:
        super().__init__()
        self.penalty = penalty / (2 * shape.responses)
        self.values = nn.Parameter(torch.zeros(shape.items, _ITEM_VECTOR_DIM))
        self.to_interaction = nn.Parameter(torch.randn(2 * _ITEM_VECTOR_DIM, dim) * 0.1)
        self.to_head = nn.Parameter(torch.randn(_ITEM_VECTOR_DIM, _HEAD_DIM) * 0.1)

    def forward(self, items: Tensor) -> Tensor:
        return lookup(self.values, items)


class HistoryForm(nn.Module):
    """Holds a model's head and item vectors. With both turned off, it has no weights or effect."""

    def __init__(self, settings: HistorySettings, shape: DataShape, dim: int) -> None:
        super().__init__()
        has_vectors = settings.item_vectors and shape.items > 1
        self.head = Head(shape) if settings.history else None
        self.vectors = ItemVectors(settings.item_penalty, shape, dim) if has_vectors else None
        # The latest training batch's loss before the head's correction, from `packed` for `loss`.
        self._base_loss: Tensor | None = None
        if self.vectors is not None:  # Without a head, nothing uses `to_head`.
            self.vectors.to_head.requires_grad_(settings.history)

    def shift(self, interactions: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Add each item's vector to embeddings [..., dim], through one matrix for each answer."""
        if self.vectors is not None:
            amounts = split_by_answer(self.vectors(items), correct)
            interactions = interactions + amounts @ self.vectors.to_interaction
        return interactions

    def forward(
        self, logits: Tensor, skills: Tensor, items: Tensor, features: Tensor | None
    ) -> Tensor:
        """Correct the base model's logits [...] with the head, and return probabilities."""
        if self.head is not None:
            assert features is not None
            question = self.head.of_skills(skills)
            if self.vectors is not None:
                question = question + self.vectors(items) @ self.vectors.to_head
            logits = self.head(logits, features, question)
        return torch.sigmoid(logits)

    def packed_shift(
        self, interactions: ShiftedEmbedding, batch: Batch, ops: Kernels
    ) -> tuple[ShiftedEmbedding, Tensor | None]:
        """Add each item's vector to the embeddings of a packed batch, as `shift` does.

        Also return those vectors [responses, n], or None if they are off. Pass them to `packed`, so
        that the head sees them with the same dropout.
        """
        if self.vectors is None:
            return interactions, None
        dropout = _ITEM_VECTOR_DROPOUT if self.training else 0.0
        item_vectors = ops.dropout(self.vectors(batch.items), dropout)
        amounts = split_by_answer(item_vectors, batch.correct)
        return interactions.plus(amounts, self.vectors.to_interaction), item_vectors

    def packed(
        self,
        logits: Tensor,
        item_vectors: Tensor | None,
        batch: Batch,
        exercises: DistinctInputs,
        ops: Kernels,
    ) -> Tensor:
        """Correct the base model's logits [responses] with the head, and return logits.

        This is `Head.forward` for a packed batch. `item_vectors` comes from `packed_shift`, and
        `exercises` has the batch's distinct skill sets.
        """
        head = self.head
        if head is None:
            return logits
        if self.training:
            self._base_loss = batch.loss(logits)  # `loss` adds it to the training loss.
        hidden = ShiftedEmbedding(head.of_skills(exercises.skills), exercises.rows)
        hidden = hidden.plus(logits.unsqueeze(1), head.of_logit.unsqueeze(0))
        if self.vectors is not None and item_vectors is not None:
            hidden = hidden.plus(item_vectors, self.vectors.to_head)
        hidden = head.of_features.add_to(hidden, batch.features, ops)
        return torch.addmv(logits, hidden.to_dense(ops, "relu"), head.output)

    def loss(self, model_penalty: Tensor | None) -> Tensor | None:
        """Return the model's whole `extra_loss`, or None if it has no term.

        To the base model's own penalty, this adds the item vectors' prior, and a share of the last
        batch's loss without the head. That share keeps the base model learning beside the head.
        """
        terms = [] if model_penalty is None else [model_penalty]
        if self._base_loss is not None:
            terms.append(self._base_loss * _BASE_LOSS_WEIGHT)
            self._base_loss = None
        if self.vectors is not None:
            values = self.vectors.values.view(-1)
            terms.append(values @ values * self.vectors.penalty)
        if not terms:
            return None
        return sum(terms[1:], start=terms[0])
