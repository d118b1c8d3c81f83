"""Flip the answer keys of 2% of the items, train irt, and count what irt-items.csv flags.

python -m benchmarks.wrong_keys
python -m benchmarks.wrong_keys --data statics2011-items

Each simulation is cut into two logs of different students on the same items. If the standard errors
are honest, the two logs' estimates differ by 1 standard error of their difference, as a root mean
square, and 90% of them by less than 1.645.
"""

import argparse
from collections.abc import Sequence

import numpy as np
import pandas as pd

from benchmarks.markdown import print_header, print_row
from ktray.data.dataset import load_dataset
from ktray.data.overview import canonical_table
from ktray.data.simulator import simulate
from ktray.explain.parameters.items import item_table
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.tuning.space.spaces import standard_space

FLIPPED_SHARE = 0.02
ENOUGH_RESPONSES = 100
# The students of one log, and the items. In the first two, an item has about 105 responses.
SIMULATIONS = {
    "1,000 items": (1550, 1000),
    "200 items, more repeats": (310, 200),
    "200 items, as demo": (600, 200),
    "1,000 items, 20 responses each": (300, 1000),
}


def flip_keys(log: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Turn the outcomes of some random items round. Return the log, and those items."""
    items = np.sort(log["item"].dropna().unique().astype(str))
    count = round(FLIPPED_SHARE * len(items))
    flipped = np.random.default_rng(seed).choice(items, count, replace=False)
    correct = log["correct"].mask(log["item"].isin(flipped), 1 - log["correct"])
    return log.assign(correct=correct), flipped


def calibrated_items(log: pd.DataFrame, flipped: np.ndarray) -> pd.DataFrame:
    """Train irt with its default hyperparameters, and return its table with a column `flipped`."""
    data = EncodedDataset.of(load_dataset(log))
    space = standard_space("irt")
    fitted = train(FitPlan(config=space.config(space.defaults)), data.training).fitted()
    table = item_table(Member(fitted, data.vocabulary), data)
    return table.assign(flipped=table["item"].isin(flipped)).set_index("item")


def two_simulated_tables(students: int, items: int, seed: int) -> list[pd.DataFrame]:
    """Calibrate the same items twice, on different students and with an irt for each."""
    simulation = simulate(students=2 * students, items=items, seed=seed)
    log, flipped = flip_keys(canonical_table(simulation.interactions), seed)
    half_of_row = pd.factorize(log["student"])[0] % 2
    return [calibrated_items(log[half_of_row == half], flipped) for half in (0, 1)]


def standardised_differences(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Divide the difference between two tables' estimates by its standard error."""
    differences = {}
    for name in ("difficulty", "discrimination"):
        error = np.sqrt(first[f"{name}_se"] ** 2 + second[f"{name}_se"] ** 2)
        differences[name] = (first[name] - second[name]) / error
    return pd.DataFrame(differences).dropna()


def print_flags(tables_by_log: dict[str, list[pd.DataFrame]]) -> None:
    columns = ["log", "flipped, 100+ responses", "flipped, 100 to 120", "all flipped", "the rest"]
    print_header("Items that are flagged as suspect", columns)
    for name, tables in tables_by_log.items():
        table = pd.concat(tables, ignore_index=True)
        flipped = table[table["flipped"]]
        enough = flipped[flipped["responses"] >= ENOUGH_RESPONSES]
        just_enough = enough[enough["responses"] <= 1.2 * ENOUGH_RESPONSES]
        groups = [enough, just_enough, flipped, table[~table["flipped"]]]
        print_row(name, *(_share(group["suspect"]) for group in groups))


def _share(flags: pd.Series) -> str:
    return f"{flags.sum():,} of {len(flags):,} ({flags.mean():.1%})" if len(flags) else "–"


def measure_simulations(seeds: Sequence[int]) -> None:
    tables_by_log: dict[str, list[pd.DataFrame]] = {name: [] for name in SIMULATIONS}
    print_header(
        "Differences between two logs in standard errors: root mean square (share within 1.645)",
        ["log", "difficulty", "discrimination"],
    )
    for name, (students, items) in SIMULATIONS.items():
        differences = []
        for seed in seeds:
            tables = two_simulated_tables(students, items, seed)
            tables_by_log[name] += tables
            differences.append(standardised_differences(*tables))
        cells = [
            f"{np.sqrt((column**2).mean()):.2f} ({(column.abs() < 1.645).mean():.0%})"
            for _, column in pd.concat(differences).items()
        ]
        print_row(name, *cells)
    print_flags(tables_by_log)


def measure_real_log(data: str, seeds: Sequence[int]) -> None:
    log = canonical_table(load_dataset(data).interactions)
    print_flags({data: [calibrated_items(*flip_keys(log, seed)) for seed in seeds]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[4, 5, 6])
    parser.add_argument("--data", help="a real log or a named set, in place of the simulations")
    options = parser.parse_args()
    if options.data:
        measure_real_log(options.data, options.seeds)
    else:
        measure_simulations(options.seeds)


if __name__ == "__main__":
    main()
