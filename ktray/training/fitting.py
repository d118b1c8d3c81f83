"""Which learner trains a model."""

from collections.abc import Sequence

import torch

from ktray.sequences.encoded import TrainingData
from ktray.training.curves import Epoch
from ktray.training.fitted import Fitted
from ktray.training.learner import FitPlan, Learner
from ktray.training.metrics import Metric
from ktray.training.neural_learner import Trainer
from ktray.training.settings import BoostingSettings


def start_learner(plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu") -> Learner:
    if isinstance(plan.config.training, BoostingSettings):
        from ktray.training.boosting_learner import Booster  # LightGBM takes a second to import.

        return Booster(plan, data)
    return Trainer(plan, data, device)


def train(plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu") -> Learner:
    """A learner that has run to its end."""
    learner = start_learner(plan, data, device)
    while not learner.finished:
        learner.run_epoch()
    return learner


def was_cut_short(fitted: Fitted, curve: Sequence[Epoch], objective: Metric) -> bool:
    """The curve tells, where the budget cannot: a resume may have raised that since."""
    if objective.has_stalled(curve, fitted.config.training.patience):
        return False
    if len(curve) > 1 or isinstance(fitted.config.training, BoostingSettings):
        return True
    # A model with nothing to train is done after one epoch.
    return any(weights.requires_grad for weights in fitted.config.build(fitted.shape).parameters())
