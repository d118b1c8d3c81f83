"""Histories that are too long for cuDNN, whose refusal a hook stands in for."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

from ktray.sequences.encoded import TrainingData
from ktray.training import step
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests.untrained import random_histories


@contextmanager
def cudnn_refusing_over(most_steps):
    """Yield a list, which gets for each call of a recurrent layer whether cuDNN was in use."""
    used_cudnn = []

    def refuse(module, inputs):
        if isinstance(module, nn.RNNBase):
            used_cudnn.append(torch.backends.cudnn.enabled)
            if torch.backends.cudnn.enabled and inputs[0].size(1) > most_steps:
                raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")

    with nn.modules.module.register_module_forward_pre_hook(refuse):
        yield used_cudnn


def learner_of(model, train_length, valid_length):
    data = TrainingData(random_histories([train_length, valid_length]), np.array([1, 0]))
    plan = FitPlan(config=ModelConfig.of(model, {"dim": 2}), max_epochs=1, kernel="reference")
    return NeuralLearner(plan, data)


def test_dkt_validates_a_history_that_cudnn_refuses_and_still_trains_with_cudnn():
    with cudnn_refusing_over(65_535) as used_cudnn:
        fitted = learner_of("dkt", 10, 65_536).run()
    assert len(fitted.predictions) == 65_536
    assert used_cudnn == [True, False]


@pytest.mark.parametrize("model", ["dkt", "tests.models.own_models:WithLSTM"])
def test_a_fit_on_histories_too_long_for_cudnn_predicts_the_same(model, monkeypatch):
    expected = learner_of(model, 40, 40).run().predictions
    monkeypatch.setattr(step, "_LONGEST_HISTORY_FOR_CUDNN", 30)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with cudnn_refusing_over(30):
        predictions = learner_of(model, 40, 40).run().predictions
    np.testing.assert_array_equal(predictions, expected)
    assert torch.backends.cudnn.enabled
    assert not torch.backends.cudnn.allow_tf32
