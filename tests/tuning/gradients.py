"""A training function that saves the gradient of a fit's first step, as its optimiser sees it."""

from unittest import mock

import torch

from ktray.training import fit as fit_module
from ktray.training.fit import Fit, FitPlan
from ktray.training.settings import Recipe
from tests.runs_without_ray import SMALL


def save_first_gradients(config):
    gradients = {}
    for model in ("dkvmn", "sakt"):
        # Without dropout and hidden ids, as each worker draws its own. Batches of 7 split unevenly.
        recipe = Recipe.of(model, SMALL[model] | {"dropout": 0.0, "batch_size": 7})
        fit = Fit(FitPlan(recipe=recipe), config["data"])
        with (
            mock.patch.object(fit_module, "_HIDDEN_SHARE", 0.0),
            mock.patch.object(fit.optimizer, "step", side_effect=InterruptedError),
        ):
            try:
                fit.run_epoch()
            except InterruptedError:
                gradients[model] = [p.grad for p in fit.optimizer.parameters]
    torch.save(gradients, config["folder"] / f"{fit.team.rank}-of-{fit.team.size}.pt")
