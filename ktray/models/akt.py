"""This is Context-Aware Attentive Knowledge Tracing (Ghosh, Heffernan and Lan, 2020).

Comments and the names x (questions) and y (answered questions) follow the paper. Its *Rasch
embedding* of a question is the skill's vector c, plus the item's difficulty μ times a second
vector d of the skill. `forward` defines the model, and `packed_logits` computes the same on
histories that lie end to end without padding.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels, equations
from ktray.models.base import DataShape, Model
from ktray.models.layers.attention import AfterAttention, AttentionSettings
from ktray.models.layers.embeddings import ItemDifficulty, SkillEmbedding
from ktray.sequences.batches import Batch
from ktray.sequences.packing import Packing
from ktray.sequences.responses import Responses, as_batch, responses_from_tensors

# Layers that read an item's weights learn to magnify them, and so to fit the item's few training
# answers. Their prior is therefore this many times as tight as one on a logit. Chosen on
# validation data.
RASCH_PRIOR = 20


@dataclass(frozen=True, kw_only=True)
class AKTSettings(AttentionSettings):
    """Items always enter the Rasch embeddings; `item_difficulty` adds them to the logit too."""


class MonotonicBlock(nn.Module):
    """Attention that decays with distance. Queries and keys share one projection.

    With `lag=0` a step attends to itself and earlier steps, and with `lag=1` only to earlier ones.
    """

    def __init__(self, settings: AKTSettings, lag: int) -> None:
        super().__init__()
        self.lag = lag
        self.key = nn.Linear(settings.dim, settings.dim)
        self.value = nn.Linear(settings.dim, settings.dim)
        self.decay = nn.Parameter(torch.linspace(0.0, -2.0, settings.heads))  # θ, before softplus
        self.after = AfterAttention(settings)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        """Use queries and keys from x and values from `source`, each [batch, time, dim]."""
        distance = equations.distances(x.size(1), x.device)
        distance = distance.masked_fill(distance < self.lag, -1)  # A negative distance is masked.
        keys = self.key(x)
        decay = nn.functional.softplus(self.decay)
        weights = equations.monotonic_weights(keys, keys, decay, distance)
        return self.after(x, equations.mix_values(weights, self.value(source)))

    def last_step(self, x: Tensor, past: Tensor, source: Tensor) -> Tensor:
        """Compute the last step of `forward` for each candidate in x [1, candidates, dim].

        A candidate is a question that could be asked next, and all of them share one history.
        `past` and `source` [1, time, dim] are that history's `x` and `source` in `forward`. Their
        last step is a placeholder, in whose place each candidate attends to itself.
        """
        heads = self.decay.size(0)
        distance = torch.arange(past.size(1)).flip(0).unsqueeze(0)
        is_itself = distance == 0
        keys = self.key(x)
        # Make each candidate a batch of its own, to score it against only itself.
        keys_by_candidate = keys.transpose(0, 1)
        self_scores = equations.attention_scores(  # [1, heads, candidates, 1]
            keys_by_candidate, keys_by_candidate, heads
        ).transpose(0, 2)
        scores = equations.attention_scores(keys, self.key(past), heads)
        weights = equations.monotonic_softmax(
            torch.where(is_itself, self_scores, scores),
            nn.functional.softplus(self.decay),
            distance.masked_fill(distance < self.lag, -1),
        )
        attended = equations.mix_values(weights * ~is_itself, self.value(source))
        # A candidate's own value comes from x. That is right with `lag=0`, where x is the source
        # too. With `lag=1` its weight on itself is 0.
        from_itself = weights[..., -1:] * equations.split_heads(self.value(x), heads)
        return self.after(x, attended + from_itself.transpose(1, 2).flatten(2))

    def packed(self, x: Tensor, source: Tensor, packing: Packing, ops: Kernels) -> Tensor:
        """Compute `forward` on [responses, dim] with fused kernels."""
        keys = ops.linear(x, self.key)
        values = ops.linear(source, self.value)
        decay = nn.functional.softplus(self.decay)
        attended = ops.monotonic_attention(keys, keys, values, decay, self.lag, packing)
        return self.after.packed(x, attended, ops)


class Layer(nn.Module):
    """One level of depth in each of AKT's three attention stacks."""

    def __init__(self, settings: AKTSettings) -> None:
        super().__init__()
        self.question_encoder = MonotonicBlock(settings, lag=0)
        self.knowledge_encoder = MonotonicBlock(settings, lag=0)
        self.retriever = MonotonicBlock(settings, lag=1)  # It must not see the answer it predicts.


