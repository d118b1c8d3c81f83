"""The data and the models that the training benchmark runs, and their arithmetic."""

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

# What the simulator is asked for. The first four stand in for named sets that cannot be had.
SIMULATED: dict[str, dict[str, Any]] = {
    "assist2009": {"students": 4150, "skills": 110, "items": 110, "responses": 78},
    "assist2015": {"students": 19_840, "skills": 100, "items": 100, "responses": 34},
    "statics2011": {"students": 333, "skills": 1223, "items": 1223, "responses": 568},
    "assist2009-clean": {"students": 3240, "skills": 124, "items": 17_700, "responses": 86},
    "few-skills": {"students": 8000, "skills": 100, "items": 1000},
    "many-skills": {"students": 20_000, "skills": 15_000, "items": 15_000},
    "many-items": {"students": 30_000, "skills": 100, "items": 210_000},
}
NAMED = tuple(SIMULATED)[:4]


@dataclass(frozen=True)
class Workload:
    """Settings that are left out keep ktray's defaults: width 64, 32 slots, 4 heads, 1 block."""

    model: str
    data: str
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def config(self) -> ModelConfig:
        return ModelConfig.of(self.model, self.settings)

    @property
    def label(self) -> str:
        return " ".join([self.model, *(f"{key}={value}" for key, value in self.settings.items())])


AGAINST_PEERS = [
    *(Workload(model, data) for model in ("dkvmn", "sakt") for data in NAMED[:3]),
    *(Workload("dkvmn", data, {"memory_slots": 50, "value_dim": 200}) for data in NAMED[:3]),
    *(
        Workload(model, "assist2009-clean", settings)
        for model in ("dkvmn", "sakt")
        for settings in ({}, {"item_difficulty": True})
    ),
    Workload("dkt", "assist2009-clean"),
    Workload("akt", "assist2009-clean"),
]


def by_vocabulary(model: str) -> list[Workload]:
    """The first is the yardstick. Without `item_difficulty`, most models would ignore items."""
    items = Workload(model, "many-items", {"item_difficulty": True})
    return [Workload(model, "few-skills"), Workload(model, "many-skills"), items]


@cache
def load(name: str, simulated: bool = False) -> tuple[TrainingData, str]:
    """The data, and its name in the report."""
    if name in NAMED and not simulated:
        try:
            dataset = load_dataset(name)
        except InputError:
            return load(name, simulated=True)
        return _encode(dataset.interactions, dataset.folds), name
    interactions = simulate(**SIMULATED[name]).interactions
    return _encode(interactions, split_students(interactions)), f"{name} (simulated)"


def _encode(interactions: Interactions, folds: np.ndarray) -> TrainingData:
    students = np.flatnonzero(folds != TEST)
    histories = Vocabulary.of(interactions, students).encode(interactions)
    return TrainingData(histories.take(students), folds[students])


def flops(workload: Workload, data: TrainingData) -> float:
    """A response's multiplications and additions, counting a backward pass as two forward ones.

    Whatever depends only on the skill and the answer is taken as free.
    """
    s = workload.config.settings
    if workload.model == "dkvmn":
        return 6 * (3 * s.memory_slots + s.summary_dim) * s.value_dim
    if workload.model == "dkt":
        return 6 * 4 * s.dim**2
    whole = whole_histories(data.histories.offsets, np.flatnonzero(data.folds != VALID))
    lengths = training_windows(whole, s.seq_len, np.random.default_rng(0)).lengths
    attention = 2 * s.dim * float(np.average((lengths + 1) / 2, weights=lengths))
    if workload.model == "sakt":
        return 6 * s.blocks * (3 * s.dim**2 + attention)
    return 6 * (3 * s.blocks * (5 * s.dim**2 + attention) + 2 * s.dim**2)
