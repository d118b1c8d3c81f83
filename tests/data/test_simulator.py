import numpy as np
import pytest

from ktray.data.overview import canonical_table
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


def test_level_and_kind_show_how_hard_an_item_is():
    simulation = simulate(students=150)
    log = canonical_table(simulation.interactions).join(simulation.user_column_table)
    items = log.groupby("item").agg({"correct": "mean", "level": "first", "kind": "first"})
    assert items["correct"].corr(items["level"]) < -0.4
    assert items.groupby("kind")["correct"].mean().is_monotonic_decreasing


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ({"students": 0}, "--students"),
        ({"concepts": 21}, "--concepts"),
        ({"items": 19}, "--items"),
        ({"shift_at": "soon"}, "--shift-at"),
    ],
)
def test_an_impossible_setting_is_named(setting, flag):
    with pytest.raises(InputError, match=flag):
        simulate(**setting)