class AKT(Model):
    """AKT with Rasch embeddings. A student's live state is the responses in the current window."""

    name = "akt"
    fit_cost = 8
    Settings = AKTSettings

    def __init__(self, settings: AKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        self.window = settings.seq_len
        self.dropout = settings.dropout
        self.item_logit = settings.item_difficulty
        self.concepts = SkillEmbedding(shape.skills, dim, std=0.3)  # c
        self.variations = SkillEmbedding(shape.skills, dim, std=0.02)  # d
        self.answers = nn.Parameter(torch.randn(2, dim) * 0.3)  # g
        penalty = RASCH_PRIOR * settings.item_penalty
        self.difficulty = ItemDifficulty(True, penalty, shape, dim)  # μ, f
        self.variations.requires_grad_(self.difficulty.enabled)  # Without items, d is unused.
        self.layers: Any = nn.ModuleList(Layer(settings) for _ in range(settings.blocks))
        self.hidden = nn.Linear(2 * dim, dim)
        self.output = nn.Linear(dim, 1)

    def embed(
        self, concepts: Tensor, variations: Tensor, correct: Tensor, items: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings x = c + μ·d of each question, and y = x + g + μ·f with its answer.

        `concepts` is c and `variations` is d, both [..., dim]. g and f are learned vectors, of
        which a right and a wrong answer each have their own.
        """
        questions = concepts
        if self.difficulty.enabled:
            questions = questions + self.difficulty(items).unsqueeze(-1) * variations
        answered = questions + nn.functional.embedding(correct, self.answers)
        return questions, self.difficulty.shift(answered, correct, items)

    def logit(self, hidden: Tensor, items: Tensor) -> Tensor:
        logit = self.output(hidden).squeeze(-1)
        return logit + self.difficulty(items) if self.item_logit else logit

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        questions, y = self.embed(self.concepts(skills), self.variations(skills), correct, items)
        x = questions
        for layer in self.layers:
            y = layer.knowledge_encoder(y, y)
        for layer in self.layers:
            x = layer.retriever(layer.question_encoder(x, x), y)
        return self.probability(x, questions, items)

    def probability(self, retrieved: Tensor, questions: Tensor, items: Tensor) -> Tensor:
        """Return P(correct) [...] from the retrieved knowledge and the questions [..., dim]."""
        hidden = torch.relu(self.hidden(torch.cat([retrieved, questions], -1)))
        return torch.sigmoid(self.logit(hidden, items))

    def extra_loss(self) -> Tensor | None:
        return self.difficulty.loss()

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute `forward`'s logits for a batch without padding: [responses].

        As in the paper, `x` stands for the questions and `y` for the questions with their answers.
        Both are [responses, dim].
        """
        asked = batch.distinct_skill_sets()
        concepts = self.concepts.embed_exercises(asked, ops)
        variations = self.variations.embed_exercises(asked, ops)
        questions, y = self.embed(concepts, variations, batch.correct, batch.items)
        x = questions
        packing = batch.packing
        layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        for layer in layers:
            y = layer.knowledge_encoder.packed(y, y, packing, ops)
        for layer in layers:
            x = layer.question_encoder.packed(x, x, packing, ops)
            x = layer.retriever.packed(x, y, packing, ops)
        dropout = self.dropout if self.training else 0.0
        hidden = ops.relu_dropout(ops.linear(torch.cat([x, questions], -1), self.hidden), dropout)
        return self.logit(hidden, batch.items)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Return P(correct) [candidates] for the questions that could be asked next.

        This follows `forward`, but encodes the history once for all candidates: `past` holds its
        questions, `y` its answered questions, and `x` the candidates. The history gets one more
        step of zeros, in whose place `last_step` puts each candidate.
        """
        past, y = self.embed_responses(as_batch(responses_from_tensors(state)))
        past = nn.functional.pad(past, (0, 0, 0, 1))
        y = nn.functional.pad(y, (0, 0, 0, 1))
        questions, _ = self.embed_responses(as_batch(candidates))
        x = questions
        for layer in self.layers:
            y = layer.knowledge_encoder(y, y)
        for layer in self.layers:
            x = layer.question_encoder.last_step(x, past, past)
            past = layer.question_encoder(past, past)
            x = layer.retriever.last_step(x, past, y)
            past = layer.retriever(past, y)
        return self.probability(x, questions, candidates.items.unsqueeze(0))[0]

    def embed_responses(self, responses: Responses) -> tuple[Tensor, Tensor]:
        """Return the Rasch embeddings x and y of responses [batch, time]."""
        skills, correct, items = responses[:3]
        return self.embed(self.concepts(skills), self.variations(skills), correct, items)
