"""Decide whether to recommend a run's default model: it must beat the baseline beyond noise.

The default model is the one that `Predictor` loads. The decision uses the validation students
alone. Trials are validated on the fold `VALID`, and only the best are trained on other folds too.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from ktray.data.split import VALID
from ktray.models.registry import BASELINE
from ktray.results.scores import bootstrap_scores, mean_logit
from ktray.results.statistics import ALPHA, lead_p_values, simes
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import is_too_slow
from ktray.runs.settings import SearchSettings
from ktray.training.metrics import AUC, auc


def recommended_rows(
    table: pd.DataFrame, folder: RunFolder, curves: pd.DataFrame, settings: SearchSettings
) -> pd.Series:
    """Compute the leaderboard's column `recommended` from the predictions stored in a run.

    It is True in the default model's row if that is worth shipping, and False in all others.
    """

    def validation_rows(model: str) -> pd.DataFrame:
        return folder.read_predictions(model, "valid")

    return table["default"] & is_default_recommended(table, validation_rows, curves, settings)


def is_default_recommended(
    table: pd.DataFrame,
    validation_rows: Callable[[str], pd.DataFrame],
    curves: pd.DataFrame,
    settings: SearchSettings,
) -> bool:
    """Tell whether the leaderboard's default model is quick enough and beats the baseline.

    `validation_rows` takes a model's name and returns the validation rows of its
    predictions/MODEL.parquet. `curves` is the run's curves.csv.
    """
    sound = table[table["status"] == "ok"]  # exported and tested without a fault
    defaults = sound[sound["default"]]
    if defaults.empty:
        return False
    default = defaults.iloc[0]
    if default["model"] == BASELINE or is_too_slow(default, settings):
        return False

    # The default was picked from the trials of all these models, so the test must allow for all.
    sound_curves = curves[curves["model"].isin(sound["model"])]
    last_aucs = sound_curves.groupby(["model", "trial"])["valid_auc"].last().dropna()
    return beats_baseline(
        validation_rows(default["model"]), validation_rows(BASELINE), last_aucs.to_numpy(float)
    )


def beats_baseline(model: pd.DataFrame, baseline: pd.DataFrame, last_aucs: np.ndarray) -> bool:
    """Test a model's lead in AUC by a paired bootstrap over the validation students.

    The tables are validation rows of predictions/MODEL.parquet. `last_aucs` [trials] has each
    trial's validation AUC at its last epoch.

    The model is the best of many epochs and trials, chosen on these same students, so part of its
    lead is luck. A trial's last epoch was not chosen for its score. So one lead is tested for each
    trial: the model's, minus the amount by which the model beats that trial's last epoch. Simes's
    method combines their p-values. One lucky trial then needs a large lead to pass, while a modest
    lead is enough if many trials share it.

    AUC is tested under any --metric. On answers that are pure noise the baseline overfits, so that
    even a constant prediction would beat its log loss.
    """
    if not len(last_aucs):
        # `ktray refit` has no trials, so no luck can be subtracted. Each of its folds and seeds
        # kept its best epoch, and that luck would add up, so only the first of them is tested.
        model = model[(model["fold"] == VALID) & (model["seed"] == model["seed"].min())]
    responses = _average_seeds(model)
    baseline = _average_seeds(baseline[baseline["fold"].isin(responses["fold"])])
    correct = responses["correct"].to_numpy()
    predicted = responses["probability"].to_numpy()
    luck = _luck_of_selection(responses, last_aucs)

    # A baseline that falls below 0.5 by bad luck is easy to beat, so a coin toss is a rival too.
    rivals = [baseline["probability"].to_numpy(), np.full_like(predicted, 0.5)]
    model_draws, *draws_by_rival = bootstrap_scores(AUC, responses, [predicted, *rivals])
    history_lengths = responses.groupby("student", observed=True).size().to_numpy()
    for rival, rival_draws in zip(rivals, draws_by_rival, strict=True):
        leads = auc(correct, predicted) - auc(correct, rival) - luck  # [trials]
        p_value = simes(lead_p_values(leads, model_draws - rival_draws, history_lengths))
        if math.isnan(p_value) or p_value >= ALPHA:
            return False
    return True


def _luck_of_selection(responses: pd.DataFrame, last_aucs: np.ndarray) -> np.ndarray:
    """Return [trials]: how far the chosen model's AUC lies above each trial's at its last epoch.

    That margin may come only from picking the best epoch and trial, so it is counted as luck.
    `responses` has the chosen model's validation predictions. Without trials, the result is [0].
    """
    if not len(last_aucs):
        return np.zeros(1)
    searched = responses[responses["fold"] == VALID]  # Trials validate on this fold only.
    chosen_auc = auc(searched["correct"].to_numpy(), searched["probability"].to_numpy())
    return np.maximum(chosen_auc - last_aucs, 0)


def _average_seeds(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each fold's responses once, with the mean logit of the fold's seeds."""
    folds = []
    for _, fold in predictions.groupby("fold"):
        seeds = [rows for _, rows in fold.groupby("seed")]
        probability = mean_logit([rows["probability"].to_numpy() for rows in seeds])
        folds.append(seeds[0].assign(probability=probability))
    return pd.concat(folds)
