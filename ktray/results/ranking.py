"""The order of a leaderboard, and how to read it."""

import numpy as np
import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.settings import SearchSettings
from ktray.training.metrics import AUC, Metric


def ranked(rows: pd.DataFrame, objective: Metric = AUC) -> pd.DataFrame:
    """Best on validation first, and void scores last. In a tie an ensemble comes second."""
    merit = rows[objective.valid_column].round(7).map(objective.merit)
    order = np.lexsort([rows["model"] == ENSEMBLE, -merit, is_void(rows)])
    table = rows.iloc[order].reset_index(drop=True)
    return table.assign(rank=table.index + 1)


def is_void(rows: pd.DataFrame) -> np.ndarray:
    return (rows["status"] == "leaks").to_numpy(bool)


def best_single(table: pd.DataFrame) -> pd.Series:
    """The row of a ranked table that verdicts refer to.

    An ensemble with only the baseline beside it, as in a refit, stands in for a single model.
    """
    ensembles = table["model"] == ENSEMBLE
    stands_in = ensembles.any() and (table["model"][~ensembles] == BASELINE).all()
    return table[ensembles if stands_in else ~ensembles].iloc[0]


def about_final_fits(settings: SearchSettings, table: pd.DataFrame) -> str:
    """Say what the final fits were trained on. It is empty for a run without any."""
    models = table[table["model"] != BASELINE]
    if not models["final_fit"].any():
        return ""
    data = "the training and validation students together"
    if settings.test_after:
        data = f"all responses up to {settings.test_after}"
    without = models.loc[~models["final_fit"], "model"]
    exports = f"Each export but that of {', '.join(without)}" if len(without) else "Each export"
    return f"{exports} is a final fit, trained on {data} for the epochs that validation chose."


def how_to_read(settings: SearchSettings, table: pd.DataFrame) -> str:
    """Say what was exported and scored, and how far a verdict reaches."""
    folds, seeds, objective = settings.folds, settings.seeds, settings.objective
    if final_fits := about_final_fits(settings, table):
        exported = final_fits
    elif folds * seeds == 1:
        exported = "Each export is the best trial's own fit."
    else:
        exported = (
            f"Each export averages the logits of {folds * seeds} fits ({folds} folds × {seeds} "
            f"seeds) of the setting with the best mean validation {objective.name}."
        )
    reach = (
        " With one seed they concern these fits, not the architectures (see --seeds)."
        if seeds == 1
        else ""
    )
    basis = "validation" if folds == 1 else "the mean over the validated folds"
    basis += f", by {objective.name}" * (objective is not AUC)
    return (
        f"{exported} Ranks come from {basis}; test AUC is the export's, with a 95% interval "
        f"over students. Verdicts are against the best single model on validation.{reach}"
    )
