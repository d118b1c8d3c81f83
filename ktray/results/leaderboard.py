"""One run's leaderboard: its columns, its order, and how to read it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE

COLUMNS = (
    "rank", "model", "valid_auc", "test_auc", "test_auc_low", "test_auc_high", "verdict",
    "test_accuracy", "test_log_loss", "test_rmse", "test_calibration_error",
    "test_auc_after_first", "test_responses", "default_valid_auc", "cv_auc_mean", "cv_auc_sd",
    "fits", "trials", "search_seconds", "parameters", "predict_microseconds",
    "options", "config", "export", "scored", "warnings",
)  # fmt: skip
LEAK = "Its predictions change with the answer being predicted, so its scores are void."


def ranked(rows: pd.DataFrame) -> pd.DataFrame:
    """Best on validation first, and void scores last. In a tie an ensemble comes second."""
    order = np.lexsort([rows["model"] == ENSEMBLE, -rows["valid_auc"].round(7), is_void(rows)])
    table = rows.iloc[order].reset_index(drop=True)
    return table.assign(rank=table.index + 1)


def is_void(rows: pd.DataFrame) -> np.ndarray:
    return np.array([LEAK in split_warnings(cell) for cell in rows["warnings"]], dtype=bool)


def best_single(table: pd.DataFrame) -> pd.Series:
    """The row of a ranked table that verdicts refer to.

    An ensemble with only the baseline beside it, as in a refit, stands in for a single model.
    """
    ensembles = table["model"] == ENSEMBLE
    stands_in = ensembles.any() and (table["model"][~ensembles] == BASELINE).all()
    return table[ensembles if stands_in else ~ensembles].iloc[0]


def join_warnings(warnings: Iterable[str]) -> str:
    return " | ".join(warning.replace(" | ", "|") for warning in warnings)


def split_warnings(cell: object) -> list[str]:
    return cell.split(" | ") if isinstance(cell, str) and cell else []


def how_to_read(folds: int, seeds: int) -> str:
    """What was exported and scored, and how far a verdict reaches."""
    exported = (
        "Each export is the best trial's own fit."
        if folds * seeds == 1
        else f"Each export averages the logits of {folds * seeds} fits ({folds} folds × {seeds} "
        "seeds) of the setting with the best mean validation AUC."
    )
    reach = (
        " With one seed they concern these fits, not the architectures (see --seeds)."
        if seeds == 1
        else ""
    )
    basis = "validation" if folds == 1 else "validation on the first fold alone"
    return (
        f"{exported} Ranks come from {basis}; test AUC is the export's, with a 95% interval "
        f"over students. Verdicts are against the best single model on validation.{reach}"
    )
