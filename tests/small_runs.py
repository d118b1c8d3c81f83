"""Whole run folders from a few short fits, made by `ktray.run_search` with the local launcher."""

import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import ktray
from ktray.data.dataset import Dataset
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.simulator import simulate
from ktray.data.split import split_students
from ktray.models.registry import BASELINE, MODELS, NAMED_SPACES
from ktray.runs.folder import RunFolder
from ktray.training.settings import ModelConfig

SEARCHED = tuple(model for model in MODELS if model != BASELINE)
WINDOW = 24  # The simulated histories are both shorter and longer.

_NEURAL = {"seq_len": WINDOW, "item_difficulty": True, "learning_rate": 0.02, "batch_size": 32}
SMALL = {
    "dkvmn": _NEURAL | {"memory_slots": 8, "key_dim": 16, "value_dim": 16, "summary_dim": 16},
    "sakt": _NEURAL | {"dim": 16, "heads": 2, "distance_bias": True},
    "dkt": _NEURAL | {"dim": 16},
    "akt": _NEURAL | {"dim": 16, "heads": 2},
    "trees": {"learning_rate": 0.1, "leaves": 8, "leaf_responses": 30},
    "simplekt": _NEURAL | {"dim": 16, "heads": 2, "distance_bias": True},
    "irt": {"abilities": 3, "learning_rate": 0.08, "batch_size": 16, "weight_decay": 0.0},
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


def simulated_log(**changes):
    """Return the responses of `small_simulation` as the table that a user would have."""
    return canonical_table(small_simulation(**changes).interactions)


def skip_report(monkeypatch):
    """Make searches leave out their pictures and their page, which would take most of the time."""
    monkeypatch.setattr("ktray.tuning.driver.finish_run", lambda *_: [])


def make_run(place, log=None, models=SEARCHED, configs=SMALL, reading=None, **flags) -> RunFolder:
    """Search `models` on `log`, a DataFrame or a file, and return the run folder `place`.

    `configs` has each model's hyperparameters. Trials after the first vary the learning rate.
    `reading` and `flags` are passed on to `run_search`. No report is written.
    """
    pytest.importorskip("optuna")
    place = Path(place)
    defaults = {"trials": 3, "max_epochs": 3, **vars(reading or ReadOptions())}
    if log is None:
        log = simulated_log()
        defaults["data_name"] = "simulated"
    with (
        tempfile.TemporaryDirectory() as space_folder,
        pytest.MonkeyPatch.context() as monkeypatch,
        redirect_stdout(None),
    ):
        skip_report(monkeypatch)
        result = ktray.run_search(
            log,
            model=models,
            space=_write_spaces(Path(space_folder), models, configs),
            results=place.parent,
            name=place.name,
            launcher="local",
            **(defaults | flags),
        )
    return RunFolder.open(result.path)


def _write_spaces(folder, models, configs):
    """Write a --space file for each model, which fixes all but the learning rate."""
    paths = []
    for number, model in enumerate(models):
        config = ModelConfig.of(NAMED_SPACES.get(model, model), configs.get(model, {}))
        rate = config.training.learning_rate
        rates = {"low": rate / 2, "high": rate * 2, "log": True, "default": rate}
        space = {"model": model, "settings": config.values | {"learning_rate": rates}}
        path = folder / f"{number}.yaml"
        path.write_text(json.dumps(space))  # JSON is YAML too.
        paths.append(path)
    return paths
