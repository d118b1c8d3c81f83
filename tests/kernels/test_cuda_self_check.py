"""Faulty Triton kernels are noticed and replaced: on the GPU if there is one, else interpreted."""

import sys

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from ktray.kernels import Kernels, reference
from ktray.kernels.self_check import OP_CHECKS, SelfCheck
from ktray.sequences.packing import Packing
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig

triton = pytest.importorskip("triton", reason="the CUDA kernels need Triton: install ktray[gpu]")
import triton.language as tl  # noqa: E402

from ktray.kernels import cuda  # noqa: E402
from ktray.kernels.cuda.attention_kernels import attend, key_gradients  # noqa: E402
from tests.kernels.test_cuda_epochs import simulated  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr("ktray.kernels._self_check", SelfCheck())


def attention_arguments(width=4):
    tensors = [*torch.randn(3, 3, width, device=DEVICE), torch.ones(1, device=DEVICE)]
    return *(x.requires_grad_() for x in tensors), Packing.of(np.array([3]), DEVICE)


def scan_arguments():
    tables = [torch.rand(2, 2, device=DEVICE, requires_grad=True) for _ in range(4)]
    rows = torch.arange(2, device=DEVICE)
    return *tables, rows, rows, Packing.of(np.array([2]), DEVICE)


def is_fused(output):
    return isinstance(output.grad_fn, torch.autograd.function.BackwardCFunction)


def assert_attention_is_the_reference(ops, width=4):
    arguments = attention_arguments(width)
    ours = ops.causal_attention(*arguments)
    plain = reference.causal_attention(*arguments)
    assert torch.equal(ours, plain) and not is_fused(ours)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), arguments[:4]) for y in (ours, plain))
    )


@triton.jit
def attend_to_narrow_heads(
    queries, keys, values, slopes, offsets, output, log_sum_exps, heads, head_dim, scale,
    BLOCK: tl.constexpr, PADDED_DIM: tl.constexpr,
):  # fmt: skip
    tl.static_assert(PADDED_DIM == 16, "too wide for this card")
    attend(
        queries, keys, values, slopes, offsets, output, log_sum_exps, heads, head_dim, scale,
        BLOCK, PADDED_DIM,
    )  # fmt: skip


@triton.jit
def attend_at_a_slightly_wrong_scale(
    queries, keys, values, slopes, offsets, output, log_sum_exps, heads, head_dim, scale,
    BLOCK: tl.constexpr, PADDED_DIM: tl.constexpr,
):  # fmt: skip
    wrong_scale = scale * 1.002
    attend(
        queries, keys, values, slopes, offsets, output, log_sum_exps, heads, head_dim, wrong_scale,
        BLOCK, PADDED_DIM,
    )  # fmt: skip


@triton.jit
def swapped_key_gradients(
    queries, keys, values, slopes, offsets, log_sum_exps, d_output, mean_d_weights,
    d_keys, d_values, heads, head_dim, scale, BLOCK: tl.constexpr, PADDED_DIM: tl.constexpr,
):  # fmt: skip
    key_gradients(
        queries, keys, values, slopes, offsets, log_sum_exps, d_output, mean_d_weights,
        d_values, d_keys, heads, head_dim, scale, BLOCK, PADDED_DIM,
    )  # fmt: skip


def test_every_triton_op_has_a_sample_and_the_rest_are_the_reference():
    assert set(OP_CHECKS) == set(cuda.__all__)
    assert Kernels("cuda").lstm_scan is reference.lstm_scan


def test_a_sound_kernel_is_checked_once_a_process_and_draws_no_random_number(monkeypatch):
    launched = []
    launch = cuda.memory._launch

    def record_and_launch(kernel, **arguments):
        launched.append(kernel)
        launch(kernel, **arguments)

    monkeypatch.setattr(cuda.memory, "_launch", record_and_launch)
    arguments = scan_arguments()
    generators = [torch.default_generator, *torch.cuda.default_generators]
    before = [generator.get_state() for generator in generators]
    with torch.inference_mode():
        Kernels("cuda").memory_scan(*arguments)
    assert is_fused(Kernels("cuda").memory_scan(*arguments))
    forward = cuda.memory.scan_forward
    backward = cuda.memory.scan_backward
    assert launched == [forward, backward, forward, forward]
    assert all(map(torch.equal, before, (generator.get_state() for generator in generators)))
    assert Kernels("cuda").warnings == []


