"""The leaderboard rows of several runs in one table, with access to their predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ktray.models.registry import BASELINE
from ktray.results.ranking import is_void
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.training.metrics import AUC, Metric


@dataclass(frozen=True)
class Gathered:
    """The rows of several runs, as `all_runs.gather` returns them.

    The column `scored` is a hash of the responses that a row was scored on, with its --train-share
    if it has one. Only rows with the same value there are ranked or tested together. A row with the
    status "outside" holds predictions made elsewhere, and has no run. A `row` is a tuple from
    `table.itertuples()`.

    A *fit* is one training of a model, on one fold with one seed. A row may average several.
    """

    table: pd.DataFrame
    notes: list[str]  # for the user. Each step that finds something to say appends to it.
    folders: Mapping[str, RunFolder]  # by the run's name
    records: Mapping[str, RunRecord]
    # The test predictions of each fit of the "outside" rows, by (scored, model).
    outside_fits: Mapping[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)
    # For each data set whose folds have test sets of their own: the hashes of those folds.
    outer_folds: Sequence[Sequence[str]] = ()

    def comparable(self) -> pd.DataFrame:
        """Return the rows that can be compared on the test set.

        Untested models and those that look ahead at the answers are left out, and each `scored`
        keeps only its best baseline.
        """
        rows = with_test_scores(self.table)
        # Each run has a baseline, and those of runs with and without item ids differ. The table is
        # in order of rank, so the first is the best.
        is_worse_baseline = (rows["model"] == BASELINE) & rows.duplicated(["scored", "model"])
        return rows[~is_worse_baseline]

    def responses(self, rows: pd.DataFrame, split: str) -> pd.DataFrame:
        """Read the "valid" or "test" responses that the `rows` share, from any one of them."""
        row = rows[rows["run"].notna() & rows["test_auc"].notna()].iloc[0]
        return self.folders[row["run"]].read_predictions(row["model"], split)

    def objective(self, rows: pd.DataFrame) -> Metric:
        """Return the metric that ranks the `rows`: the one that all their runs tuned, else AUC."""
        settings = [self.records[run].settings for run in rows["run"].dropna()]
        is_shared = len({run_settings.metric for run_settings in settings}) == 1
        return settings[0].objective if is_shared else AUC

    def single_fits(self, row: Any) -> list[np.ndarray]:
        """Return a row's test predictions from the fit of each fold and seed."""
        if row.status == "outside":
            return self.outside_fits[row.scored, row.model]
        # The column is filled only if each fit's predictions were stored, beside their average.
        has_single_fits = pd.notna(row.fold_test_auc_mean)
        if not has_single_fits:
            responses = self.folders[row.run].read_predictions(row.model, "test")
            return [responses["probability"].to_numpy()]
        return list(self.folders[row.run].read_single_fits(row.model).to_numpy().T)


def with_test_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that were tested, except those of models that look ahead at the answers."""
    # Predictions made elsewhere have no `test_auc` if they lack the students' first responses.
    is_tested = rows["test_auc"].notna() | (rows["status"] == "outside")
    return rows[is_tested & ~is_void(rows)]


def responses_by_fold(validation_rows: pd.DataFrame, folds: int) -> list[pd.DataFrame]:
    """Split stored validation rows into the first `folds` folds, with each response once."""
    one_seed = validation_rows[validation_rows["seed"] == validation_rows["seed"].min()]
    return [one_seed[one_seed["fold"] == fold] for fold in range(folds)]
