"""The search against random search, for equal training time: `python -m benchmarks.sampler`.

Both run real fits, one at a time and without Ray. Only validation is scored.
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

from ktray.data.dataset import load_dataset
from ktray.results.predictions import Prepared
from ktray.runs.settings import SearchSettings
from ktray.storage import Location
from ktray.training.curves import best_auc
from ktray.training.fit import Fit, FitPlan, TrainingData
from ktray.tuning.contest import Contest
from ktray.tuning.jobs import Report
from ktray.tuning.journal import Journal
from ktray.tuning.pruning import Runner, is_hopeless
from ktray.tuning.spaces import Range, Space, standard_space
from ktray.tuning.study import Study


@dataclass(frozen=True)
class Played(Runner):
    seconds: float  # of CPU time


@dataclass(frozen=True)
class Task:
    space: Space
    data: TrainingData
    seconds: float
    seed: int

    def fit(self, config: Mapping[str, Any]) -> Fit:
        return Fit(FitPlan(recipe=self.space.recipe(config), seed=self.seed), self.data)


def ktray_search(task: Task) -> Iterator[Played]:
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(Journal(Location.parse(Path(scratch, "study"))), task.space, task.seed)
        contest = Contest(study, SearchSettings.check({"trials": 1000, "seed": task.seed}), set())
        while True:
            job, started = contest.next_job(), time.process_time()
            fit, ended = task.fit(job.config), None
            while not ended:
                fit.run_epoch()
                report = Report(state="complete" if fit.finished else "running", curve=fit.curve)
                ended = contest.hear(job, report)
            yield Played(fit.plan.recipe.config, fit.curve, time.process_time() - started)


def random_search(task: Task) -> Iterator[Played]:
    rng = np.random.default_rng(task.seed)
    while True:
        started = time.process_time()
        fit = task.fit({name: _draw(r, rng) for name, r in task.space.ranges.items()})
        fit.run()
        yield Played(fit.plan.recipe.config, fit.curve, time.process_time() - started)


def _draw(searched: Range, rng: np.random.Generator) -> Any:
    if searched.choices:
        return searched.choices[rng.integers(len(searched.choices))]
    low, high = searched.low, searched.high
    return (
        stats.loguniform.rvs(low, high, random_state=rng)
        if searched.log
        else rng.uniform(low, high)
    )


def within(trials: Iterator[Played], seconds: float) -> list[Played]:
    """The trials that fit in the time. The last keeps the share of its epochs that does."""
    kept = []
    while seconds > 0:
        trial = next(trials)
        epochs = int(len(trial.curve) * min(seconds / trial.seconds, 1))
        kept.append(Played(trial.config, trial.curve[:epochs], trial.seconds))
        seconds -= trial.seconds
    return kept


def best(trials: Sequence[Played]) -> float:
    return max(best_auc(trial.curve) for trial in trials)


def lost_to_pruning(trials: Sequence[Played]) -> float:
    """Replay whole curves in their order through the pruner. Returns what the best score loses."""
    complete = list[Played]()
    for trial in trials:
        bar = best(complete) if complete else -math.inf
        parts = (Runner(trial.config, trial.curve[:end]) for end in range(1, len(trial.curve)))
        if not any(is_hopeless(part, complete, bar) for part in parts):
            complete.append(trial)
    return best(trials) - best(complete)


def paired(differences: Sequence[float]) -> str:
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    mean = math.fsum(differences) / len(differences)
    return f"{mean:+.4f} (95%: {mean - half:+.4f} to {mean + half:+.4f})"


def play(options: argparse.Namespace, seed: int) -> tuple[float, float, float]:
    """The search's gains over the two random searches, and what pruning would cost the first."""
    torch.set_num_threads(1)
    data = Prepared.of(load_dataset(options.data))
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
    return best(ours) - best(theirs), best(ours) - best(from_defaults), lost_to_pruning(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="statics2011")
    parser.add_argument("--model", default="dkvmn")
    parser.add_argument("--seconds", type=float, default=130, help="of CPU time for each search")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 210))
    options = parser.parse_args()
    games = joblib.Parallel(-1)(joblib.delayed(play)(options, seed) for seed in options.seeds)
    plain, informed, lost = zip(*games, strict=True)
    print(f"Against random search: {paired(plain)}")
    print(f"Against random search that also starts from the defaults: {paired(informed)}")
    print(
        f"Replayed on the random searches, the pruner stops the best trial of "
        f"{np.count_nonzero(lost)} in {len(lost)}, at a cost of up to {max(lost):.4f}."
    )


if __name__ == "__main__":
    main()
