import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig

# prior, learn, guess, slip, forget
RATES = np.array(
    [[0.2, 0.10, 0.15, 0.05, 0.02], [0.6, 0.25, 0.30, 0.15, 0.10], [0.35, 0.05, 0.10, 0.20, 0.05]]
)


def bkt_students(rates, students, time, rng):
    """Each meets the skills in a random order."""
    skills = rng.integers(len(rates), size=(students, time))
    correct = np.zeros((students, time), np.int8)
    everyone = np.arange(students)
    knows = rng.random((students, len(rates))) < rates[:, 0]
    for step, skill in enumerate(skills.T):
        _, learn, guess, slip, forget = rates[skill].T
        now = knows[everyone, skill]
        correct[:, step] = rng.random(students) < np.where(now, 1 - slip, guess)
        knows[everyone, skill] = rng.random(students) < np.where(now, 1 - forget, learn)
    return Histories(
        offsets=np.arange(students + 1) * time,
        skill_set=skills.ravel().astype(np.int32) + 1,
        item=np.zeros(skills.size, np.int32),
        correct=correct.ravel(),
        sets=np.arange(len(rates) + 1)[:, None],
        skill_count=len(rates) + 1,
        item_count=1,
    )


@pytest.mark.parametrize("forgetting", [False, True])
def test_the_rates_of_students_simulated_from_bkt_are_recovered(forgetting):
    rates = RATES * [1, 1, 1, 1, forgetting]
    students = 4000
    histories = bkt_students(rates, students, 30, np.random.default_rng(0))
    config = {"forgetting": forgetting, "learning_rate": 0.05, "weight_decay": 0, "batch_size": 256}
    plan = FitPlan(config=ModelConfig.of("bkt", config), max_epochs=10)
    model = NeuralLearner(plan, TrainingData(histories, np.ones(students))).run().build()
    learned = torch.stack(model.rates(torch.arange(1, 4)), 1).numpy()
    used = 5 if forgetting else 4
    assert_allclose(learned[:, :used], rates[:, :used], atol=0.03)


def test_guess_and_slip_stay_bounded_where_students_get_worse_with_practice(monkeypatch):
    worsening = np.array([[0.1, 0.1, 0.9, 0.8, 0.001]])  # Those who know the skill do worse.
    histories = bkt_students(worsening, 400, 40, np.random.default_rng(0))
    config = {"learning_rate": 0.2, "weight_decay": 0, "batch_size": 32}
    plan = FitPlan(config=ModelConfig.of("bkt", config), max_epochs=2)

    def largest_sum():
        learner = NeuralLearner(plan, TrainingData(histories, np.ones(400)))
        # The weights start at the truth, from which no gradient leads away.
        learner.model.common.data.copy_(torch.tensor(worsening[0]).logit())
        rates = learner.run().build().rates(torch.arange(2))
        return (rates.guess + rates.slip).max()

    assert largest_sum() < 1
    monkeypatch.delattr("ktray.models.bkt.BKT._bound_weights")
    assert largest_sum() > 1
