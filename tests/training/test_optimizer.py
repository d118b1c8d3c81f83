import copy

import numpy as np
import pytest
import torch
from torch import nn

from ktray.kernels import Kernels
from ktray.sequences.batches import BatchSource
from ktray.sequences.windows import whole_histories
from ktray.training.optimizer import AdamW, WeightAverage
from ktray.training.settings import TrainingSettings
from ktray.training.step import backpropagate
from tests.untrained import random_histories, untrained

SETTINGS = TrainingSettings(learning_rate=0.03, weight_decay=0.3)


@pytest.mark.parametrize("path", ["cpu", "reference"])
@pytest.mark.parametrize("sparse", [False, True])
def test_steps_are_those_of_torchs_adamw_with_decay_on_matrices_alone(path, sparse):
    torch.manual_seed(0)
    our_model = nn.Sequential(nn.Embedding(4, 3, sparse=sparse), nn.Linear(3, 5), nn.LayerNorm(5))
    peer_model = copy.deepcopy(our_model)
    peer_model[0].sparse = False
    groups = [
        {"params": [p for p in peer_model.parameters() if p.dim() > 1], "weight_decay": 0.3},
        {"params": [p for p in peer_model.parameters() if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = AdamW(our_model, SETTINGS, Kernels(path))
    peer = torch.optim.AdamW(groups, lr=0.03)
    for _ in range(6):
        rows = torch.tensor([0, 1, 2, 3, 1, 1])
        target = torch.randn(6, 5)
        for model in (our_model, peer_model):
            (model(rows) - target).square().sum().backward()
        optimizer.step()
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(our_model.state_dict(), peer_model.state_dict())


@pytest.mark.parametrize(("steps", "share"), [(20, 1), (100, 1), (200, 1), (2, 0.1)])
def test_an_epoch_decays_weights_alike_unless_it_has_very_few_steps(steps, share):
    layer = nn.Linear(2, 2, bias=False)
    settings = TrainingSettings(learning_rate=0.01, weight_decay=0.05)
    before = layer.weight.detach().clone()
    optimizer = AdamW(layer, settings, Kernels("cpu"))
    for _ in range(steps):
        layer.weight.grad = torch.zeros(2, 2)
        optimizer.step(steps)
    expected = before * np.exp(-0.01 * 0.05 * 100 * share)
    torch.testing.assert_close(layer.weight.detach(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_learning_rate_holds_for_200_steps_and_then_falls_as_their_root(sparse):
    table = nn.Embedding(1, 2, sparse=sparse)
    moves = []
    optimizer = AdamW(table, TrainingSettings(learning_rate=0.01, weight_decay=0), Kernels("cpu"))
    for _ in range(800):
        nn.init.zeros_(table.weight)
        table(torch.tensor([0])).sum().backward()
        optimizer.step()
        moves.append(-table.weight[0, 0].item())
    assert [moves[0], moves[199], moves[799]] == pytest.approx([0.01, 0.01, 0.005], rel=1e-3)


def test_rows_of_a_sparse_table_that_a_batch_did_not_use_stay_as_they_are():
    table = nn.Embedding(4, 3, sparse=True)
    before = table.weight.detach().clone()
    optimizer = AdamW(table, SETTINGS, Kernels("cpu"))
    table(torch.tensor([1, 3])).sum().backward()
    optimizer.step()
    assert (table.weight != before).any(1).tolist() == [False, True, False, True]


@pytest.mark.parametrize("steps", [3, 16, 100])
@pytest.mark.parametrize("epochs", [0, 1, 2])
def test_the_average_trails_the_weights_by_about_that_many_epochs(steps, epochs):
    model = nn.Linear(1, 1)
    average = WeightAverage(model, epochs)
    for epoch in range(20):
        for step in range(1, steps + 1):
            nn.init.constant_(model.bias, epoch + step / steps)
            average.update(step, steps, epoch)
    lag = (model.bias - average.model.bias).item()
    assert max(epochs - 1 / min(steps, 16), 0) == pytest.approx(lag, abs=0.02)


def test_the_first_weights_are_gone_from_the_average_after_a_step_and_buffers_are_copied():
    model = nn.BatchNorm1d(1)
    average = WeightAverage(model, 5)
    nn.init.constant_(model.weight, 7)
    model(torch.randn(8, 1))
    average.update(1, 10, 0)
    torch.testing.assert_close(average.model.state_dict(), model.state_dict())


def test_the_gradients_of_a_batchs_parts_add_up_to_the_whole_batchs():
    fitted = untrained("logistic", {})
    histories = random_histories([9, 2, 30])
    source = BatchSource(histories, fitted.known_skills, fitted.known_items)
    students = whole_histories(histories.offsets, np.arange(3))

    def gradients(groups):
        model = fitted.build().requires_grad_()
        for batch in source.batches(groups):
            backpropagate(model, batch, Kernels("cpu"), histories.responses)
        return {name: p.grad for name, p in model.named_parameters() if p.numel()}

    torch.testing.assert_close(gradients([students[:1], students[1:]]), gradients([students]))
