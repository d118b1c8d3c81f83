"""Fit a two-parameter logistic curve to each item's first attempts, for all items at once.

    P(correct) = sigmoid((discrimination · ability − difficulty) / sqrt(1 + π/8 · variance))

The difficulty is the intercept, and not the ability at which the curve crosses ½. That ability runs
off to infinity as the discrimination nears 0, and changes its sign there. The divisor is the one in
`irt`'s own predictions: the less sure an ability is, the less it says about the answer.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ktray.explain.parameters.abilities import FirstAttempts

# The standard deviations of weak normal priors around 0, on the difficulty and the discrimination.
# They keep the estimates finite for an item that everyone gets right, or that has few attempts.
_PRIOR_DEVIATIONS = np.array([3.0, 2.0])
_MAX_NEWTON_STEPS = 50
_SMALLEST_STEP = 1e-4
_ATTEMPTS_AT_ONCE = 1_000_000


class Calibration(NamedTuple):
    """The estimates and their standard errors. Every field is [items]."""

    difficulty: np.ndarray
    difficulty_se: np.ndarray
    discrimination: np.ndarray
    discrimination_se: np.ndarray


def calibrate(attempts: FirstAttempts, item_count: int) -> Calibration:
    """Find each item's most probable parameters by Newton's method."""
    prior_precision = np.diag(_PRIOR_DEVIATIONS**-2)
    parameters = np.zeros((item_count, 2))  # the difficulty, and then the discrimination
    for _ in range(_MAX_NEWTON_STEPS):
        gradient, information = _derivatives(attempts, parameters)
        covariance = np.linalg.inv(information + prior_precision)  # [items, 2, 2]
        step = np.einsum("ijk,ik->ij", covariance, gradient - parameters @ prior_precision)
        parameters += step
        if np.abs(step).max() < _SMALLEST_STEP:
            break
    errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    return Calibration(parameters[:, 0], errors[:, 0], parameters[:, 1], errors[:, 1])


def _derivatives(attempts: FirstAttempts, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-likelihood's gradient [items, 2], and Fisher's information [items, 2, 2]."""
    item_count = len(parameters)
    gradient = np.zeros((item_count, 2))
    information = np.zeros((item_count, 2, 2))
    for start in range(0, len(attempts.item), _ATTEMPTS_AT_ONCE):
        part = FirstAttempts._make(field[start : start + _ATTEMPTS_AT_ONCE] for field in attempts)
        shrinkage = 1 / np.sqrt(1 + np.pi / 8 * part.variance)
        inputs = np.stack([-shrinkage, shrinkage * part.ability])  # [2, attempts]
        probability = expit((parameters.T[:, part.item] * inputs).sum(0))
        residual = part.correct - probability
        weight = probability * (1 - probability)
        for row in range(2):
            gradient[:, row] += np.bincount(part.item, residual * inputs[row], item_count)
            for column in range(2):
                terms = weight * inputs[row] * inputs[column]
                information[:, row, column] += np.bincount(part.item, terms, item_count)
    return gradient, information
