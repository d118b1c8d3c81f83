"""The search against random search, for equal training time: `python -m benchmarks.sampler`.

Both run real fits, one at a time and without Ray. Only validation is scored. The starting
settings are left out, so that the sampler and the pruner are what is measured.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from scipy import stats

from benchmarks.pools import draw
from ktray.data.dataset import load_dataset
from ktray.runs.settings import SearchSettings
from ktray.sequences.encoded import EncodedDataset, TrainingData
from ktray.storage import Location
from ktray.training.curves import best_auc
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import Trainer
from ktray.tuning.journal import Journal, quiet_optuna
from ktray.tuning.launch.worker import TrialResult
from ktray.tuning.model_search import ModelSearch, RunningFit
from ktray.tuning.pruning import TrialCurve
from ktray.tuning.space.spaces import Space, standard_space
from ktray.tuning.study import Study


@dataclass(frozen=True)
class Played(TrialCurve):
    seconds: float  # of CPU time


@dataclass(frozen=True)
class Task:
    space: Space
    data: TrainingData
    seconds: float
    seed: int

    def fit(self, config: Mapping[str, Any]) -> Trainer:
        return Trainer(FitPlan(config=self.space.config(config), seed=self.seed), self.data)


def ktray_search(task: Task) -> Iterator[Played]:
    with tempfile.TemporaryDirectory() as scratch, quiet_optuna():
        settings = SearchSettings.check({"trials": 1000, "seed": task.seed})
        study = Study(Journal(Location.parse(Path(scratch, "study"))), task.space, settings)
        study.first = [task.space.defaults]
        search = ModelSearch(study, settings, set())
        while True:
            plan, started = search.new_trial(), time.process_time()
            search.running[plan.key] = RunningFit(plan)
            fit, ended = task.fit(plan.config.values), None
            while not ended:
                fit.run_epoch()
                result = TrialResult(
                    state="complete" if fit.finished else "running", curve=fit.curve
                )
                ended = search.on_result(plan, result, time.time())
            yield Played(fit.plan.config.training.pace, fit.curve, time.process_time() - started)


def random_search(task: Task) -> Iterator[Played]:
    rng = np.random.default_rng(task.seed)
    while True:
        started = time.process_time()
        fit = task.fit({name: draw(r, rng) for name, r in task.space.ranges.items()})
        fit.run()
        yield Played(fit.plan.config.training.pace, fit.curve, time.process_time() - started)


def within(trials: Iterator[Played], seconds: float) -> list[Played]:
    """The trials that fit in the time. The last keeps the share of its epochs that does."""
    kept = []
    while seconds > 0:
        trial = next(trials)
        epochs = int(len(trial.curve) * min(seconds / trial.seconds, 1))
        kept.append(Played(trial.pace, trial.curve[:epochs], trial.seconds))
        seconds -= trial.seconds
    return kept


def best(trials: Sequence[Played]) -> float:
    return max(best_auc(trial.curve) for trial in trials)


def paired(differences: Sequence[float]) -> str:
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    mean = math.fsum(differences) / len(differences)
    return f"{mean:+.4f} (95%: {mean - half:+.4f} to {mean + half:+.4f})"


def play(options: argparse.Namespace, seed: int) -> tuple[float, float]:
    """The search's gains over the two random searches."""
    torch.set_num_threads(1)
    data = EncodedDataset.of(load_dataset(options.data))
    space = standard_space(options.model).for_data(bool(data.vocabulary.items))
    task = Task(space, data.training, options.seconds, seed)
    task.fit(space.defaults).run_epoch()  # compiles the kernels
    ours, theirs = (within(s(task), task.seconds) for s in (ktray_search, random_search))
    from_defaults = within(iter([ours[0], *theirs]), task.seconds)
    print(
        f"Seed {seed}: {best(ours):.4f} in {len(ours)} trials; "
        f"random {best(theirs):.4f} in {len(theirs)}",
        flush=True,
    )
    return best(ours) - best(theirs), best(ours) - best(from_defaults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="statics2011")
    parser.add_argument("--model", default="dkvmn")
    parser.add_argument("--seconds", type=float, default=130, help="of CPU time for each search")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 210))
    options = parser.parse_args()
    games = joblib.Parallel(-1)(joblib.delayed(play)(options, seed) for seed in options.seeds)
    plain, informed = zip(*games, strict=True)
    print(f"Against random search: {paired(plain)}")
    print(f"Against random search that also starts from the defaults: {paired(informed)}")


if __name__ == "__main__":
    main()
