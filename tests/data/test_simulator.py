import numpy as np
import pytest

from ktray.data.simulator import simulate
from ktray.errors import InputError


@pytest.fixture(scope="module")
def demo():
    return simulate()


def test_answers_follow_the_true_probabilities(demo):
    table = demo.interactions.table.assign(probability=demo.probability)
    means = table.groupby(demo.probability.round(1))[["correct", "probability"]].mean()
    assert (means["correct"] - means["probability"]).abs().max() < 0.03


def test_mastery_rises_with_practice_and_falls_over_a_break(demo):
    table = demo.interactions.table.assign(mastery=demo.mastery)
    steps = table.groupby(["student", "skill"])[["mastery", "time"]].diff()
    assert (steps["mastery"][steps["time"] < np.timedelta64(10, "m")] > 0).all()
    assert steps["mastery"][steps["time"] > np.timedelta64(90, "D")].mean() < 0


def test_a_shift_changes_only_what_comes_after_it(demo):
    shifted = simulate(shift_at="2025-04-01")
    before = demo.interactions.table["time"] < "2025-04-01"
    assert shifted.interactions.table[before].equals(demo.interactions.table[before])
    assert np.abs(shifted.probability - demo.probability)[~before].mean() > 0.1


def test_the_seed_decides_the_data():
    first, again, other = (simulate(students=20, seed=seed).probability for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "setting", [{"students": 0}, {"concepts": 21}, {"items": 19}, {"shift_at": "soon"}]
)
def test_an_impossible_setting_is_named(setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting)).replace('_', '-')}"):
        simulate(**setting)
