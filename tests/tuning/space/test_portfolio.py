from pathlib import Path

import pytest
import yaml

from ktray.models.registry import BASELINE, MODELS, NAMED_SPACES
from ktray.tuning.space import portfolio
from ktray.tuning.space.portfolio import starting_hyperparameters
from ktray.tuning.space.spaces import parse_space, standard_space


@pytest.mark.parametrize("model", sorted({*MODELS, *NAMED_SPACES} - {BASELINE}))
def test_every_model_has_starting_settings_within_its_space(model):
    space = standard_space(model)
    stored = yaml.safe_load(
        Path(portfolio.__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    )[model]
    assert len(stored) == 2
    assert starting_hyperparameters(space) == [space.defaults, *stored]


def test_the_portfolio_yields_to_pins_and_to_a_users_ranges():
    rates = {"low": 0.5, "high": 0.9}
    assert starting_hyperparameters(parse_space("sakt", {"learning_rate": rates}, "")) == [
        {"learning_rate": 0.5}
    ]
    pinned = starting_hyperparameters(standard_space("sakt").for_data(False).pinned({"dim": 8}))
    assert len(pinned) == 3
    assert not {"dim", "item_penalty"} & {name for settings in pinned for name in settings}


def test_a_search_tries_the_portfolio_after_the_defaults_and_after_a_resume(search):
    search(trials=2)
    trials = search(resume=True, trials=4).read_table("trials")
    configurations = starting_hyperparameters(standard_space("logistic"))
    expected = [configuration["learning_rate"] for configuration in configurations]
    assert trials["learning_rate"].tolist()[:3] == expected
    assert trials["learning_rate"][3] not in expected
