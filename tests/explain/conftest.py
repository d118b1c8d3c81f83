import pytest

from ktray.export.member import Member
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests.small_runs import SMALL


@pytest.fixture(scope="session")
def trained(prepared):
    """DKVMN and SAKT, trained long enough to have found the simulation's concepts."""

    def train(model, **changes):
        config = ModelConfig.of(model, SMALL[model] | {"patience": 10, "batch_size": 16} | changes)
        fitted = NeuralLearner(FitPlan(config=config, max_epochs=30), prepared.training).run()
        return Member(fitted, prepared.vocabulary)

    # With so few students, the usual decay keeps SAKT from telling the skills apart.
    return {"dkvmn": train("dkvmn"), "sakt": train("sakt", weight_decay=0.01)}
