"""Put the rows of a leaderboard in order, and explain to the user how to read them.

A *fit* is one training of a model, and a model's *export* is the file that averages its fits. A
*final fit* retrains the best hyperparameters on the training and validation data together.
"""

import numpy as np
import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.settings import SearchSettings
from ktray.training.metrics import AUC, Metric

_DECIMALS_OF_A_TIE = 7  # Scores that agree this far differ only by float32 rounding.


def rank_rows(rows: pd.DataFrame, objective: Metric = AUC) -> pd.DataFrame:
    """Sort the rows, best on validation first, and number them from 1 in the column `rank`.

    Models that look ahead at the answers come last. In a tie, a single model precedes an ensemble.
    """
    # `merit` flips the sign of a loss, so that higher is better, and makes NaN the lowest.
    merit = rows[objective.valid_column].round(_DECIMALS_OF_A_TIE).map(objective.merit)
    is_ensemble = rows["model"] == ENSEMBLE
    order = np.lexsort([is_ensemble, -merit, is_void(rows)])  # The last key counts most.
    table = rows.iloc[order].reset_index(drop=True)
    return table.assign(rank=table.index + 1)


def is_void(rows: pd.DataFrame) -> np.ndarray:
    """Mask the rows whose scores mean nothing, because the model looks ahead at the answers."""
    return (rows["status"] == "leaks").to_numpy(bool)


def best_single(table: pd.DataFrame) -> pd.Series:
    """Return the best row of a ranked table that is not an ensemble, to test the others against.

    If the table has only an ensemble and the baseline, as after `ktray refit` of an ensemble, the
    ensemble's row is returned.
    """
    is_ensemble = table["model"] == ENSEMBLE
    singles = table[~is_ensemble]
    if is_ensemble.any() and (singles["model"] == BASELINE).all():
        return table[is_ensemble].iloc[0]
    return singles.iloc[0]


def how_to_read(settings: SearchSettings, table: pd.DataFrame) -> str:
    """Write the paragraph below a leaderboard: what was exported, ranked and compared."""
    sentences = [
        about_final_fits(settings, table) or _about_validated_fits(settings),
        _about_ranks(settings),
        "Test AUC is that of the exported model, with a 95% interval from resampling students.",
        "A verdict compares a model on the test with the single model that was best on validation.",
    ]
    if settings.seeds == 1:
        sentences.append(
            "With one seed, it is about these trained models, not the architectures (see --seeds)."
        )
    return " ".join(sentences)


def about_final_fits(settings: SearchSettings, table: pd.DataFrame) -> str:
    """Say what the final fits were trained on. Return "" for a run without final fits."""
    models = table[table["model"] != BASELINE]
    if not models["final_fit"].any():
        return ""
    training_data = "the training and validation students together"
    if settings.test_after:
        training_data = f"all responses up to {settings.test_after}"
    if settings.train_share < 1:
        training_data += f" ({100 * settings.train_share:g}% of the students, by --train-share)"
    exports = "Each export"
    without_final_fit = models.loc[~models["final_fit"], "model"]
    if len(without_final_fit):
        exports += f" but that of {', '.join(without_final_fit)}"
    return (
        f"{exports} is a final fit, trained on {training_data} for the number of epochs that "
        "early stopping chose."
    )


def _about_validated_fits(settings: SearchSettings) -> str:
    """Say what the exports hold in a run without final fits."""
    fits = settings.folds * settings.seeds
    if fits == 1:
        return "Each export is the best trial's own fit."
    return (
        f"Each export averages the logits of {fits} fits ({settings.folds} folds × "
        f"{settings.seeds} seeds) of the hyperparameters with the best mean validation "
        f"{settings.objective.name}."
    )


def _about_ranks(settings: SearchSettings) -> str:
    sentence = f"Models are ranked by validation {settings.objective.name}"
    if settings.folds > 1:
        return f"{sentence}, averaged over the cross-validation folds."
    return f"{sentence}."
