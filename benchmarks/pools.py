"""Fits that are trained to their end once, for benchmarks that replay them many times.

A model has the same candidates on every data set: its defaults, and then random settings.
"""

import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from scipy import stats

from benchmarks.logs import LOGS
from ktray.data.dataset import load_dataset
from ktray.data.options import ReadOptions
from ktray.sequences.encoded import EncodedDataset
from ktray.training.curves import Epoch
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.tuning.space.spaces import Range, Space, standard_space

SETS = ("forget-se", "lkt-cloze", "assist17-first")
CANDIDATES = {
    **dict.fromkeys(("dkvmn", "sakt", "dkvmn-history", "sakt-history", "trees"), 12),
    **dict.fromkeys(("dkt", "dkt-history", "bkt", "logistic"), 12),
    **dict.fromkeys(("akt", "simplekt"), 6),  # Their fits take several times as long.
}
# Further ones, whose options keep their defaults. Without `item_difficulty` these models fail.
WITH_USUAL_OPTIONS = {"dkvmn": 10, "sakt": 6, "dkt": 4, "akt": 3, "simplekt": 3}
_COMPILED: set[str] = set()  # the models whose kernels this process has loaded


@dataclass(frozen=True)
class Recorded:
    sampled: Mapping[str, Any]
    pace: float
    curve: list[Epoch]  # with CPU seconds; those of the first epoch include setting up

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.curve)


@dataclass(frozen=True)
class Pools:
    folder: Path  # keeps the fits, and has the logs that benchmarks/logs.py writes as NAME.csv

    def data(self, name: str) -> EncodedDataset:
        return _load(name, self.folder)

    def space(self, data: str, model: str) -> Space:
        return standard_space(model).for_data(bool(self.data(data).vocabulary.items))

    def fit(self, data: str, model: str, number: int) -> Recorded:
        file = self.folder / "pools" / f"{data}.{model}.{number}"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            space = self.space(data, model)
            sampled = {n: v for n, v in candidate(model, number).items() if n in space.ranges}
            joblib.dump(_record(self.data(data), space, sampled), file)
        return joblib.load(file)

    def fits(self, data: str, model: str, count: int = 0) -> list[Recorded]:
        count = count or CANDIDATES[model] + WITH_USUAL_OPTIONS.get(model, 0)
        return [self.fit(data, model, number) for number in range(count)]


def candidate(model: str, number: int) -> dict[str, Any]:
    space = standard_space(model)
    rng = np.random.default_rng([zlib.crc32(model.encode()), number])
    drawn = {name: draw(searched, rng) for name, searched in space.ranges.items()}
    if number - CANDIDATES[model] in range(WITH_USUAL_OPTIONS.get(model, 0)):
        drawn |= {name: value for name, value in space.defaults.items() if type(value) is bool}
    return drawn if number else space.defaults


def draw(searched: Range, rng: np.random.Generator) -> Any:
    if searched.choices:
        return searched.choices[rng.integers(len(searched.choices))]
    low, high = searched.low, searched.high
    spread = stats.loguniform(low, high) if searched.log else stats.uniform(low, high - low)
    return type(low)(float(f"{spread.rvs(random_state=rng):.2g}"))


@cache
def _load(name: str, folder: Path) -> EncodedDataset:
    reading = ReadOptions(known_after=("duration",) * (name == "lkt-cloze"))
    source = str(folder / f"{name}.csv") if name in LOGS else name
    return EncodedDataset.of(load_dataset(source, reading=reading))


def _record(data: EncodedDataset, space: Space, sampled: Mapping[str, Any]) -> Recorded:
    torch.set_num_threads(1)
    plan, curve = FitPlan(config=space.config(sampled)), []
    if space.name not in _COMPILED:
        start_learner(plan, data.training).run_epoch()
        _COMPILED.add(space.name)
    started, learner = time.process_time(), start_learner(plan, data.training)
    while not learner.finished:
        epoch = learner.run_epoch()
        curve.append(replace(epoch, seconds=time.process_time() - started))
        started = time.process_time()
    return Recorded(sampled, plan.config.training.pace, curve)
