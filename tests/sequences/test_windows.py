import math

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import BatchSource
from ktray.sequences.windows import scoring_windows, training_windows, whole_histories
from ktray.training import prediction
from ktray.training.distributed import DistributedContext
from tests.untrained import SHAPE, random_histories

LENGTHS = st.lists(st.integers(1, 70), min_size=1, max_size=6)
SIZES = st.integers(2, 25)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def whole_windows(lengths):
    return whole_histories(np.cumsum([0, *lengths]), np.arange(len(lengths)))


def context_lengths(lengths, size):
    """Count, for each response, the earlier responses in the window that scores it."""
    windows = scoring_windows(whole_windows(lengths), size)
    return (windows.rows() - np.repeat(windows.starts, windows.lengths))[windows.scored_mask()]


@quick
@given(LENGTHS, st.just(0) | SIZES)
def test_scoring_windows_score_each_response_once_and_stay_within_a_student(lengths, size):
    windows = scoring_windows(whole_windows(lengths), size)
    assert_array_equal(windows.rows()[windows.scored_mask()], np.arange(sum(lengths)))
    student = np.repeat(np.arange(len(lengths)), lengths)
    assert_array_equal(student[windows.starts], student[windows.starts + windows.lengths - 1])
    assert windows.lengths.max() == min(max(lengths), size or max(lengths))


@quick
@given(LENGTHS, SIZES)
def test_a_responses_context_depends_on_its_position_alone(lengths, size):
    by_position = context_lengths([100], size)
    assert_array_equal(
        context_lengths(lengths, size), np.concatenate([by_position[:n] for n in lengths])
    )
    assert_array_equal(by_position[:size], np.arange(size))
    assert by_position[size:].min() >= size / 2


@quick
@given(LENGTHS, SIZES, st.integers(0, 99))
def test_training_windows_cover_each_response_once_in_as_few_as_possible(lengths, size, seed):
    windows = training_windows(whole_windows(lengths), size, np.random.default_rng(seed))
    assert_array_equal(windows.rows(), np.arange(sum(lengths)))
    assert set(np.cumsum([0, *lengths[:-1]])) <= set(windows.starts)
    assert 1 <= windows.lengths.min() <= windows.lengths.max() <= size
    assert len(windows) == sum(math.ceil(length / size) for length in lengths)


def test_a_long_history_is_cut_at_other_places_in_other_epochs():
    cuts = {
        training_windows(whole_windows([50]), 20, np.random.default_rng(s)).starts[1]
        for s in range(20)
    }
    assert len(cuts) > 4


class Echo(Model):
    """A model whose prediction shows which item it was made for."""

    def forward(self, skills, correct, items):
        return items / 16


@quick
@given(LENGTHS, st.just(0) | SIZES)
def test_each_prediction_lands_on_its_own_response_however_the_batches_fall(lengths, size):
    histories = random_histories(lengths)
    model = Echo(None, SHAPE).eval()
    model.window = size
    known = (torch.ones(count, dtype=torch.bool) for count in (SHAPE.skills, SHAPE.items))
    source = BatchSource(histories, *known)
    windows = whole_windows(lengths)[::2]
    limit = prediction.BatchLimit(cells=40, histories=3)
    predictions = prediction.predict(
        model, source, windows, Kernels("cpu"), DistributedContext(), limit
    )
    assert_array_equal((predictions * 16).round(), histories.item[windows.rows()])
