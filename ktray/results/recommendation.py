"""Whether a run's default model beats the baseline beyond noise, judged on validation alone."""

import math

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
    """Mark the default row of a leaderboard if its model is worth using, and no other row.

    `folder` has the rows' predictions, and `curves` is the run's curves.csv.
    """
    no_row = pd.Series(False, table.index)
    candidates = table[table["default"] & (table["status"] == "ok") & (table["model"] != BASELINE)]
    if candidates.empty:
        return no_row
    default = candidates.iloc[0]
    if is_too_slow(default, settings):
        return no_row

    sound_curves = curves[curves["model"].isin(table["model"][table["status"] == "ok"])]
    last_aucs = sound_curves.groupby(["model", "trial"])["valid_auc"].last().dropna()
    is_better = beats_baseline(
        folder.read_predictions(default["model"], "valid"),
        folder.read_predictions(BASELINE, "valid"),
        last_aucs.to_numpy(float),
    )
    return table["default"] & is_better


def beats_baseline(model: pd.DataFrame, baseline: pd.DataFrame, last_aucs: np.ndarray) -> bool:
    """Test a model's lead in AUC by a paired bootstrap over the validation students.

    The tables are rows of predictions/MODEL.parquet. `last_aucs` has each trial's validation AUC
    at its last epoch.

    The model is the best of many epochs and trials, chosen on these same students, so part of its
    lead is luck. A trial's last epoch was not chosen for its score. The lead is therefore cut to
    what each trial had at its last epoch, and Simes's test corrects for the number of trials.
    One lucky trial needs a large lead to pass, and trials that agree need no more than one test.

    The test is of AUC under any --metric: a constant beats the baseline's log loss on coin flips.
    """
    if not len(last_aucs):
        # A refit has no trials. The luck of early stopping would add up over its folds and seeds.
        model = model[(model["fold"] == VALID) & (model["seed"] == model["seed"].min())]
    responses = _average_seeds(model)
    baseline = _average_seeds(baseline[baseline["fold"].isin(responses["fold"])])
    correct = responses["correct"].to_numpy()
    predicted = responses["probability"].to_numpy()

    is_searched = responses["fold"].to_numpy() == VALID  # Trials validate on this fold only.
    searched_auc = auc(correct[is_searched], predicted[is_searched])
    luck = np.maximum(searched_auc - last_aucs, 0) if len(last_aucs) else np.zeros(1)

    # A baseline that falls below 0.5 by bad luck is easy to beat, so a coin toss is a rival too.
    rivals = [baseline["probability"].to_numpy(), np.full_like(predicted, 0.5)]
    model_draws, *rivals_draws = bootstrap_scores(AUC, responses, [predicted, *rivals])
    lengths = responses.groupby("student", observed=True).size().to_numpy()
    for rival, rival_draws in zip(rivals, rivals_draws, strict=True):
        leads = auc(correct, predicted) - auc(correct, rival) - luck
        p_value = simes(lead_p_values(leads, model_draws - rival_draws, lengths))
        if math.isnan(p_value) or p_value >= ALPHA:
            return False
    return True


def _average_seeds(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each fold's responses once, with the mean logit of the fold's seeds."""
    folds = []
    for _, fold in predictions.groupby("fold"):
        seeds = [rows for _, rows in fold.groupby("seed")]
        probability = mean_logit([rows["probability"].to_numpy() for rows in seeds])
        folds.append(seeds[0].assign(probability=probability))
    return pd.concat(folds)
