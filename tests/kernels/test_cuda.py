"""The Triton kernels against the reference: on the GPU if there is one, else interpreted."""

import importlib

import numpy as np
import pytest
import torch

from ktray.kernels import reference
from ktray.sequences.packing import Packing

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton", reason="the CUDA kernels need Triton: install ktray[gpu]")
cuda = importlib.import_module("ktray.kernels.cuda")  # unchecked, so that no fault is covered up


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scan_inputs(slots, dim, lengths, sharpness=1.0):
    tables = [
        torch.softmax(sharpness * torch.randn(5, slots), 1),
        torch.sigmoid(sharpness * torch.randn(7, dim)),
        torch.tanh(sharpness * torch.randn(7, dim)),
        torch.randn(slots, dim),
    ]
    rows = [torch.randint(size, (sum(lengths),)).to(DEVICE) for size in (5, 7)]
    return [t.to(DEVICE) for t in tables], [*rows, Packing.of(np.array(lengths), DEVICE)]


def attention_inputs(heads, width, lengths, slope=1.0):
    # Slices of one projection, so not contiguous.
    projected = torch.randn(sum(lengths), 3 * heads * width).to(DEVICE).chunk(3, 1)
    slopes = slope * torch.linspace(-0.5, 1.5, heads, device=DEVICE)
    return [*projected, slopes], [Packing.of(np.array(lengths), DEVICE)]


def output_and_gradients(op, inputs, rest, upstream):
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = op(*inputs, *rest)
    gradients = torch.autograd.grad(output, inputs, upstream.to(output), materialize_grads=True)
    return [output.detach(), *gradients]


def assert_matches_reference(name, inputs, rest):
    """Compare with the reference in float64, to within 2e-5 of each result's largest element."""
    fused = getattr(cuda, name)
    plain = getattr(reference, name)
    assert fused is not plain
    upstream = torch.randn(inputs[1].size(1), rest[-1].responses).T
    actual = output_and_gradients(fused, inputs, rest, upstream)
    expected = output_and_gradients(plain, [x.double() for x in inputs], rest, upstream)
    for ours, exact in zip(actual, expected, strict=True):
        tolerance = 2e-5 * max(1.0, exact.abs().max().item())
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("slots", "dim", "lengths"),
    [
        (1, 1, [1]),
        (3, 3, [200]),
        (50, 9, [9, 1, 8]),
        (65, 3, [31, 33, 1, 33]),
        (3, 50, [3]),
        (200, 65, [2]),
        (50, 200, [2]),
    ],
)
@pytest.mark.slow
def test_memory_scan_matches_the_reference(slots, dim, lengths):
    assert_matches_reference("memory_scan", *scan_inputs(slots, dim, lengths))


def test_memory_scan_survives_writes_that_erase_a_slot_entirely():
    tables, rest = scan_inputs(3, 5, [41, 1], sharpness=1000.0)
    assert tables[0].max() == tables[1].max() == 1
    assert_matches_reference("memory_scan", tables, rest)


def test_memory_scan_without_gradients_reads_the_same():
    tables, rest = scan_inputs(3, 5, [65, 2])
    expected = reference.memory_scan(*tables, *rest)
    torch.testing.assert_close(cuda.memory_scan(*tables, *rest), expected)


def test_memory_scan_keeps_a_small_part_of_the_memorys_history():
    tables, rest = scan_inputs(50, 8, [200])
    reads = cuda.memory_scan(*(t.requires_grad_() for t in tables), *rest)
    assert sum(t.numel() for t in reads.grad_fn.saved_tensors) < 200 * 50 * 8 / 16


@pytest.mark.parametrize(
    ("heads", "width", "lengths"),
    [
        (1, 1, [1]),
        (1, 3, [200]),
        (3, 16, [33, 1, 32]),
        (2, 25, [3, 65]),
        (1, 50, [50, 1]),
        (2, 65, [17]),
        (1, 128, [16, 33]),
    ],
)
@pytest.mark.slow
def test_attention_matches_the_reference(heads, width, lengths):
    assert_matches_reference("causal_attention", *attention_inputs(heads, width, lengths))


def test_attention_survives_scores_whose_exponential_overflows():
    inputs, rest = attention_inputs(2, 4, [35], slope=60.0)
    assert_matches_reference("causal_attention", inputs, rest)


def test_sizes_beyond_the_kernels_fall_back_to_the_reference():
    assert_matches_reference("memory_scan", *scan_inputs(257, 3, [4]))
    assert_matches_reference("causal_attention", *attention_inputs(1, 200, [4]))


needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize(("slots", "heads", "width"), [(32, 4, 16), (50, 4, 50), (200, 2, 128)])
def test_a_full_batch_of_concurrent_programs_matches_the_reference(slots, heads, width):
    lengths = torch.randint(1, 201, (64,)).tolist()
    assert_matches_reference("memory_scan", *scan_inputs(slots, width, lengths))
    assert_matches_reference("causal_attention", *attention_inputs(heads, width, lengths))


@needs_gpu
def test_neither_pass_waits_for_the_gpu():
    scan = scan_inputs(32, 64, [70, 3])
    attention = attention_inputs(4, 16, [70, 3])
    upstream = torch.randn(73, 64, device=DEVICE)
    torch.cuda.set_sync_debug_mode("error")
    try:
        output_and_gradients(cuda.memory_scan, *scan, upstream)
        output_and_gradients(cuda.causal_attention, *attention, upstream)
    finally:
        torch.cuda.set_sync_debug_mode("default")
