"""This is the Dynamic Key-Value Memory Network (Zhang, Shi, King and Yeung, 2017).

Comments give the paper's symbols.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels, equations
from ktray.models.base import DataShape, Model, setting
from ktray.models.layers.embeddings import ItemDifficulty, SkillEmbedding
from ktray.models.layers.history_head import HistoryForm, HistorySettings
from ktray.sequences.batches import Batch
from ktray.sequences.responses import Responses


@dataclass(frozen=True, kw_only=True)
class DKVMNSettings(HistorySettings):
    memory_slots: int = setting(32, ge=1, le=1024)
    key_dim: int = setting(64, ge=1, le=2048)
    value_dim: int = setting(64, ge=1, le=2048)
    summary_dim: int = setting(64, ge=1, le=2048)
    seq_len: int = setting(200, ge=2, le=10_000)
    dropout: float = setting(0.1, ge=0, lt=1)


class DKVMN(Model):
    """DKVMN. A student's live state is the value memory [slots, value_dim].

    `self.form` holds the optional parts of `dkvmn-history`: item vectors, and a small network that
    corrects the logit from the history features. Calling it turns logits into probabilities.
    """

    name = "dkvmn"
    Settings = DKVMNSettings

    def __init__(self, settings: DKVMNSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        slots = settings.memory_slots
        key_dim = settings.key_dim
        value_dim = settings.value_dim
        self.training_window = settings.seq_len
        self.dropout = settings.dropout
        self.keys = SkillEmbedding(shape.skills, key_dim, std=0.1)  # A
        self.growth = SkillEmbedding(shape.skills, value_dim, std=0.1, by_answer=True)  # B
        self.key_memory = nn.Parameter(torch.randn(slots, key_dim) * 0.1)  # Mk
        self.value_memory = nn.Parameter(torch.randn(slots, value_dim) * 0.1)  # the initial Mv
        self.erase = nn.Linear(value_dim, value_dim)
        nn.init.constant_(self.erase.bias, -1.5)  # At first a write keeps most of the memory.
        self.add = nn.Linear(value_dim, value_dim)
        # The summary layer W1 takes the read and the key. It is split in two, so that the key's
        # half is computed once for each distinct set of skills.
        self.summary_of_read = nn.Linear(value_dim, settings.summary_dim, bias=False)
        self.summary_of_key = nn.Linear(key_dim, settings.summary_dim)
        self.output = nn.Linear(settings.summary_dim, 1)
        self.difficulty = ItemDifficulty(
            settings.item_difficulty, settings.item_penalty, shape, value_dim
        )
        self.form = HistoryForm(settings, shape, value_dim)
        self._remembers_features = False  # Features correct the logit, and never enter the state.

    @classmethod
    def reads_features(cls, settings: HistorySettings) -> bool:
        return settings.history

    def address(self, skills: Tensor) -> tuple[Tensor, Tensor]:
        """Return the correlation weights w [..., slots], and the key's term in the summary."""
        keys = self.keys(skills)
        return torch.softmax(keys @ self.key_memory.t(), -1), self.summary_of_key(keys)

    def grow(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Return the knowledge growth v [..., value_dim]."""
        growth = self.difficulty.shift(self.growth(skills, correct), correct, items)
        return self.form.shift(growth, correct, items)

    def gates(self, skills: Tensor, correct: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the erase and add vectors [..., value_dim]."""
        growth = self.grow(skills, correct, items)
        return torch.sigmoid(self.erase(growth)), torch.tanh(self.add(growth))

    def logit(self, read: Tensor, key_term: Tensor, items: Tensor) -> Tensor:
        """Return logits [...] from the memory's read r [..., value_dim] and the key's term."""
        summary = torch.tanh(self.summary_of_read(read) + key_term)
        return self.output(summary).squeeze(-1) + self.difficulty(items)

    def forward(
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor | None = None
    ) -> Tensor:
        weights, key_term = self.address(skills)
        erase, add = self.gates(skills, correct, items)
        read = equations.memory_scan(weights, erase, add, self.value_memory)
        return self.form(self.logit(read, key_term, items), skills, items, features)

    def extra_loss(self) -> Tensor | None:
        return self.form.loss(self.difficulty.loss())

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute the logits [responses] of `forward` with fused kernels, without padding.

        Each distinct input is embedded once, and `rows` gives each response its row of that.
        """
        asked = batch.distinct_skill_sets()
        growth, difficulty = self.difficulty.packed(self.growth.embed_interactions(batch), batch)
        growth, vectors = self.form.packed_shift(growth, batch, ops)
        weights, key_term = self.address(asked.skills)
        erase = growth.project(self.erase, ops, "sigmoid")
        add = growth.project(self.add, ops, "tanh")
        # Both gates come from `growth`, so `add.rows` indexes `erase.table` too.
        read = ops.memory_scan(
            weights, erase.table, add.table, self.value_memory, asked.rows, add.rows, batch.packing
        )
        dropout = self.dropout if self.training else 0.0
        logits = ops.tanh_readout(
            read, self.summary_of_read.weight, key_term, asked.rows, self.output, dropout
        )
        if self.difficulty.enabled:
            logits = logits + difficulty
        return self.form.packed(logits, vectors, batch, asked, ops)

    def initial_state(self) -> list[Tensor]:
        return [self.value_memory.detach().clone()]

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        weights, key_term = self.address(candidates.skills)
        logits = self.logit(weights @ state[0], key_term, candidates.items)
        return self.form(logits, candidates.skills, candidates.items, candidates.features)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        weights, _ = self.address(response.skills)
        erase, add = self.gates(response.skills, response.correct, response.items)
        return [equations.write_memory(state[0].unsqueeze(0), weights, erase, add)[0]]

    def explain_mastery(self, state: list[Tensor], weights: Tensor) -> Tensor:
        """Return the mastery [reads], from 0 to 1, that each of weights [reads, slots] reads.

        It is the prediction from the memory alone: the question's key is zero, which leaves only
        its layer's bias, and the item is the unknown one.
        """
        no_items = torch.zeros(weights.size(0), dtype=torch.long)
        return self.logit(weights @ state[0], self.summary_of_key.bias, no_items).sigmoid()
