"""Score first attempts alone: the responses whose item the student had not answered before.

The other responses are retries. They are often easy to predict, which flatters a model's AUC.
"""

import math

import numpy as np
import pandas as pd

from ktray.training.metrics import auc


def is_retry(responses: pd.DataFrame) -> np.ndarray:
    """Mask the responses to an item that the student has answered in an earlier row."""
    if "item" not in responses:
        return np.zeros(len(responses), bool)
    return (responses["item"].notna() & responses.duplicated(["student", "item"])).to_numpy()


def first_attempt_auc(correct: np.ndarray, probability: np.ndarray, retries: np.ndarray) -> float:
    """Compute the AUC without the responses that the mask `retries` marks.

    Return NaN if there are no retries, since the result would only repeat the overall AUC.
    """
    if not retries.any():
        return math.nan
    return auc(correct[~retries], probability[~retries])


def stored_first_attempt_auc(responses: pd.DataFrame, probability: np.ndarray) -> float:
    """Compute the AUC on first attempts from the test rows of predictions/MODEL.parquet.

    Return NaN if the rows lack part of a history, because an earlier attempt could lie there.
    """
    earlier_rows = responses.groupby("student", observed=True).cumcount()
    has_whole_histories = (earlier_rows == responses["position"]).all()
    if not has_whole_histories:
        return math.nan
    return first_attempt_auc(responses["correct"].to_numpy(), probability, is_retry(responses))
