"""What a few responses with many skills cost the others: `python -m benchmarks.wide_sets`."""

import argparse
import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.training import heading, row
from benchmarks.workloads import load
from ktray.models.registry import BASELINE, MODELS, NAMED_SPACES
from ktray.sequences.encoded import TrainingData
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.tuning.space.spaces import standard_space

_RESPONSES, _WIDE, _SKILLS = 100_000, 20, 100


def with_wide_sets(data: TrainingData) -> TrainingData:
    histories = data.histories
    sets = np.full((len(histories.sets) + 1, _SKILLS), -1)
    sets[:-1, : histories.sets.shape[1]], sets[-1] = histories.sets, np.arange(1, _SKILLS + 1)
    skill_set = histories.skill_set.copy()
    skill_set[np.random.default_rng(0).choice(len(skill_set), _WIDE)] = len(sets) - 1
    return replace(data, histories=replace(histories, sets=sets, skill_set=skill_set))


def seconds(model: str, data: TrainingData, epochs: int) -> float:
    space, started = standard_space(model), time.process_time()
    learner = start_learner(FitPlan(config=space.config(space.defaults)), data)
    for _ in range(epochs):
        learner.run_epoch()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = [model for model in (*MODELS, *NAMED_SPACES) if model != BASELINE]
    parser.add_argument("--models", nargs="+", default=every)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(1)
    whole = load("few-skills")[0]
    students = np.flatnonzero(whole.histories.offsets[1:] <= _RESPONSES)
    plain = TrainingData(whole.histories.take(students), whole.folds[students])
    heading("CPU seconds of a fit.", "model", "plain", f"{_WIDE} wide responses", "ratio")
    for model in options.models:
        seconds(model, plain, 1)  # compiles the kernels
        usual, wide = (seconds(model, d, options.epochs) for d in (plain, with_wide_sets(plain)))
        row(f"`{model}`", f"{usual:.1f}", f"{wide:.1f}", f"{wide / usual:.2f}")


if __name__ == "__main__":
    main()
