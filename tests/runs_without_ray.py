"""A complete run folder from a few short fits, made without Ray or Optuna."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ktray.data.dataset import Dataset
from ktray.data.simulator import simulate
from ktray.data.split import split_students
from ktray.models.registry import BASELINE, MODELS, find_model
from ktray.results.entries import baseline_entry, entry_of
from ktray.results.predictions import Prepared
from ktray.results.publish import publish
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import Trial, curves_table, trials_table
from ktray.runs.weights import ValidatedFit
from ktray.storage import Location
from ktray.training.fit import Fit, FitPlan
from ktray.training.settings import Recipe

SEARCHED = tuple(model for model in MODELS if model != BASELINE)
WINDOW = 24  # The simulated histories are both shorter and longer.

_NEURAL = {"seq_len": WINDOW, "item_difficulty": True, "learning_rate": 0.02, "batch_size": 32}
SMALL = {
    "dkvmn": _NEURAL | {"memory_slots": 8, "key_dim": 16, "value_dim": 16, "summary_dim": 16},
    "sakt": _NEURAL | {"dim": 16, "heads": 2, "distance_bias": True},
    "dkt": _NEURAL | {"dim": 16},
    "akt": _NEURAL | {"dim": 16, "heads": 2},
    "bkt": {"learning_rate": 0.1, "batch_size": 16},
    "logistic": {"learning_rate": 0.05, "batch_size": 16},
    BASELINE: {},
}


def dataset_of(interactions, name="simulated", split_seed=0) -> Dataset:
    return Dataset(name, interactions, split_students(interactions, split_seed))


def small_simulation(**changes):
    """About 10,000 responses with items and times, some of them with two skills."""
    return simulate(
        **{"students": 250, "skills": 12, "concepts": 3, "items": 48, "responses": 40} | changes
    )


def make_run(
    place: str | os.PathLike[str],
    dataset: Dataset | None = None,
    models: Sequence[str] = SEARCHED,
    configs: Mapping[str, Mapping[str, Any]] = SMALL,
    **search: Any,
) -> RunFolder:
    """Search `models` and publish them, with the baseline, in the folder `place`.

    `configs` has each model's settings; trials after the first vary the learning rate. `search`
    holds fields of `SearchSettings`, such as `trials`, `max_epochs`, `folds` and `seeds`.
    """
    dataset = dataset or dataset_of(small_simulation().interactions)
    settings = SearchSettings.check({"model": models, "trials": 3, "max_epochs": 3} | search)
    folder, data = RunFolder(Location.parse(place)), Prepared.of(dataset)
    record = RunRecord.of(settings, dataset)
    entries = [_search(model, configs.get(model, {}), settings, data) for model in models]
    trials = [trial for entry in entries for trial in entry.trials]
    folder.write_table("trials", trials_table(trials))
    folder.write_table("curves", curves_table(trials))
    publish(folder, record, data, [*entries, baseline_entry(data, settings.folds, settings.seed)])
    folder.write_record(record.changed(state="complete"))
    return folder


def _search(model, config, settings, data):
    def run(recipe, fold=0, seed=settings.seed):
        plan = FitPlan(recipe=recipe, fold=fold, seed=seed, max_epochs=settings.max_epochs)
        fit = Fit(plan, data.training)
        return ValidatedFit(fit.run(), fit.best_predictions), fit.curve

    name, rate = find_model(model).name, Recipe.of(model, config).training.learning_rate
    trials, fits = [], []
    for number in range(settings.trials):
        recipe = Recipe.of(model, {**config, "learning_rate": rate * 0.6**number})
        fit, curve = run(recipe)
        fits.append(fit)
        trials.append(
            Trial(
                model=name,
                number=number,
                state="complete",
                config=recipe.config,
                curve=curve,
                seconds=sum(epoch.seconds for epoch in curve),
                finished_at=time.time(),
            )
        )
    best = fits[max(trials, key=lambda trial: trial.valid_auc).number]
    repeats = [(f, settings.seed + s) for f in range(settings.folds) for s in range(settings.seeds)]
    again = [run(best.fitted.recipe, fold, seed)[0] for fold, seed in repeats[1:]]
    return entry_of(name, [best, *again], trials)
