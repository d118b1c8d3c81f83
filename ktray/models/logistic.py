"""Best-LR (Gervet, Koedinger, Schneider and Mitchell, 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.features import state_table
from ktray.features.tallies import keys_of
from ktray.models.base import DataShape, setting
from ktray.models.layers.embeddings import ItemDifficulty, lookup, shares
from ktray.models.layers.flat_model import Entries, FlatModel, earlier_counts
from ktray.sequences.chains import add_up
from ktray.sequences.responses import Responses


@dataclass(frozen=True, kw_only=True)
class LogisticSettings:
    item_penalty: float = setting(1.0, ge=0, needs_items=True)
    skill_penalty: float = setting(1.0, ge=0)


class Logistic(FlatModel):
    """Item and skill terms, and log(1 + count) of earlier attempts and successes."""

    name = "logistic"
    fit_cost = 0.4
    Settings = LogisticSettings
    uses_gpu = False

    def __init__(self, settings: LogisticSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.training_window = 0
        self.penalty = settings.skill_penalty / (2 * shape.responses)
        # A constant, attempts and successes: weights common to all skills, and each one's own.
        self.common = nn.Parameter(torch.zeros(3))
        self.by_skill = nn.Parameter(torch.zeros(shape.skills, 3))
        self.on_item = nn.Parameter(torch.zeros(2))
        self.overall = nn.Parameter(torch.zeros(2))
        self.difficulty = ItemDifficulty(True, settings.item_penalty, shape, 0)

    def flat_logits(
        self, history: Tensor, skills: Entries, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        owner, skill, share = skills
        each = self.of_skills(skill, earlier_counts(history[owner], skill, correct[owner]))
        overall = earlier_counts(history, torch.zeros_like(items), correct)
        others = self.of_others(items, overall, earlier_counts(history, items, correct))
        return add_up(each * share, owner, correct.size(0)) + others

    def of_skills(self, skills: Tensor, counts: Tensor) -> Tensor:
        """Each skill's term [...], from the attempts and successes [..., 2] on it."""
        logs = nn.functional.pad(torch.log1p(counts.float()), (1, 0), value=1.0)
        return ((self.common + lookup(self.by_skill, skills.clamp(min=0))) * logs).sum(-1)

    def of_others(self, items: Tensor, overall: Tensor, on_item: Tensor) -> Tensor:
        logits = torch.log1p(overall.float()) @ self.overall + self.difficulty(items)
        return logits + torch.log1p(on_item.float()) @ self.on_item * (items > 0)

    def extra_loss(self) -> Tensor | None:
        loss, of_items = self.by_skill.square().sum() * self.penalty, self.difficulty.loss()
        return loss if of_items is None else loss + of_items

    def initial_state(self) -> list[Tensor]:
        return state_table.empty_table(torch.zeros(2, dtype=torch.long))

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        skills, items = candidates.skills, candidates.items
        counts = state_table.look_up(state, keys_of(skills, items))
        logits = (self.of_skills(skills, counts[:, 2:]) * shares(skills)).sum(-1)
        return torch.sigmoid(logits + self.of_others(items, counts[:, 0], counts[:, 1]))

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        keys = keys_of(response.skills, response.items)
        added = torch.cat([torch.ones_like(response.correct), response.correct])
        return state_table.stored(state, keys[0], state_table.look_up(state, keys)[0] + added)
