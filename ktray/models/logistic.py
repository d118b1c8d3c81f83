"""Best-LR (Gervet, Koedinger, Schneider and Mitchell, 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktray.models.base import DataShape, setting
from ktray.models.chains import FlatModel, earlier_counts
from ktray.models.embeddings import ItemDifficulty, lookup, shares


@dataclass(frozen=True, kw_only=True)
class LogisticSettings:
    item_penalty: float = setting(1.0, ge=0)
    skill_penalty: float = setting(1.0, ge=0)


class Logistic(FlatModel):
    """Item and skill terms, and log(1 + count) of earlier attempts and successes."""

    name = "logistic"
    Settings = LogisticSettings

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
        self, history: Tensor, skills: Tensor, correct: Tensor, items: Tensor, longest: int
    ) -> Tensor:
        weights = self.common + lookup(self.by_skill, skills.clamp(min=0))  # [responses, k, 3]
        on_skill = nn.functional.pad(_features(history, skills, correct), (1, 0), value=1.0)
        logits = ((weights * on_skill).sum(-1) * shares(skills)).sum(-1)
        everything = torch.zeros_like(items).unsqueeze(1)
        logits = logits + _features(history, everything, correct)[:, 0] @ self.overall
        on_item = _features(history, items.unsqueeze(1), correct)[:, 0] @ self.on_item
        return logits + on_item * (items > 0) + self.difficulty(items)

    def extra_loss(self) -> Tensor | None:
        loss, of_items = self.by_skill.square().sum() * self.penalty, self.difficulty.loss()
        return loss if of_items is None else loss + of_items


def _features(history: Tensor, ids: Tensor, correct: Tensor) -> Tensor:
    return torch.log1p(earlier_counts(history, ids, correct).float())
