"""The floor: each item's smoothed rate of correct answers, else its skills'."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.data.histories import Histories
from ktray.models.base import DataShape, Model
from ktray.models.embeddings import shares

_PRIOR_RESPONSES = 5.0  # A rate is smoothed as if this many responses had shown the broader one.


@dataclass(frozen=True, kw_only=True)
class MeanSettings:
    """There is nothing to set."""


class Mean(Model):
    name = "mean"
    Settings = MeanSettings
    skill_rate: Tensor
    item_successes: Tensor
    item_attempts: Tensor

    def __init__(self, settings: MeanSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.prior = _PRIOR_RESPONSES
        self.register_buffer("skill_rate", torch.full((shape.skills,), 0.5))
        self.register_buffer("item_successes", torch.zeros(shape.items))
        self.register_buffer("item_attempts", torch.zeros(shape.items))

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        of_skills = (self.skill_rate[skills.clamp(min=0)] * shares(skills)).sum(-1)
        successes = self.item_successes[items] + self.prior * of_skills
        return successes / (self.item_attempts[items] + self.prior)

    def _observe(self, training: Histories) -> None:
        sets, skill = np.nonzero(training.sets > 0)[0], training.sets[training.sets > 0]

        def by_skill(weights: np.ndarray | None) -> np.ndarray:
            by_set = np.bincount(training.skill_set, weights, len(training.sets))
            return np.bincount(skill, by_set[sets], training.skill_count)

        def by_item(weights: np.ndarray | None) -> Tensor:
            return torch.from_numpy(np.bincount(training.item, weights, training.item_count)[1:])

        successes = by_skill(training.correct) + self.prior * training.correct.mean()
        self.skill_rate.copy_(torch.from_numpy(successes / (by_skill(None) + self.prior)))
        self.item_successes[1:] = by_item(training.correct)
        self.item_attempts[1:] = by_item(None)
