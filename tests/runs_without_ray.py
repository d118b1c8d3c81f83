"""A complete run folder from a few short fits, made by the `local` launcher."""

import os
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pytest

from ktray.data.dataset import Dataset
from ktray.data.options import ReadOptions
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
    reading: ReadOptions | None = None,
    **search: Any,
) -> RunFolder:
    """Search `models` and publish them, with the baseline, in the folder `place`.

    `configs` has each model's settings; trials after the first vary the learning rate. `search`
    holds flags, such as `trials`, `max_epochs`, `folds` and `seeds`. Nothing is drawn, nothing
    is said of so small a budget, and the folder around the run is left alone.
    """
    pytest.importorskip("optuna")
    from ktray.tuning import driver, preparation, winners
    from ktray.tuning.space import selection
    from ktray.tuning.space.spaces import parse_space

    def space_of(model):
        reference, values = NAMED_SPACES.get(model, model), configs.get(model, {})
        rate = ModelConfig.of(reference, values).training.learning_rate
        rates = {"low": rate / 2, "high": rate * 2, "log": True, "default": rate}
        return parse_space(reference, {**values, "learning_rate": rates}, "a test")

    dataset, place = dataset or dataset_of(small_simulation().interactions), Path(place)
    flags = {"model": models, "trials": 3, "max_epochs": 3} | vars(reading or ReadOptions())
    flags |= {"results": place.parent, "name": place.name, "launcher": "local"} | search
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(None):
        patch.setattr(preparation, "load_dataset", lambda *_, **__: dataset)
        patch.setattr(selection, "standard_space", space_of)
        patch.setattr(winners, "_warnings", lambda *_: [])
        patch.setattr(driver, "finish_run", lambda *_: [])
        patch.setattr(driver, "refresh_overview", lambda _: [])
        return RunFolder.open(driver.run_search(dataset.interactions.table, **flags).path)