def test_a_kernel_that_fails_to_compile_at_one_size_gives_way_to_the_reference(monkeypatch):
    monkeypatch.setattr(cuda.attention, "attend", attend_to_narrow_heads)
    earlier = Kernels("cuda")
    ops = Kernels("cuda")
    assert is_fused(ops.causal_attention(*attention_arguments(16)))
    for width in (17, 17, 16, 40):
        assert_attention_is_the_reference(ops, width)
    (warning,) = ops.warnings
    assert "causal_attention failed to compile" in warning and "too wide for this card" in warning
    assert "\n" not in warning
    assert earlier.warnings == Kernels("cuda").warnings == [warning]
    assert Kernels("cpu").warnings == Kernels("reference").warnings == []
    assert is_fused(ops.memory_scan(*scan_arguments()))


@pytest.mark.parametrize(
    ("name", "kernel", "fault"),
    [
        ("attend", attend_at_a_slightly_wrong_scale, "wrong output"),
        ("key_gradients", swapped_key_gradients, "wrong gradient"),
    ],
)
def test_a_wrong_kernel_is_found_even_while_gradients_are_off(name, kernel, fault, monkeypatch):
    monkeypatch.setattr(cuda.attention, name, kernel)
    ops = Kernels("cuda")
    with torch.no_grad():
        ops.causal_attention(*attention_arguments())
    (warning,) = ops.warnings
    assert f"causal_attention gave a {fault}" in warning
    assert_attention_is_the_reference(ops)


@pytest.mark.parametrize(
    ("name", "kernel", "fault"),
    [
        ("attend", attend_to_narrow_heads, "failed to compile"),
        ("key_gradients", swapped_key_gradients, "wrong gradient"),
    ],
)
def test_a_fit_with_a_faulty_kernel_warns_and_learns_as_the_reference(
    name, kernel, fault, monkeypatch
):
    monkeypatch.setattr(cuda.attention, name, kernel)
    config = ModelConfig.of("sakt", {"dim": 32, "heads": 1, "dropout": 0.0})
    faulty, plain = (
        NeuralLearner(
            FitPlan(config=config, max_epochs=2, kernel="reference"), simulated(3, 4), DEVICE
        )
        for _ in range(2)
    )
    faulty.ops = Kernels("cuda")
    np.testing.assert_allclose(faulty.run().predictions, plain.run().predictions, atol=1e-6)
    (warning,) = faulty.warnings
    assert fault in warning and plain.warnings == ()


def test_a_kernel_that_gives_nan_is_wrong(monkeypatch):
    monkeypatch.setattr(
        cuda, "causal_attention", lambda *a: reference.causal_attention(*a) * np.nan
    )
    ops = Kernels("cuda")
    assert_attention_is_the_reference(ops)
    assert "wrong output" in ops.warnings[0]


def test_a_triton_that_cannot_be_imported_gives_way_to_the_reference(monkeypatch):
    monkeypatch.setitem(sys.modules, "ktray.kernels.cuda", None)
    ops = Kernels("cuda")
    assert_attention_is_the_reference(ops)
    assert "ModuleNotFoundError" in ops.warnings[0]


class StickyFault(TorchFunctionMode):
    """As on a GPU: once a launch has faulted, every call of PyTorch raises."""

    dead = False

    def launch(self, *_, **__):
        self.dead = True

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if self.dead:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return function(*args, **(kwargs or {}))


def test_a_fault_that_kills_the_device_is_raised_and_not_warned_of(monkeypatch):
    arguments = attention_arguments()
    ops = Kernels("cuda")
    fault = StickyFault()
    monkeypatch.setattr(cuda.attention, "_launch", fault.launch)
    with pytest.raises(RuntimeError, match="illegal memory access"), fault:
        ops.causal_attention(*arguments)
    assert ops.warnings == []


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_a_full_card_is_not_blamed_on_the_kernel(error, monkeypatch):
    def launch(*_, **__):
        raise error

    ops = Kernels("cuda")
    for _call in ("in the check", "after the check has passed"):
        with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
            patch.setattr(cuda.attention, "_launch", launch)
            ops.causal_attention(*attention_arguments())
        assert is_fused(ops.causal_attention(*attention_arguments()))
    assert ops.warnings == []
