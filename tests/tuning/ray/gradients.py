"""A training function that saves the gradient of a fit's first step, as its optimiser sees it."""

from unittest import mock

import torch

from ktray.training import neural_learner
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests.small_runs import SMALL
from tests.tuning.fragile import REFERENCE


def save_first_gradients(config):
    """Save this worker's first gradients, and its buffers after an epoch, in `config["folder"]`."""
    gradients = {}
    for model in ("dkvmn", "sakt"):
        # Without dropout and hidden ids, as each worker draws its own. Batches of 7 split unevenly.
        hyperparameters = SMALL[model] | {"dropout": 0.0, "batch_size": 7}
        fit = NeuralLearner(FitPlan(config=ModelConfig.of(model, hyperparameters)), config["data"])
        with (
            mock.patch.object(neural_learner, "_HIDDEN_SHARE", 0.0),
            mock.patch.object(fit.optimizer, "step", side_effect=InterruptedError),
        ):
            try:
                fit.run_epoch()
            except InterruptedError:
                gradients[model] = [p.grad for p in fit.optimizer.parameters]
    name = f"{fit.distributed.rank}-of-{fit.distributed.size}.pt"
    torch.save(gradients, config["folder"] / name)

    fit = NeuralLearner(FitPlan(config=ModelConfig.of(REFERENCE, {}), max_epochs=1), config["data"])
    torch.save(dict(fit.run().weights), config["folder"] / f"buffers-{name}")
