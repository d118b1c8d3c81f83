"""simpleKT (Liu, Liu, Chen, Huang and Luo, 2023) joins Rasch embeddings and ordinary attention.

Comments and the names x (questions) and y (answered questions) follow the paper. Its *Rasch
embedding* of a question is the skill's vector z, plus the item's vector m times a second vector v
of the skill. `forward` defines the model, and `packed_logits` computes the same on histories that
lie end to end without padding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels, equations
from ktray.models.akt import RASCH_PRIOR
from ktray.models.base import DataShape, Model
from ktray.models.layers.attention import AfterAttention, AttentionSettings, distance_slopes
from ktray.models.layers.embeddings import ItemDifficulty, SkillEmbedding, lookup
from ktray.sequences.batches import Batch
from ktray.sequences.packing import Packing


@dataclass(frozen=True, kw_only=True)
class SimpleKTSettings(AttentionSettings):
    distance_bias: bool = False  # −slope · log(1 + distance) on the scores, in place of positions


class Block(nn.Module):
    """Attention from each question to the earlier questions, with their answers as the values.

    Causal attention lets a row see itself. So the queries are moved one step back and the outputs
    one step forward, which hides answer t from question t. The first question gets zeros.
    """

    def __init__(self, settings: SimpleKTSettings) -> None:
        super().__init__()
        self.key = nn.Linear(settings.dim, settings.dim)  # for the queries too
        self.value = nn.Linear(settings.dim, settings.dim)
        self.slopes = distance_slopes(settings.heads, settings.distance_bias)
        self.after = AfterAttention(settings)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Refine the questions x with the answered questions y. Both are [batch, time, dim]."""
        keys = self.key(x)
        distance = equations.distances(x.size(1), x.device)
        weights = equations.biased_weights(keys.roll(-1, 1), keys, self.slopes, distance)
        attended = equations.mix_values(weights, self.value(y))
        return self.after(x, nn.functional.pad(attended, (0, 0, 1, -1)))

    def packed(self, x: Tensor, y: Tensor, packing: Packing, ops: Kernels) -> Tensor:
        """Compute `forward` on [responses, dim] with fused kernels."""
        keys = ops.linear(x, self.key)
        values = ops.linear(y, self.value)
        attended = ops.causal_attention(keys.roll(-1, 0), keys, values, self.slopes, packing)
        # Histories lie end to end, so a roll crosses into the next. The mask zeroes what crossed.
        has_previous = (packing.position > 0).unsqueeze(1)
        return self.after.packed(x, attended.roll(1, 0) * has_previous, ops)


class SimpleKT(Model):
    """simpleKT. A student's live state is the responses in the current window."""

    name = "simplekt"
    fit_cost = 2.5
    Settings = SimpleKTSettings
    positions: Tensor

    def __init__(self, settings: SimpleKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        self.window = settings.seq_len
        self.dropout = settings.dropout
        self.concepts = SkillEmbedding(shape.skills, dim, std=0.3)  # z
        self.variations = SkillEmbedding(shape.skills, dim, std=0.3)  # v
        # m. Without items it stays at zero, which leaves x = z.
        self.item_vectors = nn.Parameter(
            torch.zeros(shape.items, dim), requires_grad=shape.items > 1
        )
        self.penalty = RASCH_PRIOR * settings.item_penalty / (2 * shape.responses)
        self.answers = nn.Parameter(torch.randn(2, dim) * 0.3)  # r
        positions = _sinusoids(settings.seq_len, dim)
        if settings.distance_bias:
            positions = positions * 0  # The bias takes the place of position embeddings.
        self.register_buffer("positions", positions, persistent=False)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.first_hidden = nn.Linear(2 * dim, dim)
        self.second_hidden = nn.Linear(dim, dim)
        self.output = nn.Linear(dim, 1)
        self.difficulty = ItemDifficulty(
            settings.item_difficulty, settings.item_penalty, shape, dim
        )

    def embed(
        self, concepts: Tensor, variations: Tensor, correct: Tensor, items: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings x = z + m ⊙ v of each question, and y = z + r with its answer.

        `concepts` is z and `variations` is v, both [..., dim], and r is the answer's vector. With
        `item_difficulty`, y is also shifted by the item's difficulty.
        """
        questions = concepts + lookup(self.item_vectors, items) * variations
        answered = concepts + nn.functional.embedding(correct, self.answers)
        return questions, self.difficulty.shift(answered, correct, items)

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        concepts = self.concepts(skills)
        variations = self.variations(skills)
        questions, answered = self.embed(concepts, variations, correct, items)
        positions = self.positions[: skills.size(1)]
        x = questions + positions
        y = answered + positions
        for block in self.blocks:
            x = block(x, y)
        hidden = torch.relu(self.first_hidden(torch.cat([x, questions], -1)))
        logit = self.output(torch.relu(self.second_hidden(hidden))).squeeze(-1)
        return torch.sigmoid(logit + self.difficulty(items))

    def extra_loss(self) -> Tensor | None:
        vector_prior = self.item_vectors.square().sum() * self.penalty
        difficulty_prior = self.difficulty.loss()
        return vector_prior if difficulty_prior is None else vector_prior + difficulty_prior

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute `forward`'s logits for a batch without padding: [responses].

        `x` stands for the questions and `y` for the questions with their answers. Both are
        [responses, dim].
        """
        asked = batch.distinct_skill_sets()
        concepts = self.concepts.embed_exercises(asked, ops)
        variations = self.variations.embed_exercises(asked, ops)
        questions, answered = self.embed(concepts, variations, batch.correct, batch.items)
        positions = ops.gather(self.positions, batch.packing.position)
        x = questions + positions
        y = answered + positions
        for block in self.blocks:
            assert isinstance(block, Block)
            x = block.packed(x, y, batch.packing, ops)
        hidden = torch.cat([x, questions], -1)
        dropout = self.dropout if self.training else 0.0
        for layer in (self.first_hidden, self.second_hidden):
            hidden = ops.relu_dropout(ops.linear(hidden, layer), dropout)
        return self.output(hidden).squeeze(-1) + self.difficulty(batch.items)


def _sinusoids(time: int, dim: int) -> Tensor:
    """Return position embeddings [time, dim]: sines in the even columns, cosines in the odd."""
    column = torch.arange(dim)
    angles = torch.arange(time).unsqueeze(1) / 10_000 ** ((column - column % 2) / dim)
    return torch.where(column % 2 == 0, angles.sin(), angles.cos())
