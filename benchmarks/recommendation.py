"""How often a model is recommended on coin flips: `python -m benchmarks.recommendation`."""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ktray.data.dataset import load_dataset
from ktray.results.ensemble import validation_of
from ktray.results.publish import fit_baseline
from ktray.results.recommendation import beats_baseline
from ktray.runs.settings import SearchSettings
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import train
from ktray.training.learner import FitPlan, Learner
from ktray.training.metrics import AUC
from ktray.training.settings import ModelConfig

STUDENTS = 200
LENGTH = 16
ITEMS = 40
MAX_EPOCHS = 30
MODELS = {
    "trees": {"learning_rate": 0.1, "leaves": 8, "leaf_responses": 30},
    "dkvmn": {"learning_rate": 0.02, "memory_slots": 8, "key_dim": 16, "value_dim": 16},
}


@dataclass(frozen=True)
class Budget:
    trials: int  # of each model
    folds: int


BUDGETS = (Budget(trials=1, folds=1), Budget(trials=1, folds=5), Budget(trials=5, folds=1))


def coin_flips(rng: np.random.Generator) -> EncodedDataset:
    items = rng.integers(ITEMS, size=STUDENTS * LENGTH)
    log = {
        "student": np.arange(len(items)) // LENGTH,
        "skill": items % 10,
        "item": items,
        "correct": rng.integers(2, size=len(items)),
    }
    return EncodedDataset.of(load_dataset(pd.DataFrame(log)))


def fit(data: EncodedDataset, model: str, seed: int, fold: int = 0) -> Learner:
    config = ModelConfig.of(model, MODELS[model])
    return train(FitPlan(config=config, fold=fold, seed=seed, max_epochs=MAX_EPOCHS), data.training)


def false_recommendations(data: EncodedDataset) -> list[tuple[bool, bool]]:
    """For each budget, judge the winner without and with the allowance for choosing it.

    The trials of a model differ in their seed alone.
    """
    baseline = data.table(validation_of(fit_baseline(data, SearchSettings.check({"folds": 5}))))
    seeds = range(max(budget.trials for budget in BUDGETS))
    all_trials = {(model, seed): fit(data, model, seed) for model in MODELS for seed in seeds}
    verdicts = []
    for budget in BUDGETS:
        trials = {key: trial for key, trial in all_trials.items() if key[1] < budget.trials}
        model, seed = max(trials, key=lambda key: AUC.best(trials[key].curve))
        fits = [trials[model, seed]]
        fits += [fit(data, model, seed, fold) for fold in range(1, budget.folds)]
        winner = data.table({(fold, seed): f.fitted().predictions for fold, f in enumerate(fits)})
        last_aucs = np.array([trial.curve[-1].valid_auc for trial in trials.values()])
        no_luck = np.ones(1)  # No AUC is higher, so nothing is taken off the lead.
        verdicts.append(
            (beats_baseline(winner, baseline, no_luck), beats_baseline(winner, baseline, last_aucs))
        )
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=300, help="logs of coin flips")
    logs = (coin_flips(np.random.default_rng(seed)) for seed in range(parser.parse_args().logs))
    rates = np.mean([false_recommendations(data) for data in logs], axis=0)
    print("trials  folds  without the allowance  with it")
    for budget, (plain, allowed) in zip(BUDGETS, rates, strict=True):
        print(f"{budget.trials * len(MODELS):6}  {budget.folds:5}  {plain:21.1%}  {allowed:7.1%}")


if __name__ == "__main__":
    main()
