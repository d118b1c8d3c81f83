"""Choosing each model's starting settings, and checking them: `python -m benchmarks.starts`.

Only validation is scored. With --write, the choice replaces ktray/tuning/space/portfolio.yaml.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from benchmarks.pools import CANDIDATES, SETS, Pools, candidate
from benchmarks.training import heading, row
from ktray.training.curves import best_auc
from ktray.tuning.space import portfolio

_STARTS = 2
_DOUBLED_TIME = 0.0005  # of AUC, which a setting must gain to be worth twice the defaults' time
_OWN = 0.1  # the weight of their own scores, which count in an ensemble
_HEADER = (
    "# Written by `python -m benchmarks.starts --write`. Each model's cheaper start is first.\n"
)


def measures(pools: Pools, model: str, sets: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """[sets, candidates]: validation AUC, and time as a multiple of the defaults'."""
    fits = [pools.fits(data, model) for data in sets]
    seconds = np.array([[fit.seconds for fit in own] for own in fits])
    return np.array([[best_auc(f.curve) for f in own] for own in fits]), seconds / seconds[:, :1]


def choose(pools: Pools, model: str, sets: Sequence[str]) -> list[int]:
    """The candidates that together add most to the defaults, for their time."""
    aucs, costs = measures(pools, model, sets)

    def merit(chosen: tuple[int, ...]) -> float:
        price = _DOUBLED_TIME * np.log2(costs[:, chosen].sum(1))
        return (aucs[:, [0, *chosen]].max(1) + _OWN * aucs[:, chosen].mean(1) - price).mean()

    best = max(itertools.combinations(range(1, aucs.shape[1]), _STARTS), key=merit)
    return sorted(best, key=lambda number: costs[:, number].mean())


def check(pools: Pools, model: str, left_out: str, sets: Sequence[str]) -> np.ndarray:
    """The gain over the defaults and the cost, of the chosen and of as many random settings."""
    (aucs,), (costs,) = measures(pools, model, [left_out])
    chosen = choose(pools, model, [data for data in sets if data != left_out])
    random = [*map(list, itertools.combinations(range(1, CANDIDATES[model]), _STARTS))]
    found = [(aucs[[0, *own]].max() - aucs[0], costs[own].mean()) for own in (chosen, *random)]
    return np.concatenate([found[0], np.mean(found[1:], 0)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(), help="of the logs and stored fits")
    parser.add_argument("--data", nargs="+", default=SETS)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    pools, sets = Pools(options.folder), options.data
    heading(
        "The mean over the models: gain over the defaults in AUC (time, as the defaults' is 1).",
        "set left out", "starting settings", "random settings",
    )  # fmt: skip
    for data in sets:
        found = np.mean([check(pools, model, data, sets) for model in CANDIDATES], 0)
        row(f"`{data}`", *(f"{gain:+.4f} ({cost:.2f})" for gain, cost in found.reshape(2, 2)))
    if options.write:
        chosen = {m: [candidate(m, n) for n in choose(pools, m, sets)] for m in CANDIDATES}
        text = yaml.safe_dump(chosen, default_flow_style=None, sort_keys=False, width=100)
        Path(portfolio.__file__).with_suffix(".yaml").write_text(_HEADER + text)


if __name__ == "__main__":
    main()
