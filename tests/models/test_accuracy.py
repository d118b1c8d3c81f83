"""Every built-in model learns from simulated students' histories about as well as it should."""

import pytest

from ktray.models.registry import BASELINE, NAMED_SPACES
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig
from tests.small_runs import SEARCHED, SMALL

# Each is about 0.01 below the model's worst validation AUC over three seeds. A model that is shown
# no earlier answers gets at most 0.67, and a history form without its tallies at most 0.723.
FLOORS = {
    "dkvmn": 0.71,
    "sakt": 0.70,
    "dkt": 0.705,
    "akt": 0.705,
    "simplekt": 0.71,
    "trees": 0.72,
    "irt": 0.73,
    "bkt": 0.69,
    "logistic": 0.715,
    "dkvmn-history": 0.728,
    "sakt-history": 0.728,
    "dkt-history": 0.728,
}


def validation_auc(name, data):
    model = NAMED_SPACES.get(name, name)
    hyperparameters = SMALL[model] | ({"history": True} if name in NAMED_SPACES else {})
    plan = FitPlan(config=ModelConfig.of(model, hyperparameters), seed=0, max_epochs=8)
    return max(epoch.valid_auc for epoch in train(plan, data).curve)


@pytest.mark.parametrize("model", [*SEARCHED, *NAMED_SPACES])
def test_a_model_reaches_its_floor(model, prepared):
    assert validation_auc(model, prepared.training) >= FLOORS[model]


def test_the_baseline_beats_chance_and_lies_well_below_every_floor(prepared):
    assert 0.63 < validation_auc(BASELINE, prepared.training) < min(FLOORS.values()) - 0.04
