"""Choosing an ensemble's members from validation predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from ktray.training.metrics import auc

_ROUNDS = 10


def mean_logit(
    predictions: Sequence[np.ndarray], shares: Sequence[float] | None = None
) -> np.ndarray:
    """Probabilities averaged as an export averages them."""
    logits = [logit(np.clip(p, 1e-7, 1 - 1e-7)) for p in predictions]
    return expit(np.average(logits, axis=0, weights=shares)).astype(np.float32)


def choose_members(correct: np.ndarray, predictions: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each member's share, by greedy selection with replacement (Caruana et al., 2004).

    A few coarse shares overfit the validation students less than free weights would.
    """
    logits = {model: logit(np.clip(p, 1e-7, 1 - 1e-7)) for model, p in predictions.items()}
    total = np.zeros(len(correct), np.float32)
    picks, scores = [], []
    for _ in range(_ROUNDS):
        tried = {model: auc(correct, total + own) for model, own in logits.items()}
        picks.append(max(tried, key=tried.__getitem__))
        scores.append(tried[picks[-1]])
        total += logits[picks[-1]]
    kept = picks[: int(np.argmax(scores)) + 1]
    return {model: count / len(kept) for model, count in Counter(kept).most_common()}
