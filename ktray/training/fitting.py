"""This module starts the right kind of learner for a model, and runs it to its end."""

from collections.abc import Sequence

import torch

from ktray.models.pykt.classes import PyktTraining
from ktray.sequences.encoded import TrainingData
from ktray.training.curves import Epoch
from ktray.training.fitted import Fitted
from ktray.training.learner import FitPlan, Learner
from ktray.training.metrics import Metric
from ktray.training.neural_learner import NeuralLearner
from ktray.training.pykt_learner import PyktLearner, has_stalled_as_in_pykt
from ktray.training.settings import BoostingSettings


def start_learner(plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu") -> Learner:
    """Return a learner that is ready for its first epoch. Boosted trees ignore `device`."""
    if isinstance(plan.config.training, BoostingSettings):
        # LightGBM takes a second to import, so it is loaded only when it is needed.
        from ktray.training.boosting_learner import BoostingLearner

        return BoostingLearner(plan, data)
    if isinstance(plan.config.training, PyktTraining):
        return PyktLearner(plan, data, device)
    return NeuralLearner(plan, data, device)


def train(plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu") -> Learner:
    """Run a fit to its end, and return its learner, which has the curve and the best model."""
    learner = start_learner(plan, data, device)
    while not learner.finished:
        learner.run_epoch()
    return learner


def was_cut_short(fitted: Fitted, curve: Sequence[Epoch], objective: Metric) -> bool:
    """Tell whether a limit on epochs or time ended a fit before it had stopped improving.

    A fit that early stopping did not end must have met a limit. This is judged from the curve, and
    not from the limits, because resuming the search may have raised those since the fit ran.
    """
    training = fitted.config.training
    if isinstance(training, PyktTraining):
        return not has_stalled_as_in_pykt(curve, objective, training)
    if objective.has_stalled(curve, training.patience):
        return False
    if len(curve) > 1 or isinstance(training, BoostingSettings):
        return True
    # One epoch is all that a model without trainable parameters needs.
    model = fitted.config.build(fitted.shape)
    return any(parameter.requires_grad for parameter in model.parameters())
