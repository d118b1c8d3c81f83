"""ktray's pruner beside Optuna's, for equal training time: `python -m benchmarks.pruners`.

Random settings are trained to their end once. Each pruner then meets those same curves in many
orders, and gets the time in which no pruning would finish half of them. Only validation is scored.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import joblib
import numpy as np
import optuna
import torch

from benchmarks.sampler import Played, Task, best, random_search, within
from benchmarks.training import heading, row
from ktray.data.dataset import load_dataset
from ktray.sequences.encoded import EncodedDataset
from ktray.tuning.pruning import TrialCurve, is_hopeless
from ktray.tuning.space.spaces import standard_space

Pruner = Callable[[Sequence[Played], int], Iterator[Played]]  # the trials, each as far as it gets


def whole_curves(data: str, model: str, trials: int) -> list[Played]:
    torch.set_num_threads(1)
    encoded = EncodedDataset.of(load_dataset(data))
    space = standard_space(model).for_data(bool(encoded.vocabulary.items))
    task = Task(space, encoded.training, math.inf, seed=300)
    task.fit(space.defaults).run_epoch()  # compiles the kernels
    return list(itertools.islice(random_search(task), trials))


def _up_to(trial: Played, epochs: int) -> Played:
    return Played(trial.pace, trial.curve[:epochs], trial.seconds * epochs / len(trial.curve))


def by_ktray(trials: Sequence[Played], _: int) -> Iterator[Played]:
    complete = list[Played]()
    for trial in trials:
        bar = best(complete) if complete else -math.inf
        for end in range(1, len(trial.curve)):
            if is_hopeless(TrialCurve(trial.pace, trial.curve[:end]), complete, bar):
                yield _up_to(trial, end)
                break
        else:
            complete.append(trial)
            yield trial


def by_optuna(
    pruner: Callable[[], optuna.pruners.BasePruner], trials: Sequence[Played], order: int
) -> Iterator[Played]:
    # Hyperband puts trials into brackets by the study's name.
    study = optuna.create_study(direction="maximize", pruner=pruner(), study_name=str(order))
    for trial in trials:
        asked = study.ask()
        for epoch in trial.curve:
            asked.report(epoch.valid_auc, epoch.epoch)
            if epoch is not trial.curve[-1] and asked.should_prune():
                study.tell(asked, state=optuna.trial.TrialState.PRUNED)
                yield _up_to(trial, epoch.epoch)
                break
        else:
            study.tell(asked, best([trial]))
            yield trial


_MEDIAN, _HYPERBAND = optuna.pruners.MedianPruner, optuna.pruners.HyperbandPruner
PRUNERS: dict[str, Pruner] = {
    "none": lambda trials, _: iter(trials),
    "ktray": by_ktray,
    "median": partial(by_optuna, _MEDIAN),
    "median, from epoch 3": partial(by_optuna, partial(_MEDIAN, 1, n_warmup_steps=3)),
    "Hyperband": partial(by_optuna, partial(_HYPERBAND, min_resource=3)),
}


def replay(trials: Sequence[Played], pruner: Pruner, order: int) -> tuple[float, float]:
    """How far the best score in time is below the best of all, and the share of time saved."""
    shuffled = [trials[at] for at in np.random.default_rng(order).permutation(len(trials))]
    played, whole = list(pruner(shuffled, order)), sum(trial.seconds for trial in trials)
    spent = sum(trial.seconds for trial in played)
    in_time = within(iter(played), whole / 2) if spent > whole / 2 else played
    return best(trials) - best(in_time), 1 - spent / whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    pools = ["demo:sakt", "statics2011:dkvmn"]
    parser.add_argument("--pools", nargs="+", default=pools, metavar="DATA:MODEL")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--orders", type=int, default=100)
    parser.add_argument("--cache", help="a folder that keeps the curves")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    curves = joblib.Memory(options.cache, verbose=0).cache(whole_curves)
    heading(
        "The mean shortfall from the best trial's validation AUC, in 0.0001, and the time saved.",
        "data", "model", *PRUNERS,
    )  # fmt: skip
    for data, model in (pool.split(":") for pool in options.pools):
        trials, cells = curves(data, model, options.trials), []
        for pruner in PRUNERS.values():
            short, saved = np.transpose([replay(trials, pruner, n) for n in range(options.orders)])
            error = short.std() / math.sqrt(len(short))
            cells.append(f"{1e4 * short.mean():.1f} ± {1e4 * error:.1f} ({saved.mean():z.0%})")
        row(f"`{data}`", f"`{model}`", *cells)


if __name__ == "__main__":
    main()
