"""Count how often ktray recommends a model on logs of coin flips, where none can be any good.

python -m benchmarks.recommendation
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.markdown import print_header, print_row
from ktray.data.dataset import load_dataset
from ktray.results.ensemble import validation_predictions_of
from ktray.results.publish import fit_baseline
from ktray.results.recommendation import beats_baseline
from ktray.runs.settings import SearchSettings
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import train
from ktray.training.learner import FitPlan, Learner
from ktray.training.metrics import AUC
from ktray.training.settings import ModelConfig

STUDENTS = 200
RESPONSES_PER_STUDENT = 16
ITEMS = 40
SKILLS = 10
MAX_EPOCHS = 30
HYPERPARAMETERS = {
    "trees": {"learning_rate": 0.1, "leaves": 8, "leaf_responses": 30},
    "dkvmn": {"learning_rate": 0.02, "memory_slots": 8, "key_dim": 16, "value_dim": 16},
}
# To allow for luck, `beats_baseline` cuts the winner's lead to the AUC of each trial's last epoch.
# A single trial with a perfect AUC takes nothing off, which turns that allowance off.
NO_ALLOWANCE = np.ones(1)


class Budget(NamedTuple):
    trials_per_model: int
    folds: int


class Recommended(NamedTuple):
    """Whether a search's winner is recommended, with and without ktray's allowance for luck."""

    with_allowance: bool
    without_allowance: bool


BUDGETS = (
    Budget(trials_per_model=1, folds=1),
    Budget(trials_per_model=1, folds=5),
    Budget(trials_per_model=5, folds=1),
)


def coin_flip_log(rng: np.random.Generator) -> EncodedDataset:
    responses = STUDENTS * RESPONSES_PER_STUDENT
    items = rng.integers(ITEMS, size=responses)
    log = {
        "student": np.arange(responses) // RESPONSES_PER_STUDENT,
        "skill": items % SKILLS,
        "item": items,
        "correct": rng.integers(2, size=responses),
    }
    return EncodedDataset.of(load_dataset(pd.DataFrame(log)))


def fit(data: EncodedDataset, model: str, seed: int, fold: int) -> Learner:
    config = ModelConfig.of(model, HYPERPARAMETERS[model])
    return train(FitPlan(config=config, fold=fold, seed=seed, max_epochs=MAX_EPOCHS), data.training)


def recommendations(data: EncodedDataset) -> list[Recommended]:
    """Imitate a search with each of the `BUDGETS`, and tell whether its winner is recommended.

    The trials of a model differ in their seed alone, and the searches share them.
    """
    most_folds = max(budget.folds for budget in BUDGETS)
    baseline = fit_baseline(data, SearchSettings.check({"folds": most_folds}))
    baseline_predictions = data.predictions_table(validation_predictions_of(baseline))

    all_trials = {}
    for model in HYPERPARAMETERS:
        for seed in range(max(budget.trials_per_model for budget in BUDGETS)):
            all_trials[model, seed] = fit(data, model, seed, fold=0)

    verdicts = []
    for budget in BUDGETS:
        trials = {
            (model, seed): learner
            for (model, seed), learner in all_trials.items()
            if seed < budget.trials_per_model
        }
        winner_predictions = cross_validate_winner(data, trials, budget.folds)
        last_aucs = np.array([learner.curve[-1].valid_auc for learner in trials.values()])
        verdict = Recommended(
            with_allowance=beats_baseline(winner_predictions, baseline_predictions, last_aucs),
            without_allowance=beats_baseline(
                winner_predictions, baseline_predictions, NO_ALLOWANCE
            ),
        )
        verdicts.append(verdict)
    return verdicts


def cross_validate_winner(
    data: EncodedDataset, trials: dict[tuple[str, int], Learner], folds: int
) -> pd.DataFrame:
    """Train the best (model, seed) on the further folds, and return its validation predictions."""
    model, seed = max(trials, key=lambda trial: AUC.best(trials[trial].curve))
    predictions = {}
    for fold in range(folds):
        learner = trials[model, seed] if fold == 0 else fit(data, model, seed, fold)
        predictions[fold, seed] = learner.fitted().predictions
    return data.predictions_table(predictions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=300, help="how many logs to simulate")
    options = parser.parse_args()

    verdicts = [
        recommendations(coin_flip_log(np.random.default_rng(seed))) for seed in range(options.logs)
    ]
    rates_by_budget = np.mean(verdicts, axis=0)
    print_header(
        "The share of the logs on which a model is recommended.",
        ["trials", "folds", "recommended", "without the allowance for luck"],
    )
    for budget, (with_allowance, without_allowance) in zip(BUDGETS, rates_by_budget, strict=True):
        trials = budget.trials_per_model * len(HYPERPARAMETERS)
        print_row(trials, budget.folds, f"{with_allowance:.1%}", f"{without_allowance:.1%}")


if __name__ == "__main__":
    main()
