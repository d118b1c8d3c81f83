"""Warnings about data that would make a score mean less than it seems to."""

import numpy as np

from ktray.data.interactions import Interactions


def audit(interactions: Interactions, folds: np.ndarray) -> tuple[str, ...]:
    return interactions.warnings


def audit_responses(interactions: Interactions) -> tuple[str, ...]:
    return interactions.warnings
