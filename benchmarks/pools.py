"""This module trains the candidates from which benchmarks/starts.py picks starting hyperparameters.

A *candidate* is a numbered set of hyperparameters for a model, the same on every data set. Number 0
is the model's defaults, and the others are drawn at random. Each is trained once on a data set, and
its score and time are kept on disk.
"""

import json
import time
import zlib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats

from benchmarks.logs import KNOWN_AFTER, data_source
from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import start_learner, train
from ktray.training.learner import FitPlan
from ktray.training.metrics import AUC
from ktray.tuning.space.spaces import Range, standard_space


class PoolSize(NamedTuple):
    """How many candidates a model has."""

    unconstrained: int  # counting the defaults
    # Further ones, whose on/off options keep their defaults. Without `item_difficulty`, for
    # instance, some models do badly.
    with_default_options: int = 0

    @property
    def total(self) -> int:
        return self.unconstrained + self.with_default_options


POOL_SIZES = {
    "dkvmn": PoolSize(12, with_default_options=10),
    "sakt": PoolSize(12, with_default_options=6),
    "dkvmn-history": PoolSize(12),
    "sakt-history": PoolSize(12),
    "trees": PoolSize(12),
    "dkt": PoolSize(12, with_default_options=4),
    "dkt-history": PoolSize(12),
    "irt": PoolSize(12),
    "bkt": PoolSize(12),
    "logistic": PoolSize(12),
    # These two take several times as long to train.
    "akt": PoolSize(6, with_default_options=3),
    "simplekt": PoolSize(6, with_default_options=3),
}
DEFAULTS = 0  # the number of the candidate that has the default hyperparameters

_compiled_models: set[str] = set()  # those whose kernels this process has loaded


class CandidateResult(NamedTuple):
    valid_auc: float
    cpu_seconds: float


def candidate_hyperparameters(model: str, number: int) -> dict[str, Any]:
    """Return the hyperparameters of a candidate, which depend only on the model and the number."""
    space = standard_space(model)
    if number == DEFAULTS:
        return space.defaults
    rng = np.random.default_rng([zlib.crc32(model.encode()), number])
    hyperparameters = {
        name: _draw_rounded(searched, rng) for name, searched in space.ranges.items()
    }
    if number >= POOL_SIZES[model].unconstrained:
        for name, default in space.defaults.items():
            if isinstance(default, bool):
                hyperparameters[name] = default
    return hyperparameters


def pool_results(folder: Path, data_name: str, model: str) -> list[CandidateResult]:
    """Return the result of each of a model's candidates, and train those that have none yet.

    `folder` has the logs that benchmarks/logs.py writes, and the results are kept in it.
    """
    results = []
    for number in range(POOL_SIZES[model].total):
        file = folder / "pools" / f"{data_name}.{model}.{number}.json"
        if not file.exists():
            result = _train_candidate(_load_data(data_name, folder), model, number)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(result._asdict()))
        results.append(CandidateResult(**json.loads(file.read_text())))
    return results


def _draw_rounded(searched: Range, rng: np.random.Generator) -> Any:
    """Draw a random value from a hyperparameter's range, rounded to two significant digits."""
    if searched.choices:
        return searched.choices[rng.integers(len(searched.choices))]
    if searched.log:
        distribution = stats.loguniform(searched.low, searched.high)
    else:
        distribution = stats.uniform(loc=searched.low, scale=searched.high - searched.low)
    value = float(f"{distribution.rvs(random_state=rng):.2g}")
    return int(value) if isinstance(searched.low, int) else value


@cache
def _load_data(name: str, folder: Path) -> EncodedDataset:
    reading = ReadOptions(known_after=KNOWN_AFTER.get(name, ()))
    return EncodedDataset.of(load_dataset(data_source(name, folder), reading=reading))


def _train_candidate(data: EncodedDataset, model: str, number: int) -> CandidateResult:
    """Train a candidate on one core until it stops early. The time includes setting it up."""
    torch.set_num_threads(1)
    has_items = bool(data.vocabulary.items)
    space = standard_space(model).for_data(has_items)
    hyperparameters = {
        name: value
        for name, value in candidate_hyperparameters(model, number).items()
        if name in space.ranges
    }
    plan = FitPlan(config=space.config(hyperparameters))
    if model not in _compiled_models:  # An extra epoch keeps the compiling out of the time.
        start_learner(plan, data.training).run_epoch()
        _compiled_models.add(model)

    started = time.process_time()
    learner = train(plan, data.training)
    return CandidateResult(AUC.best(learner.curve), time.process_time() - started)
