"""The verdicts of `ktray evaluate --require`, on made-up probabilities."""

import numpy as np
import pandas as pd
import pytest

from ktray.serving.gate import apply_gate

RESPONSES_PER_STUDENT = 20


def judge(requirement, students, distort):
    """Judge a candidate whose probabilities are `distort(true ones, rng)` against the true ones."""
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.1, 0.9, RESPONSES_PER_STUDENT * students)
    responses = pd.DataFrame(
        {
            "student": np.arange(len(truth)) // RESPONSES_PER_STUDENT,
            "position": 0,
            "correct": (rng.random(len(truth)) < truth).astype(np.int8),
        }
    )
    probabilities = {"live": truth, "candidate": distort(truth, rng).clip(0.01, 0.99)}
    return apply_gate(requirement, responses, probabilities).iloc[0]


def test_a_candidate_with_the_same_auc_and_worse_probabilities_fails():
    verdict = judge("not-worse", 500, lambda p, _: p**2)
    assert not verdict["passed"]
    assert "AUC +0.0000" in verdict["reason"]
    assert "log loss is worse" in verdict["reason"]


def test_an_equal_candidate_is_not_worse_and_not_better():
    assert judge("not-worse", 500, lambda p, _: p)["passed"]
    assert not judge("better", 500, lambda p, _: p)["passed"]


@pytest.mark.parametrize("students", [5, 12])
def test_a_lack_of_evidence_does_not_pass(students):
    verdict = judge("not-worse", students, lambda p, rng: p + rng.normal(0, 0.05, len(p)))
    assert not verdict["passed"]
    assert "too few responses" in verdict["reason"]
