from dataclasses import replace

import numpy as np
import pytest
import torch

from ktray.features.featurizer import Featurizer
from ktray.sequences.responses import responses_at
from tests.untrained import COLUMNS, SETS, SHAPE, SINGLE_SKILLS, random_histories

ASKED = replace(COLUMNS[0], known="before")


@pytest.mark.parametrize("lengths", [[1], [1, 1, 3], [50, 1, 65, 200], [3000]])
@pytest.mark.parametrize("sets", [SINGLE_SKILLS, SETS], ids=["one skill", "several"])
@pytest.mark.parametrize("columns", [COLUMNS, (ASKED, *COLUMNS[1:]), COLUMNS[:1], COLUMNS[1:], ()])
def test_the_fused_features_are_the_reference_to_the_bit(lengths, sets, columns):
    histories, rng = random_histories(lengths, sets=sets), np.random.default_rng(1)
    histories.item[::5] = 0
    time = histories.columns[:, 0]
    time[rng.random(len(time)) < 0.05] -= 500  # out of order
    time[rng.random(len(time)) < 0.05] = np.nan
    places = [[c.name for c in COLUMNS].index(column.name) for column in columns]
    histories = replace(histories, schema=columns, columns=histories.columns[:, places])
    featurizer = Featurizer(replace(SHAPE, columns=columns))
    featurizer.observe(histories)
    given = responses_at(histories, np.arange(histories.responses))
    history = torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths))
    found, expected = featurizer.fused(given, history), featurizer.flat(given, history)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
