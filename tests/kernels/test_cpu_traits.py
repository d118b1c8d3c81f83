"""The fused filter of `irt` against its reference, run in float64."""

from unittest import mock

import numpy as np
import pytest
import torch

from ktray.kernels import cpu, reference
from ktray.kernels.cpu import threads
from ktray.kernels.trait_filter import FilterInputs
from ktray.sequences.packing import Packing

PACKING = Packing.of(np.array([1, 2, 17, 1, 33, 201, 5]))
LEARNED = ("easiness", "loading", "keep_until_asked", "keep_until_answered", "gain", "drift")


def random_inputs(width, sharpness=1.0):
    torch.manual_seed(0)
    count = PACKING.responses
    inputs = FilterInputs(
        easiness=sharpness * torch.randn(count),
        correct=torch.randint(2, [count]).float(),
        loading=torch.rand(count, width) * (torch.rand(count, width) > 0.2),
        keep_until_asked=torch.rand(count, width),
        keep_until_answered=torch.rand(count, width) ** 0.1,
        gain=0.1 * torch.rand(count, width),
        drift=0.1 * torch.rand(width),
        is_lasting=torch.arange(width) % 2 == 0,
    )
    # Each cell reads any cell of the few responses before it, or else the prior.
    position = PACKING.position.unsqueeze(1)
    rows_back = torch.minimum(torch.randint(4, [count, width]), position)
    places_back = torch.arange(width) - torch.randint(width, [count, width])
    return inputs, (rows_back * width + places_back) * (rows_back > 0)


def results_and_gradients(op, inputs, cells_back, dtype):
    leaves = {name: getattr(inputs, name).detach().to(dtype).requires_grad_() for name in LEARNED}
    logits, after = op(inputs._replace(**leaves), cells_back, PACKING)
    upstream = torch.randn(len(logits), generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(logits, list(leaves.values()), upstream.to(dtype))
    return [logits.detach(), *after, *gradients]


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize(("width", "sharpness"), [(1, 1.0), (13, 1.0), (40, 1.0), (5, 500.0)])
def test_the_fused_scan_has_the_results_and_gradients_of_the_reference(
    width, sharpness, thread_count, monkeypatch
):
    monkeypatch.setattr(threads, "MIN_SHARE_COST", 1)
    arguments = random_inputs(width, sharpness)
    expected = results_and_gradients(reference.trait_scan, *arguments, torch.float64)
    with mock.patch.object(torch, "get_num_threads", return_value=thread_count):
        actual = results_and_gradients(cpu.trait_scan, *arguments, torch.float32)
    for ours, exact in zip(actual, expected, strict=True):
        tolerance = 3e-6 * max(float(exact.abs().max()), 0.1)
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("cells", [-1, 1])
def test_a_cell_that_points_outside_its_history_is_refused(cells):
    inputs, cells_back = random_inputs(3)
    cells_back[PACKING.offsets[2], 0] = cells
    with pytest.raises(IndexError, match="outside its history"):
        cpu.trait_scan(inputs, cells_back, PACKING)
