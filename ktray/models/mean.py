"""The baseline predicts each item's rate of right answers in training, whoever the student is."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ktray.features.rates import PRIOR_RESPONSES, count_answers
from ktray.models.base import DataShape, Memoryless
from ktray.models.layers.embeddings import mean_weights
from ktray.sequences.histories import Histories


@dataclass(frozen=True, kw_only=True)
class MeanSettings:
    """The baseline has no hyperparameters."""


class Mean(Memoryless):
    """Predicts an item's rate of right answers, smoothed towards the mean rate of its skills.

    Smoothing adds `prior` imaginary responses at the broader rate, so an unknown item gets exactly
    its skills' rate. A skill's rate is smoothed in the same way towards the overall rate.
    """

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
        skill_rate = (self.skill_rate[skills.clamp(min=0)] * mean_weights(skills)).sum(-1)
        successes = self.item_successes[items] + self.prior * skill_rate
        return successes / (self.item_attempts[items] + self.prior)

    def fit_statistics(self, training: Histories) -> None:
        """Count right answers by skill and item. A skill's rate is drawn to the overall one."""
        skill_counts, item_counts = count_answers(training)
        successes, attempts = skill_counts
        successes = successes + self.prior * training.correct.mean()
        self.skill_rate.copy_(successes / (attempts + self.prior))

        item_successes, item_attempts = item_counts
        self.item_successes.copy_(item_successes)
        self.item_attempts.copy_(item_attempts)
