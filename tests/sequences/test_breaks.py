"""A model does not see the time since the previous answer where that gives the outcome away."""

import numpy as np
import pytest

from ktray.data.dataset import load_dataset, summary
from ktray.sequences.encoded import EncodedDataset
from tests import leaky_logs
from tests.leaky_logs import (
    CHANCE_AUC,
    coin_flips,
    held_out_auc,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "stamp",
    [leaky_logs.slow_when_wrong, leaky_logs.a_day_when_wrong, leaky_logs.no_time_when_wrong],
)
def test_the_time_of_a_response_does_not_give_its_outcome_away(stamp, rng):
    assert held_out_auc(stamp(coin_flips(rng), rng)) < CHANCE_AUC


def test_breaks_are_hidden_with_a_note_only_where_they_predict_the_outcome(rng):
    telling = EncodedDataset.of(load_dataset(leaky_logs.a_day_when_wrong(coin_flips(rng), rng)))
    assert "--time-is asked" in summary(telling.dataset)
    assert "--time-is asked" not in summary(EncodedDataset.of(load_dataset("demo")).dataset)
