"""Each fused CPU op against its reference, run in float64, on outputs and every gradient."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from ktray.kernels import cpu, reference
from ktray.kernels.cpu import elementwise, layers, threads
from ktray.sequences.packing import Packing

SIZES = [1, 3, 50, 65, 200]
LENGTHS = [1, 2, 17, 1, 16, 33, 5, 201, 15]
PACKING = Packing.of(np.array(LENGTHS))
RESPONSES = sum(LENGTHS)
TOLERANCE = 3e-6  # of a tensor's largest element: about 25 float32 roundings


@pytest.fixture(autouse=True)
def fused_at_any_size(monkeypatch):
    monkeypatch.setattr(threads, "MIN_SHARE_COST", 1)
    monkeypatch.setattr(layers, "MIN_MULTIPLICATIONS", 1)
    torch.manual_seed(0)


@pytest.fixture(params=[1, 2], ids=["1 thread", "2 threads"])
def thread_count(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: request.param)


def in_precision(argument, dtype):
    if isinstance(argument, nn.Module):
        return copy.deepcopy(argument).to(dtype)
    if isinstance(argument, torch.Tensor) and argument.is_floating_point():
        return argument.detach().to(dtype).requires_grad_()
    return argument


def output_and_gradients(op, arguments, dtype):
    arguments = [in_precision(argument, dtype) for argument in arguments]
    leaves = [a for a in arguments if getattr(a, "requires_grad", False)]
    leaves += [p for a in arguments if isinstance(a, nn.Module) for p in a.parameters()]
    torch.manual_seed(1)
    out = op(*arguments)
    upstream = torch.randn(*out.shape, 2, generator=torch.Generator().manual_seed(2))[..., 0]
    gradients = torch.autograd.grad(out, leaves, upstream.to(dtype), materialize_grads=True)
    return [out.detach(), *gradients]


def assert_matches(name, *arguments, tolerance=TOLERANCE):
    """Compare a fused op's output and gradients with its reference's, on one thread and on two."""
    expected = output_and_gradients(getattr(reference, name), arguments, torch.float64)
    scales = [max(float(exact.abs().max()), 0.1) for exact in expected]
    if name.endswith("attention"):
        # A head's gradient sums a signed term for each query and key. They cancel and their
        # rounding errors do not, in float32's reference as much as here.
        scales[-1] = max(scales[-1], float((arguments[-1].lengths ** 2 / 2).sum()) ** 0.5)
    for count in (1, 2):
        with mock.patch.object(torch, "get_num_threads", return_value=count):
            got = output_and_gradients(getattr(cpu, name), arguments, torch.float32)
        for ours, exact, scale in zip(got, expected, scales, strict=True):
            torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance * scale)


def strided(x):
    """Return a copy of `x` that is not contiguous."""
    return torch.stack([x, x], -1)[..., 0]


def scan_arguments(slots, dim, sharpness=1.0, packing=PACKING):
    return (
        (sharpness * torch.randn(7, slots)).softmax(1),
        (sharpness * torch.randn(11, dim)).sigmoid(),
        (sharpness * torch.randn(11, dim)).tanh(),
        torch.randn(slots, dim),
        torch.randint(7, (packing.responses,)),
        torch.randint(11, (packing.responses,)),
        packing,
    )


def readout_arguments(dim, scale=1.0, rate=0.0):
    rows = torch.randint(7, (RESPONSES,))
    matrix = torch.randn(dim, 16) / 4
    table = scale * torch.randn(7, dim)
    return torch.randn(RESPONSES, 16), matrix, table, rows, nn.Linear(dim, 1), rate


def attention_inputs(heads, width, count=RESPONSES):
    return *torch.randn(3, count, heads * width), torch.rand(heads)


def norm_arguments(dim, rate=0.0):
    norm = nn.LayerNorm(dim)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    return torch.randn(RESPONSES, dim), torch.randn(RESPONSES, dim), norm, rate


def lstm_arguments(dim, scale=1.0, packing=PACKING):
    rows = torch.randint(11, (packing.responses,))
    return nn.LSTM(5, dim, batch_first=True), scale * torch.randn(11, 5), rows, packing


def shift_arguments(dim, sizes, count=RESPONSES):
    """Return the directions, and then a tensor of amounts of each size."""
    directions = torch.randn(sum(sizes), dim) / sum(sizes) ** 0.5
    return directions, *(torch.randn(count, size) for size in sizes)


def shifted_arguments(dim, sizes, activation="", count=RESPONSES):
    table = torch.randn(7, dim)
    rows = torch.randint(7, (count,))
    return table, rows, activation, *shift_arguments(dim, sizes, count)


EXAMPLES = {
    "shifted_rows": lambda: shifted_arguments(32, (2, 5), "tanh"),
    "gather": lambda: (torch.randn(7, 19), torch.randint(7, (RESPONSES,))),
    "linear": lambda: (torch.randn(RESPONSES, 16), nn.Linear(16, 48), "tanh"),
    "memory_scan": lambda: scan_arguments(8, 32),
    "tanh_readout": lambda: readout_arguments(32),
    "causal_attention": lambda: (*attention_inputs(2, 8), PACKING),
    "monotonic_attention": lambda: (*attention_inputs(2, 8), 1, PACKING),
    "lstm_scan": lambda: lstm_arguments(16),
    "relu_dropout": lambda: (torch.randn(RESPONSES, 19), 0.0),
    "residual_norm": lambda: norm_arguments(32),
}


@pytest.mark.parametrize(("slots", "dim"), [(1, 1), (3, 200), (50, 65), (65, 3), (200, 50)])
def test_memory_scan_matches_the_reference(slots, dim):
    assert_matches("memory_scan", *scan_arguments(slots, dim))


def test_memory_scan_with_gates_that_erase_a_slot_entirely():
    arguments = scan_arguments(5, 19, sharpness=200.0)
    assert (arguments[0] == 1).any() and (arguments[1] == 1).any()
    assert_matches("memory_scan", *arguments)


def test_memory_scan_over_a_long_history():
    assert_matches("memory_scan", *scan_arguments(5, 3, packing=Packing.of(np.array([2000]))))


def test_memory_scan_keeps_nothing_but_its_inputs_for_the_backward_pass(thread_count):
    arguments = [in_precision(a, torch.float32) for a in scan_arguments(32, 64)]
    saved = cpu.memory_scan(*arguments).grad_fn.saved_tensors
    assert [t.data_ptr() for t in saved] == [t.data_ptr() for t in arguments[:-1]]


@pytest.mark.parametrize("rows", [1, 8, 9, 23, RESPONSES])
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 16), (48, 32), (64, 80), (256, 16), (3, 50)])
@pytest.mark.parametrize("activation", ["", "sigmoid", "tanh"])
def test_linear_matches_the_reference(rows, inputs, outputs, activation):
    layer = nn.Linear(inputs, outputs, bias=rows != 9)
    assert_matches("linear", torch.randn(rows, inputs), layer, activation)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_linear_with_saturated_gates(activation):
    layer = nn.Linear(16, 32)
    layer.bias.data[::2] = 200 * torch.randn(16).sign()
    assert_matches("linear", torch.randn(RESPONSES, 16), layer, activation)


@pytest.mark.parametrize("dim", [*SIZES, 48])
@pytest.mark.parametrize("scale", [1.0, 100.0])
def test_tanh_readout_matches_the_reference(dim, scale):
    assert_matches("tanh_readout", *readout_arguments(dim, scale))


@pytest.mark.parametrize("shape", [(), (2, 3), *((dim,) for dim in SIZES)])
def test_gather_matches_the_reference(shape):
    assert_matches("gather", torch.randn(7, *shape), torch.randint(6, (RESPONSES,)))


@pytest.mark.parametrize(
    ("dim", "sizes", "count"),
    [
        (1, (1,), 1),
        (3, (2, 16), 32),
        (50, (1, 8, 37), 33),
        (65, (9,), RESPONSES),
        (200, (2,), RESPONSES),
    ],
)
@pytest.mark.parametrize("activation", ["", "sigmoid", "tanh", "relu"])
def test_shifted_rows_matches_the_reference(dim, sizes, count, activation):
    assert_matches("shifted_rows", *shifted_arguments(dim, sizes, activation, count))


@pytest.mark.parametrize("learned", [(), (0,), (1,), (0, 2)])
def test_shifted_rows_when_only_some_amounts_need_a_gradient(learned):
    table, rows, _, directions, *amounts = shifted_arguments(19, (2, 3, 4))
    leaves = [directions.requires_grad_()]
    leaves += [amounts[index].requires_grad_() for index in learned]
    outs = (ops.shifted_rows(table, rows, "tanh", directions, *amounts) for ops in (cpu, reference))
    ours, exact = (torch.autograd.grad(out.mean(0).sum(), leaves) for out in outs)
    torch.testing.assert_close(ours, exact, rtol=0, atol=TOLERANCE)


HEADS = [(1, 1), (2, 3), (8, 4), (4, 16), (2, 50), (1, 65), (1, 200)]


@pytest.mark.parametrize(("heads", "width"), HEADS)
def test_causal_attention_matches_the_reference(heads, width):
    assert_matches("causal_attention", *attention_inputs(heads, width), PACKING)


@pytest.mark.parametrize(("heads", "width"), HEADS)
@pytest.mark.parametrize("lag", [0, 1])
def test_monotonic_attention_matches_the_reference(heads, width, lag):
    assert_matches("monotonic_attention", *attention_inputs(heads, width), lag, PACKING)


@pytest.mark.parametrize(("name", "lag"), [("causal_attention", []), ("monotonic_attention", [1])])
def test_attention_with_scores_that_would_overflow_exp(name, lag):
    queries, keys, values, decay = attention_inputs(2, 4)
    # Scores reach 300, where float32's spacing is 3e-5; a weight inherits that relative error.
    arguments = 7 * queries, 7 * keys, values, decay, *lag, PACKING
    assert_matches(name, *arguments, tolerance=3e-5)


@pytest.mark.parametrize("dim", SIZES)
def test_lstm_scan_matches_the_reference(dim):
    assert_matches("lstm_scan", *lstm_arguments(dim))


@pytest.mark.parametrize("dim", [3, 16, 50])
def test_lstm_scan_of_shifted_inputs(dim):
    assert_matches("lstm_scan", *lstm_arguments(dim), *shift_arguments(5, (2, 11)))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2}),
        (nn.LSTM, {"proj_size": 4}),
        (nn.LSTM, {"bidirectional": True}),
        (nn.GRU, {}),
    ],
)
def test_lstm_scan_uses_all_of_a_layer_that_the_kernel_does_not_cover(kind, options):
    _, *inputs = lstm_arguments(16)
    assert_matches("lstm_scan", kind(5, 16, batch_first=True, **options), *inputs)


def test_lstm_scan_with_saturated_gates():
    layer, table, rows, packing = lstm_arguments(19)
    layer.bias_ih_l0.data[::3] = 200 * torch.randn(26).sign()
    assert_matches("lstm_scan", layer, table, rows, packing)


def test_a_batch_of_one_response_matches_the_reference():
    one = Packing.of(np.array([1]))
    assert_matches("memory_scan", *scan_arguments(3, 3, packing=one))
    assert_matches("lstm_scan", *lstm_arguments(3, packing=one))
    assert_matches("causal_attention", *attention_inputs(2, 3, 1), one)
    assert_matches("monotonic_attention", *attention_inputs(2, 3, 1), 1, one)


@pytest.mark.parametrize("dim", SIZES)
def test_residual_norm_matches_the_reference(dim):
    assert_matches("residual_norm", *norm_arguments(dim))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_dropout_is_independent_between_elements_rows_and_calls(rate, thread_count):
    first, second = (cpu.dropout(torch.ones(4000, 64), rate) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = first == 0
    independent_masks = [dropped.roll(1, 0), dropped.roll(1, 1), dropped.roll(16, 1), second == 0]
    events_and_chances = [(dropped, rate)]
    events_and_chances += [(dropped & other, rate**2) for other in independent_masks]
    for event, chance in events_and_chances:
        share = event.float().mean().item()
        assert share == pytest.approx(chance, abs=4 * (chance / dropped.numel()) ** 0.5)


@pytest.mark.parametrize("dim", SIZES)
def test_ops_with_dropout_match_the_reference_given_the_same_mask(dim, monkeypatch):
    def same_mask(x, rate):
        return x * cpu.dropout(torch.ones(x.shape), rate)

    monkeypatch.setattr(reference, "dropout", same_mask)
    assert_matches("dropout", torch.randn(RESPONSES, dim), 0.3)
    assert_matches("relu_dropout", torch.randn(RESPONSES, dim), 0.3)
    assert_matches("tanh_readout", *readout_arguments(dim, rate=0.3))
    assert_matches("residual_norm", *norm_arguments(dim, rate=0.3))


@pytest.mark.parametrize("name", EXAMPLES)
def test_inputs_need_not_be_contiguous(name):
    assert_matches(name, *(strided(a) if torch.is_tensor(a) else a for a in EXAMPLES[name]()))


@pytest.mark.parametrize("name", EXAMPLES)
def test_repeating_an_op_gives_the_same_bits_with_or_without_gradients(name, thread_count):
    op = getattr(cpu, name)
    arguments = EXAMPLES[name]()
    first, second = (output_and_gradients(op, arguments, torch.float32) for _ in range(2))
    assert all(map(torch.equal, first, second))
    with torch.no_grad():
        assert torch.equal(op(*arguments), first[0])


@pytest.mark.parametrize("name", EXAMPLES)
def test_nan_in_any_input_reaches_the_output(name, thread_count):
    arguments = EXAMPLES[name]()
    for index, argument in enumerate(arguments):
        if torch.is_tensor(argument) and argument.is_floating_point():
            spoiled = list(arguments)
            spoiled[index] = argument.clone()
            spoiled[index][len(argument) // 2] = float("nan")
            out, *_ = output_and_gradients(getattr(cpu, name), spoiled, torch.float32)
            assert out.isnan().any()


@pytest.mark.parametrize("row", [-1, 7])
def test_a_row_outside_the_table_is_an_error(row, thread_count):
    arguments = scan_arguments(3, 3)
    *_, exercise_rows, _interaction_rows, _packing = arguments
    exercise_rows[5] = row
    with pytest.raises(IndexError, match="table of 7 rows"):
        cpu.memory_scan(*arguments)


def test_a_wrong_shape_or_precision_is_an_error(thread_count):
    with pytest.raises(ValueError, match="shape"):
        cpu.causal_attention(*attention_inputs(2, 4, RESPONSES - 1), PACKING)
    with pytest.raises(TypeError, match="float64"):
        cpu.dropout(torch.ones(3, dtype=torch.float64), 0.5)


def test_calling_a_kernel_with_a_misnamed_argument_is_an_error():
    x = torch.ones(3)
    with pytest.raises(TypeError, match=r"'end', 'stop'"):
        elementwise._relu_dropout_backward(out=x, d_out=x, d_x=x, scale=1.0, start=0, end=3)


@pytest.mark.parametrize("dim", SIZES)
@pytest.mark.parametrize("layout", [torch.clone, strided])
def test_adamw_rows_matches_the_reference(dim, layout, thread_count):
    start = torch.randn(40, dim), torch.zeros(40, dim), torch.zeros(40, dim)
    ours = [layout(x) for x in start]
    exact = [x.double() for x in start]
    settings = {"learning_rate": 0.01, "weight_decay": 0.1, "betas": (0.9, 0.999), "eps": 1e-8}
    for step in range(1, 5):
        rows = torch.randint(30, (25,))
        gradient = torch.randn(25, dim)
        cpu.adamw_rows(*ours, rows, gradient, step=step, **settings)
        reference.adamw_rows(*exact, rows, gradient.double(), step=step, **settings)
    for got, expected in zip(ours, exact, strict=True):
        torch.testing.assert_close(got.double(), expected, rtol=1e-6, atol=1e-7)
    assert torch.equal(ours[0][30:], start[0][30:])
