"""Deep Knowledge Tracing (Piech et al., 2015) runs an LSTM over a student's interactions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels
from ktray.models.base import DataShape, Model, setting
from ktray.models.layers.embeddings import ItemDifficulty, SkillEmbedding
from ktray.models.layers.history_head import FeatureLayer, HistoryForm, HistorySettings
from ktray.sequences.batches import Batch
from ktray.sequences.responses import Responses


@dataclass(frozen=True, kw_only=True)
class DKTSettings(HistorySettings):
    dim: int = setting(64, ge=1, le=2048)
    seq_len: int = setting(200, ge=2, le=10_000)
    dropout: float = setting(0.1, ge=0, lt=1)


class DKT(Model):
    """DKT. A student's live state is the LSTM's hidden state and cell.

    `self.form` holds the optional parts of `dkt-history`: item vectors, and a small network that
    corrects the logit from the history features. Calling it turns logits into probabilities.
    """

    name = "dkt"
    fit_cost = 0.9
    Settings = DKTSettings

    def __init__(self, settings: DKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        self.training_window = settings.seq_len
        self.dropout = settings.dropout
        self.interactions = SkillEmbedding(shape.skills, dim, std=0.1, by_answer=True)
        self.lstm = nn.LSTM(dim, dim, batch_first=True)
        # The output layer has a row for each skill, and only the row that is asked for is computed.
        self.output = SkillEmbedding(shape.skills, dim, std=0.05)
        self.output_bias = SkillEmbedding(shape.skills, 1, std=0.0)
        self.difficulty = ItemDifficulty(
            settings.item_difficulty, settings.item_penalty, shape, dim
        )
        self.form = HistoryForm(settings, shape, dim)
        self.of_features = FeatureLayer(shape, dim) if settings.history else None
        # Unscaled, dozens of features would outweigh the answer's embedding in the LSTM's input.
        self.feature_scale = 0.1

    @classmethod
    def reads_features(cls, settings: HistorySettings) -> bool:
        return settings.history

    def embed(
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor | None
    ) -> Tensor:
        """Return the LSTM's input [..., dim] for answered questions."""
        embedded = self.difficulty.shift(self.interactions(skills, correct), correct, items)
        if self.of_features is not None:
            assert features is not None
            embedded = embedded.add(self.of_features(features), alpha=self.feature_scale)
        return self.form.shift(embedded, correct, items)

    def probability(
        self, hidden: Tensor, skills: Tensor, items: Tensor, features: Tensor | None
    ) -> Tensor:
        """Return P(correct) [...] from the LSTM's output [..., dim] before each question."""
        logit = (hidden * self.output(skills)).sum(-1) + self.output_bias(skills).squeeze(-1)
        return self.form(logit + self.difficulty(items), skills, items, features)

    def forward(
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor | None = None
    ) -> Tensor:
        after, _ = self.lstm(self.embed(skills, correct, items, features))
        before = nn.functional.pad(after, (0, 0, 1, -1))  # Step t sees only earlier answers.
        return self.probability(before, skills, items, features)

    def extra_loss(self) -> Tensor | None:
        return self.form.loss(self.difficulty.loss())

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute the logits [responses] of `forward` with fused kernels, without padding.

        Each distinct skill set is embedded once, and `rows` gives each response its row of that.
        """
        asked = batch.distinct_skill_sets()
        inputs = self.interactions.embed_interactions(batch)
        inputs, difficulty = self.difficulty.packed(inputs, batch)
        inputs, vectors = self.form.packed_shift(inputs, batch, ops)
        if self.of_features is not None:
            inputs = self.of_features.add_to(inputs, batch.features, ops, self.feature_scale)
        hidden = ops.lstm_scan(  # [responses, dim]: the state before each response
            self.lstm, inputs.table, inputs.rows, batch.packing, *inputs.shift_arguments()
        )
        hidden = ops.dropout(hidden, self.dropout if self.training else 0.0)
        logits = (hidden * self.output.embed_exercises(asked, ops)).sum(-1)
        bias = self.output_bias(asked.skills).view(-1).index_select(0, asked.rows)
        return self.form.packed(logits + bias + difficulty, vectors, batch, asked, ops)

    def initial_state(self) -> list[Tensor]:
        return [torch.zeros(1, 1, self.lstm.hidden_size), torch.zeros(1, 1, self.lstm.hidden_size)]

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        hidden, _ = state
        return self.probability(hidden[0], candidates.skills, candidates.items, candidates.features)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Advance the LSTM by one response. The state is its hidden vector and its cell."""
        hidden, cell = state
        skills, correct, items, features = response[:4]
        step = self.embed(skills, correct, items, features).unsqueeze(0)
        _, (hidden, cell) = self.lstm(step, (hidden, cell))
        return [hidden, cell]
