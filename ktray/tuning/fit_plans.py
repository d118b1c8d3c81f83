"""Name and plan a single fit (one training run), for `ktray search` and `ktray refit` alike."""

from typing import NamedTuple

from ktray.runs.settings import SearchSettings
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig


class FitId(NamedTuple):
    """Identifies a fit within one model's search."""

    trial: int
    fold: int  # the fold that validates, or FINAL_FOLD for a final fit
    seed: int


def fit_id(plan: FitPlan) -> FitId:
    return FitId(plan.trial, plan.fold, plan.seed)


def plan_fit(
    settings: SearchSettings, config: ModelConfig, *, fold: int, seed: int, trial: int = 0
) -> FitPlan:
    """Plan a fit of the given hyperparameters, with the run's epochs, kernels and metric."""
    return FitPlan(
        config=config,
        trial=trial,
        fold=fold,
        seed=seed,
        max_epochs=settings.max_epochs,
        kernel=settings.kernel,
        objective=settings.objective,
    )
