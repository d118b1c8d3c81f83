"""Point out where a comparison of several runs is not like for like."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.labels import row_names
from ktray.results.train_shares import without_share
from ktray.runs.migrate import digest_method
from ktray.runs.record import RunRecord


def notes_on_one_ranking(rows: pd.DataFrame) -> list[str]:
    """Point out unequal budgets and unequal training data among rows that are ranked together.

    `rows` has a row for each model of each run. `fits` counts the trained copies that its export
    averages. A *final fit* has also trained on the validation data, so it has seen more students.
    """
    data_name = rows["data"].iloc[0]
    # Predictions made elsewhere have no run, and the baseline and ensemble no trials of their own.
    searched = rows[rows["run"].notna() & ~rows["model"].isin([BASELINE, ENSEMBLE])]
    notes = []

    budgets = []
    for (trials, epochs, fits), same_budget in searched.groupby(["trials", "max_epochs", "fits"]):
        budgets.append(
            f"{', '.join(row_names(same_budget))} had {_count(trials, 'trial')} of up to "
            f"{_count(epochs, 'epoch')} and {_count(fits, 'fit')} in the export"
        )
    if len(budgets) > 1:
        notes.append(f"Unequal budgets on {data_name}: {'; '.join(budgets)}.")

    has_final_fit = searched["final_fit"].astype(bool)
    if has_final_fit.any() and not has_final_fit.all():
        names = ", ".join(row_names(searched[has_final_fit]))
        notes.append(f"Unequal training data on {data_name}: only {names} had a final fit.")
    return notes


def notes_across_runs(
    rows: pd.DataFrame, records: Mapping[str, RunRecord], outer_folds: Sequence[Sequence[str]]
) -> list[str]:
    """Point out data that was split in several ways, and a user's model whose code has changed.

    `rows` has a row for each model of each run. `scored` is a hash of its held-out responses.
    `outer_folds` lists the hashes of each data set whose folds have test sets of their own.
    """
    notes = []
    for data_name, scored in rows.groupby("data", sort=False)["scored"]:
        hashes = set(scored.map(without_share))
        splits = len(hashes)
        if any(hashes == set(folds) for folds in outer_folds):
            notes.append(
                f"The runs on {data_name} are {splits} folds, each with its own test set. Each "
                "is ranked alone, and a cell of --table is the mean over them."
            )
        elif splits > 1:
            notes.append(
                f"The runs on {data_name} were scored on {splits} different sets of responses, "
                "each of which is ranked alone. To compare runs, give them the same data and "
                "--split-seed."
            )
    for model in _models_with_changed_code(records):
        notes.append(
            f"The code of {model} changed between runs. If it is another model now, rename it."
        )
    return notes


def _models_with_changed_code(records: Mapping[str, RunRecord]) -> list[str]:
    """Name the user's models whose source code has different hashes in different runs."""
    # Versions of ktray hash code by different methods, which give different digests of the same
    # code. So the digests are grouped by (model, method).
    digests = defaultdict(set)
    for record in records.values():
        for model, digest in record.sources.items():
            digests[model, digest_method(digest)].add(digest)
    return sorted({model for (model, _), versions in digests.items() if len(versions) > 1})


def _count(number: float, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:.0f} {noun}s"
