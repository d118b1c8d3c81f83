import pytest

from ktray.explain.subject import Subject
from ktray.training.fit import Fit, FitPlan
from ktray.training.settings import Recipe
from tests.runs_without_ray import SMALL


@pytest.fixture(scope="session")
def trained(prepared):
    """DKVMN and SAKT, trained long enough to have found the simulation's concepts."""

    def train(model, **changes):
        recipe = Recipe.of(model, SMALL[model] | {"patience": 10, "batch_size": 16} | changes)
        fitted = Fit(FitPlan(recipe=recipe, max_epochs=30), prepared.training).run()
        return Subject(fitted, prepared.vocabulary)

    # With so few students, the usual decay keeps SAKT from telling the skills apart.
    return {"dkvmn": train("dkvmn"), "sakt": train("sakt", weight_decay=0.01)}
