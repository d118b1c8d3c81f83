"""This module lists the models and data sets that the training benchmarks run."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from ktray.data.dataset import load_dataset
from ktray.data.interactions import Interactions
from ktray.data.simulator import simulate
from ktray.data.split import TEST, VALID, split_students
from ktray.errors import InputError
from ktray.sequences.encoded import TrainingData
from ktray.sequences.vocabulary import Vocabulary
from ktray.sequences.windows import training_windows, whole_histories
from ktray.training.settings import ModelConfig

_SETS_WITHOUT_ITEMS = ("assist2009", "assist2015", "statics2011")
PUBLIC_SETS = (*_SETS_WITHOUT_ITEMS, "assist2009-clean")

# The simulator's arguments for each data set. A public set is simulated if it cannot be downloaded.
_SIMULATED_SIZES: dict[str, dict[str, Any]] = {
    "assist2009": {"students": 4150, "skills": 110, "items": 110, "responses": 78},
    "assist2015": {"students": 19_840, "skills": 100, "items": 100, "responses": 34},
    "statics2011": {"students": 333, "skills": 1223, "items": 1223, "responses": 568},
    "assist2009-clean": {"students": 3240, "skills": 124, "items": 17_700, "responses": 86},
    "few-skills": {"students": 8000, "skills": 100, "items": 1000},
    "many-skills": {"students": 20_000, "skills": 15_000, "items": 15_000},
    "many-items": {"students": 30_000, "skills": 100, "items": 210_000},
}
_LARGE_MEMORY = {"memory_slots": 50, "value_dim": 200}
_WITH_ITEMS = {"item_difficulty": True}  # Without it, most models ignore the items.


@dataclass(frozen=True)
class Workload:
    """A model to train on a data set.

    Hyperparameters that are not given keep ktray's defaults: width 64, 32 slots, 4 heads, 1 block.
    """

    model: str
    data: str
    hyperparameters: dict[str, Any] = field(default_factory=dict)

    @property
    def config(self) -> ModelConfig:
        return ModelConfig.of(self.model, self.hyperparameters)

    @property
    def label(self) -> str:
        assignments = [f"{name}={value}" for name, value in self.hyperparameters.items()]
        return " ".join([self.model, *assignments])


ON_PUBLIC_SETS = [
    *(Workload("dkvmn", data) for data in PUBLIC_SETS),
    Workload("dkvmn", "assist2009-clean", _WITH_ITEMS),
    *(Workload("dkvmn", data, _LARGE_MEMORY) for data in _SETS_WITHOUT_ITEMS),
    *(Workload("sakt", data) for data in PUBLIC_SETS),
    Workload("sakt", "assist2009-clean", _WITH_ITEMS),
    Workload("dkt", "assist2009-clean"),
    Workload("akt", "assist2009-clean"),
]


def by_vocabulary_size(model: str) -> list[Workload]:
    """Return a workload with a small vocabulary, one with many skills, and one with many items."""
    return [
        Workload(model, "few-skills"),
        Workload(model, "many-skills"),
        Workload(model, "many-items", _WITH_ITEMS),
    ]


@cache
def load_data(name: str, simulated: bool = False) -> tuple[TrainingData, str]:
    """Return a data set's training data, and a label that says whether it was simulated."""
    if name in PUBLIC_SETS and not simulated:
        try:
            dataset = load_dataset(name)
        except InputError:  # It cannot be downloaded.
            return load_data(name, simulated=True)
        return _encode_without_test(dataset.interactions, dataset.folds), name
    interactions = simulate(**_SIMULATED_SIZES[name]).interactions
    return _encode_without_test(interactions, split_students(interactions)), f"{name} (simulated)"


def _encode_without_test(interactions: Interactions, folds: np.ndarray) -> TrainingData:
    students = np.flatnonzero(folds != TEST)
    histories = Vocabulary.of(interactions, students).encode(interactions)
    return TrainingData(histories.take(students), folds[students])


def flops_per_response(workload: Workload, data: TrainingData) -> float:
    """Estimate the floating-point operations that training on one response needs."""
    # A multiply-add is two operations, and the backward pass counts as two forward passes.
    return 2 * 3 * _forward_multiply_adds(workload, data)


def _forward_multiply_adds(workload: Workload, data: TrainingData) -> float:
    """Count a response's multiply-adds in the forward pass.

    Whatever depends only on the skill and the answer could be looked up, so it is not counted.
    """
    sizes = workload.config.settings
    if workload.model == "dkvmn":  # The memory is read, erased and added to.
        return (3 * sizes.memory_slots + sizes.summary_dim) * sizes.value_dim
    dense_layer = sizes.dim**2
    if workload.model == "dkt":  # An LSTM has four gates.
        return 4 * dense_layer

    attention = 2 * sizes.dim * _mean_responses_attended(data, sizes.seq_len)  # keys and values
    if workload.model == "sakt":
        return sizes.blocks * (3 * dense_layer + attention)
    # AKT has three stacks of blocks, and then its output layers.
    return 3 * sizes.blocks * (5 * dense_layer + attention) + 2 * dense_layer


def _mean_responses_attended(data: TrainingData, window: int) -> float:
    """Return how many responses a response attends to on average, within its training window."""
    histories = whole_histories(data.histories.offsets, np.flatnonzero(data.folds != VALID))
    lengths = training_windows(histories, window, np.random.default_rng(0)).lengths
    return float(np.average((lengths + 1) / 2, weights=lengths))
