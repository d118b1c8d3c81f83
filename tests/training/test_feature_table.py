"""The table of features that a fit trains on, and its reuse by the next fit."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import torch

from ktray.features.featurizer import Featurizer
from ktray.training.features import tabulate_features
from tests.untrained import SETS, SHAPE, random_histories

ALL_SKILLS = torch.ones(SHAPE.skills, dtype=torch.bool)
ALL_ITEMS = torch.ones(SHAPE.items, dtype=torch.bool)


def table_of(histories, fitted_on=None, known_items=ALL_ITEMS):
    featurizer = Featurizer(SHAPE)
    featurizer.observe(fitted_on or histories)
    known = (ALL_SKILLS, known_items)
    return tabulate_features(
        featurizer, SHAPE, histories, known, is_training_data=fitted_on is None
    )


def test_a_training_students_answers_are_in_no_rate_that_they_are_shown():
    def item_eases(histories):
        features = table_of(histories).read(torch.arange(histories.responses))
        return features[:, SHAPE.features.index("item.ease")]

    histories = random_histories([8] * 20)
    assert 0 < histories.correct[:8].sum() < 8
    reordered = np.append(np.roll(histories.correct[:8], 1), histories.correct[8:])
    change = (item_eases(replace(histories, correct=reordered)) - item_eases(histories)).abs()
    assert change[:8].max() == 0 < change[8:].max()


def test_the_next_fit_on_the_same_fold_reuses_both_tables():
    training = random_histories([8] * 20)
    validation = random_histories([8] * 5, seed=1)
    training_table = table_of(training)
    validation_table = table_of(validation, fitted_on=training)
    assert table_of(training.take(np.arange(20))) is training_table
    assert table_of(validation, fitted_on=training) is validation_table


def test_a_table_is_computed_again_for_other_rates_ids_or_columns():
    training = random_histories([8] * 20)
    validation = random_histories([8] * 5, seed=1)
    changes = [
        {"fitted_on": training.take(np.arange(10))},
        {"known_items": torch.arange(SHAPE.items) < 4},
        {"histories": replace(validation, columns=validation.columns * 2)},
    ]
    for change in changes:
        arguments = {"histories": validation, "fitted_on": training}
        before = table_of(**arguments)
        assert not table_of(**arguments | change).steps.equal(before.steps)


def test_a_table_is_freed_with_its_data_set():
    histories = random_histories([8] * 20, seed=2, sets=SETS.copy())
    table = weakref.ref(table_of(histories))
    assert table() is not None
    del histories
    gc.collect()
    assert table() is None
