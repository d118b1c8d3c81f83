"""First attempts: the responses whose item the student had not answered before."""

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
    """Compute the AUC without the `retries`. It is NaN if there are none to leave out."""
    if not retries.any():
        return math.nan
    return auc(correct[~retries], probability[~retries])


def stored_first_attempt_auc(responses: pd.DataFrame, probability: np.ndarray) -> float:
    """Compute it from the test rows of predictions/MODEL.parquet, without the log.

    It is NaN if the rows lack part of a history, where an earlier attempt could lie.
    """
    if not has_whole_histories(responses):
        return math.nan
    return first_attempt_auc(responses["correct"].to_numpy(), probability, is_retry(responses))


def has_whole_histories(responses: pd.DataFrame) -> bool:
    earlier_rows = responses.groupby("student", observed=True).cumcount()
    return bool((earlier_rows == responses["position"]).all())
