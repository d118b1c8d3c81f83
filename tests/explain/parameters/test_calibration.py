import numpy as np
import pytest
from scipy.special import expit

from ktray.explain.parameters import calibration
from ktray.explain.parameters.abilities import FirstAttempts
from ktray.explain.parameters.calibration import calibrate


def test_known_curves_are_recovered_within_their_standard_errors(monkeypatch):
    monkeypatch.setattr(calibration, "_ATTEMPTS_AT_ONCE", 70_001)
    rng = np.random.default_rng(0)
    count = 1000
    difficulty = rng.normal(0, 1, count)
    discrimination = rng.uniform(-1.5, 1.5, count)
    item = rng.integers(count, size=200 * count)
    ability = rng.normal(0.3, 1, len(item))
    variance = rng.uniform(0, 3, len(item))
    logit = (discrimination[item] * ability - difficulty[item]) / np.sqrt(1 + np.pi * variance / 8)
    correct = rng.random(len(item)) < expit(logit)

    fit = calibrate(FirstAttempts(item, correct, ability, variance), count)
    for errors in (
        (fit.difficulty - difficulty) / fit.difficulty_se,
        (fit.discrimination - discrimination) / fit.discrimination_se,
    ):
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.07)
