"""This is Self-Attentive Knowledge Tracing (Pandey and Karypis, 2019).

Key j of a history is the start token for j = 0, and interaction j − 1 after that, so the query at
step t may see the keys up to t. Further blocks refine the query against the same interactions.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels, equations
from ktray.models.base import DataShape, Model
from ktray.models.layers.attention import AfterAttention, AttentionSettings, distance_slopes
from ktray.models.layers.embeddings import ItemDifficulty, SkillEmbedding
from ktray.models.layers.history_head import HistoryForm, HistorySettings
from ktray.sequences.batches import Batch
from ktray.sequences.responses import Responses, as_batch, responses_from_tensors


@dataclass(frozen=True, kw_only=True)
class SAKTSettings(HistorySettings, AttentionSettings):
    distance_bias: bool = False  # −slope · log(1 + distance) on the scores, in place of P


class Block(nn.Module):
    """Attention from the questions to the past interactions, then feed-forward layers."""

    def __init__(self, settings: SAKTSettings) -> None:
        super().__init__()
        dim = settings.dim
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim, bias=False)  # The softmax would cancel a bias.
        self.value = nn.Linear(dim, dim)
        self.slopes = distance_slopes(settings.heads, settings.distance_bias)
        self.after = AfterAttention(settings)

    def weights(self, x: Tensor, past: Tensor, distance: Tensor) -> Tensor:
        """Return the attention weights [batch, heads, queries, keys]."""
        return equations.biased_weights(self.query(x), self.key(past), self.slopes, distance)

    def forward(self, x: Tensor, past: Tensor, distance: Tensor) -> Tensor:
        """Refine queries x [batch, queries, dim] with the interactions `past` [batch, keys, dim].

        `distance` [queries, keys] counts how far back each key lies. A negative one is hidden.
        """
        attended = equations.mix_values(self.weights(x, past, distance), self.value(past))
        return self.after(x, attended)


class SAKT(Model):
    """SAKT. A student's live state is the responses in the current window.

    `self.form` holds the optional parts of `sakt-history`: item vectors, and a small network that
    corrects the logit from the history features. Calling it turns logits into probabilities.
    """

    name = "sakt"
    fit_cost = 1.8
    Settings = SAKTSettings

    def __init__(self, settings: SAKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        self.window = settings.seq_len
        self.distance_bias = settings.distance_bias
        self.exercises = SkillEmbedding(shape.skills, dim, std=0.1)  # E
        self.interactions = SkillEmbedding(shape.skills, dim, std=0.1, by_answer=True)  # M
        self.start_token = nn.Parameter(torch.randn(1, dim) * 0.1)
        position_count = 0 if settings.distance_bias else settings.seq_len
        self.positions = nn.Parameter(torch.randn(position_count, dim) * 0.02)  # P
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.output = nn.Linear(dim, 1)
        self.difficulty = ItemDifficulty(
            settings.item_difficulty, settings.item_penalty, shape, dim
        )
        self.form = HistoryForm(settings, shape, dim)
        self._remembers_features = False  # Features correct the logit, and never enter the state.

    @classmethod
    def reads_features(cls, settings: HistorySettings) -> bool:
        return settings.history

    def embed(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Embed answered questions as [..., dim]."""
        embedded = self.difficulty.shift(self.interactions(skills, correct), correct, items)
        return self.form.shift(embedded, correct, items)

    def past(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Return the start token followed by the embedded interactions: [batch, 1 + time, dim]."""
        embedded = self.embed(skills, correct, items)
        past = torch.cat([self.start_token.expand(skills.size(0), 1, -1), embedded], 1)
        return past if self.distance_bias else past + self.positions[: past.size(1)]

    def attend(self, skills: Tensor, items: Tensor, past: Tensor, distance: Tensor) -> Tensor:
        """Return the logits [batch, queries] of questions that attend to `past`."""
        x = self.exercises(skills)
        for block in self.blocks:
            x = block(x, past, distance)
        return self.output(x).squeeze(-1) + self.difficulty(items)

    def forward(
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor | None = None
    ) -> Tensor:
        past = self.past(skills[:, :-1], correct[:, :-1], items[:, :-1])
        logits = self.attend(skills, items, past, equations.distances(past.size(1), past.device))
        return self.form(logits, skills, items, features)

    def extra_loss(self) -> Tensor | None:
        return self.form.loss(self.difficulty.loss())

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute the logits [responses] of `forward` with fused kernels, without padding.

        Each distinct input is embedded once, and `rows` gives each response its row of that.
        """
        asked = batch.distinct_skill_sets()
        past = self.interactions.embed_interactions(batch)
        past, difficulty = self.difficulty.packed(past, batch)
        past, vectors = self.form.packed_shift(past, batch, ops)
        position = batch.packing.position
        past = past.delayed(self.start_token, position)  # Key j is interaction j − 1.

        def project_past(layer: nn.Linear) -> Tensor:
            """Apply a layer to the interactions plus their position embeddings."""
            projected = past.project(layer, ops).to_dense(ops)
            if self.distance_bias:
                return projected
            # The layer is linear, so the positions can be projected apart. Its bias is in already.
            return projected + ops.gather(self.positions @ layer.weight.t(), position)

        table = self.exercises(asked.skills)
        x = ops.gather(table, asked.rows)
        for depth, block in enumerate(self.blocks):
            assert isinstance(block, Block)
            if depth == 0:  # The first queries depend only on the skills, so project the table.
                queries = ops.gather(ops.linear(table, block.query), asked.rows)
            else:
                queries = ops.linear(x, block.query)
            keys = project_past(block.key)
            values = project_past(block.value)
            attended = ops.causal_attention(queries, keys, values, block.slopes, batch.packing)
            x = block.after.packed(x, attended, ops)
        logits = x @ self.output.weight.view(-1) + self.output.bias + difficulty
        return self.form.packed(logits, vectors, batch, asked, ops)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Return P(correct) [candidates], with each candidate as a query on the same history."""
        seen = as_batch(responses_from_tensors(state))
        asked = as_batch(candidates)
        past = self.past(seen.skills, seen.correct, seen.items)
        # [1, keys]: every candidate comes next, so all are equally far from each key.
        distance = torch.arange(past.size(1)).flip(0).unsqueeze(0)
        logits = self.attend(asked.skills, asked.items, past, distance)[0]
        return self.form(logits, candidates.skills, candidates.items, candidates.features)

    def explain_attention(self, responses: Responses) -> Tensor:
        """Return the attention weights [batch, queries, keys], averaged over heads and blocks."""
        skills, correct, items = responses[:3]
        past = self.past(skills[:, :-1], correct[:, :-1], items[:, :-1])
        distance = equations.distances(past.size(1), past.device)
        x = self.exercises(skills)
        weights = []
        for block in self.blocks:
            assert isinstance(block, Block)
            weights.append(block.weights(x, past, distance).mean(1))
            x = block(x, past, distance)
        return torch.stack(weights).mean(0)
