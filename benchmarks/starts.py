"""Choose the hyperparameters that each model's search tries just after its defaults.

    python -m benchmarks.starts --logs FOLDER

FOLDER holds the two logs that benchmarks/logs.py writes. To check the method, each data set is left
out in turn: the choice is made on the others, and scored on that one. Only validation scores are
used. With --write, the choice on all the data sets replaces ktray/tuning/space/portfolio.yaml.
"""

import argparse
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks.markdown import print_header, print_row
from benchmarks.pools import DEFAULTS, POOL_SIZES, candidate_hyperparameters, pool_results
from ktray.tuning.space import portfolio

DATA_SETS = ("forget-se", "lkt-cloze", "assist17-first")
_STARTS_PER_MODEL = 2
_AUC_PER_DOUBLED_TIME = 0.0005  # what the starts must gain to be worth twice the training time
_MEAN_AUC_WEIGHT = 0.1  # A start that does not win can still help the ensemble.
_PORTFOLIO_HEADER = (
    "# Written by `python -m benchmarks.starts --write`. Each model's cheaper start is first.\n"
)


class Outcome(NamedTuple):
    """What trying some candidates after the defaults achieved."""

    auc_gain: float  # of the best trial over the defaults
    relative_time: float  # of one candidate on average, as a multiple of the defaults'

    def __str__(self) -> str:
        return f"{self.auc_gain:+.4f} ({self.relative_time:.2f}×)"


def mean_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(*np.mean(outcomes, axis=0))


def aucs_and_times(
    folder: Path, model: str, data_sets: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return AUCs, and times as multiples of the defaults', each as [data sets, candidates]."""
    aucs = []
    relative_times = []
    for data_name in data_sets:
        results = pool_results(folder, data_name, model)
        default_seconds = results[DEFAULTS].cpu_seconds
        aucs.append([result.valid_auc for result in results])
        relative_times.append([result.cpu_seconds / default_seconds for result in results])
    return np.array(aucs), np.array(relative_times)


def choose_starts(folder: Path, model: str, data_sets: Sequence[str]) -> list[int]:
    """Return the candidates that add most to the defaults for their time, the cheapest first."""
    aucs, times = aucs_and_times(folder, model, data_sets)

    def merit(candidates: tuple[int, ...]) -> float:
        best_auc = aucs[:, [DEFAULTS, *candidates]].max(axis=1)
        mean_auc = aucs[:, candidates].mean(axis=1)
        time_penalty = _AUC_PER_DOUBLED_TIME * np.log2(times[:, candidates].sum(axis=1))
        return (best_auc + _MEAN_AUC_WEIGHT * mean_auc - time_penalty).mean()

    random_candidates = range(DEFAULTS + 1, POOL_SIZES[model].total)
    starts = max(combinations(random_candidates, _STARTS_PER_MODEL), key=merit)
    return sorted(starts, key=lambda candidate: times[:, candidate].mean())


def cross_validate(
    folder: Path, model: str, left_out: str, data_sets: Sequence[str]
) -> tuple[Outcome, Outcome]:
    """Score on `left_out` the starts chosen on the other data sets, and as many random ones."""
    [aucs], [times] = aucs_and_times(folder, model, [left_out])

    def outcome_of(candidates: Sequence[int]) -> Outcome:
        best_auc = aucs[[DEFAULTS, *candidates]].max()
        return Outcome(best_auc - aucs[DEFAULTS], times[list(candidates)].mean())

    other_data_sets = [name for name in data_sets if name != left_out]
    starts = choose_starts(folder, model, other_data_sets)
    unconstrained_candidates = range(DEFAULTS + 1, POOL_SIZES[model].unconstrained)
    random_choices = combinations(unconstrained_candidates, _STARTS_PER_MODEL)
    return outcome_of(starts), mean_outcome([outcome_of(choice) for choice in random_choices])


def write_portfolio(folder: Path, data_sets: Sequence[str]) -> None:
    """Replace ktray's portfolio.yaml with every model's starts, chosen on all the data sets."""
    starts_by_model = {}
    for model in POOL_SIZES:
        starts = choose_starts(folder, model, data_sets)
        starts_by_model[model] = [candidate_hyperparameters(model, number) for number in starts]
    text = yaml.safe_dump(starts_by_model, default_flow_style=None, sort_keys=False, width=100)
    Path(portfolio.__file__).with_suffix(".yaml").write_text(_PORTFOLIO_HEADER + text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the two logs")
    parser.add_argument("--data", nargs="+", default=DATA_SETS)
    parser.add_argument(
        "--models", nargs="+", choices=POOL_SIZES, default=POOL_SIZES, help="for the check"
    )
    parser.add_argument("--write", action="store_true", help="replace portfolio.yaml")
    options = parser.parse_args()

    print_header(
        "Gain over the defaults in validation AUC (and relative time), averaged over the models.",
        ["log left out", "two starting sets", "two random sets"],
    )
    for left_out in options.data:
        chosen_outcomes = []
        random_outcomes = []
        for model in options.models:
            chosen, random = cross_validate(options.logs, model, left_out, options.data)
            chosen_outcomes.append(chosen)
            random_outcomes.append(random)
        print_row(f"`{left_out}`", mean_outcome(chosen_outcomes), mean_outcome(random_outcomes))
    if options.write:
        write_portfolio(options.logs, options.data)


if __name__ == "__main__":
    main()
