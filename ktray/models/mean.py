"""The floor: each item's smoothed rate of correct answers, else its skills'."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ktray.features.rates import PRIOR_RESPONSES, count_answers
from ktray.models.base import DataShape, Memoryless
from ktray.models.layers.embeddings import shares
from ktray.sequences.histories import Histories


@dataclass(frozen=True, kw_only=True)
class MeanSettings:
    """There is nothing to set."""


class Mean(Memoryless):
    name = "mean"
    Settings = MeanSettings
    uses_gpu = False
    skill_rate: Tensor
    item_successes: Tensor
    item_attempts: Tensor

    def __init__(self, settings: MeanSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.prior = PRIOR_RESPONSES
        self.register_buffer("skill_rate", torch.full((shape.skills,), 0.5))
        self.register_buffer("item_successes", torch.zeros(shape.items))
        self.register_buffer("item_attempts", torch.zeros(shape.items))

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        of_skills = (self.skill_rate[skills.clamp(min=0)] * shares(skills)).sum(-1)
        successes = self.item_successes[items] + self.prior * of_skills
        return successes / (self.item_attempts[items] + self.prior)

    def fit_statistics(self, training: Histories) -> None:
        (successes, attempts), of_items = count_answers(training)
        successes = successes + self.prior * training.correct.mean()
        self.skill_rate.copy_(successes / (attempts + self.prior))
        self.item_successes[:], self.item_attempts[:] = of_items
