"""Deep Knowledge Tracing (Piech et al., 2015): an LSTM over interactions."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.data.batches import Batch
from ktray.kernels import Kernels
from ktray.models.base import DataShape, Model, setting
from ktray.models.embeddings import ItemDifficulty, ItemSettings, SkillEmbedding


@dataclass(frozen=True, kw_only=True)
class DKTSettings(ItemSettings):
    dim: int = setting(64, ge=1, le=2048)
    seq_len: int = setting(200, ge=2, le=10_000)
    dropout: float = setting(0.1, ge=0, lt=1)


class DKT(Model):
    name = "dkt"
    Settings = DKTSettings

    def __init__(self, settings: DKTSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        dim = settings.dim
        self.training_window = settings.seq_len
        self.dropout = settings.dropout
        self.interactions = SkillEmbedding(shape.skills, dim, std=0.1, by_answer=True)
        self.lstm = nn.LSTM(dim, dim, batch_first=True)
        # The output layer has a row a skill, and only the row that is asked for is computed.
        self.output = SkillEmbedding(shape.skills, dim, std=0.05)
        self.output_bias = SkillEmbedding(shape.skills, 1, std=0.0)
        self.difficulty = ItemDifficulty(
            settings.item_difficulty, settings.item_penalty, shape, dim
        )

    def embed(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        return self.difficulty.shift(self.interactions(skills, correct), correct, items)

    def probability(self, hidden: Tensor, skills: Tensor, items: Tensor) -> Tensor:
        logit = (hidden * self.output(skills)).sum(-1) + self.output_bias(skills).squeeze(-1)
        return torch.sigmoid(logit + self.difficulty(items))

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        after, _ = self.lstm(self.embed(skills, correct, items))
        return self.probability(nn.functional.pad(after, (0, 0, 1, -1)), skills, items)

    def extra_loss(self) -> Tensor | None:
        return self.difficulty.loss()

    def _logits(self, batch: Batch, ops: Kernels) -> Tensor:
        asked, answered = batch.exercises(), batch.interactions(self.difficulty.enabled)
        table = self.embed(answered.skills, answered.correct, answered.items)
        hidden = ops.lstm_scan(self.lstm, table, answered.rows, batch.packing)
        hidden = ops.dropout(hidden, self.dropout if self.training else 0.0)
        logits = (hidden * ops.gather(self.output(asked.skills), asked.rows)).sum(-1)
        bias = self.output_bias(asked.skills).view(-1).index_select(0, asked.rows)
        return logits + bias + self.difficulty(batch.items)

    def _start(self) -> list[Tensor]:
        return [torch.zeros(1, 1, self.lstm.hidden_size), torch.zeros(1, 1, self.lstm.hidden_size)]

    def _predict(self, state: list[Tensor], skills: Tensor, items: Tensor) -> Tensor:
        return self.probability(state[0][0], skills, items)

    def _update(
        self, state: list[Tensor], skills: Tensor, correct: Tensor, items: Tensor
    ) -> list[Tensor]:
        step = self.embed(skills, correct, items).unsqueeze(0)
        _, (hidden, cell) = self.lstm(step, (state[0], state[1]))
        return [hidden, cell]
