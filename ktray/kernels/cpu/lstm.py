"""An LSTM over packed histories, all of them a step at a time.

The histories are sorted by length, so those that go on at a step are the first few. The input's
share of the gates is a table with a row for each distinct input, plus the response's amounts times
their directions. The amounts stand beside the hidden state, so that one product serves both, and
each panel of its weights stays in the first-level cache for all the histories.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.functions import sigmoid, tanh
from ktray.kernels.cpu.lanes import LANES, ROWS
from ktray.kernels.cpu.layers import outer_products
from ktray.kernels.cpu.moves import (
    load,
    load_part,
    load_tile,
    splat,
    store,
    store_tile,
    sum_lanes,
    zero_tile,
)
from ktray.kernels.cpu.operands import empty, padded, round_up, row_indices, shaped, zeros
from ktray.kernels.cpu.products import product
from ktray.kernels.cpu.shifts import learned_sizes
from ktray.kernels.cpu.threads import add_up, each_in_a_thread, over_histories
from ktray.sequences.packing import Packing


@Kernel
def _forward(
    starts: Integers, going_on: Integers, places: Integers, steps: int, rows: Integers,
    width: int, count: int, gates: Floats, cells: Floats,
    table: Floats, amounts: Floats, panels: Floats, inputs: Floats, stride: int, out: Floats,
) -> None:  # fmt: skip
    """Each response has `count` amounts. A row of `inputs` is a hidden state and those."""
    wide, depth = 4 * width, width + count
    for t in range(steps):
        histories = going_on[t]
        padded_histories = (histories + ROWS - 1) & -ROWS
        gate, x = gates + places[t + 1] * wide, inputs + places[t + 1] * stride
        for r in range(padded_histories):
            i = starts[min(r, histories - 1)] + t  # The padding repeats the last history.
            for c in range(0, width, LANES):
                store(x + (r * stride + c), load(out + (i * width + c)))
            for c in range(0, count, LANES):
                store(x + (r * stride + width + c), load_part(amounts + (i * count + c), count - c))
            for c in range(0, wide, LANES):
                store(gate + (r * wide + c), load(table + (rows[i] * wide + c)))
        for c in range(0, wide, LANES):
            for r in range(0, padded_histories, ROWS):
                corner = gate + (r * wide + c)
                tile = load_tile(corner, wide)
                tile = product(tile, x + r * stride, stride, 1, panels + c * depth, LANES, depth)
                store_tile(corner, wide, tile)
        for r in range(histories):
            before, after = cells + (places[t] + r) * width, cells + (places[t + 1] + r) * width
            for c in range(0, width, LANES):
                at = gate + (r * wide + c)
                i_gate, forget = sigmoid(load(at)), sigmoid(load(at + width))
                new, o_gate = tanh(load(at + 2 * width)), sigmoid(load(at + 3 * width))
                store(at, i_gate)
                store(at + width, forget)
                store(at + 2 * width, new)
                store(at + 3 * width, o_gate)
                store(after + c, i_gate * new + forget * load(before + c))
            for c in range(0, width, LANES):
                hidden = tanh(load(after + c)) * load(gate + (r * wide + 3 * width + c))
                store(out + ((starts[r] + t + 1) * width + c), hidden)


@Kernel
def _backward(
    starts: Integers, going_on: Integers, places: Integers, steps: int, rows: Integers,
    width: int, count: int, gates: Floats, cells: Floats,
    panels: Floats, directions: Floats, learned: int, d_out: Floats,
    d_gates: Floats, d_table: Floats, d_amounts: Floats, d_hidden: Floats, d_cells: Floats,
) -> None:  # fmt: skip
    """The first `learned` amounts get a gradient. `d_hidden` and `d_cells` start at zero."""
    wide = 4 * width
    for t in range(steps - 1, -1, -1):
        histories = going_on[t]
        padded_histories = (histories + ROWS - 1) & -ROWS
        d_step = d_gates + places[t + 1] * wide
        for r in range(histories):
            response = starts[r] + t
            gate, d_gate = gates + (places[t + 1] + r) * wide, d_step + r * wide
            before, after = cells + (places[t] + r) * width, cells + (places[t + 1] + r) * width
            for c in range(0, width, LANES):
                at = r * width + c
                i, f = load(gate + c), load(gate + (width + c))
                g, o = load(gate + (2 * width + c)), load(gate + (3 * width + c))
                squashed = tanh(load(after + c))
                d_h = load(d_out + ((response + 1) * width + c)) + load(d_hidden + at)
                d_cell = load(d_cells + at) + d_h * o * (1.0 - squashed * squashed)
                store(d_gate + c, d_cell * g * i * (1.0 - i))
                store(d_gate + (width + c), d_cell * load(before + c) * f * (1.0 - f))
                store(d_gate + (2 * width + c), d_cell * i * (1.0 - g * g))
                store(d_gate + (3 * width + c), d_h * squashed * o * (1.0 - o))
                store(d_cells + at, d_cell * f)
            sums = d_table + rows[response] * wide
            for c in range(0, wide, LANES):
                store(sums + c, load(sums + c) + load(d_gate + c))
            for k in range(learned):
                total = splat(0.0)
                for c in range(0, wide, LANES):
                    total += load(d_gate + c) * load(directions + (k * wide + c))
                d_amounts[response * learned + k] = sum_lanes(total)
        for c in range(histories * wide, padded_histories * wide, LANES):
            store(d_step + c, splat(0.0))
        for c in range(0, width, LANES):
            for r in range(0, padded_histories, ROWS):
                d_rows = d_step + r * wide
                tile = product(zero_tile(), d_rows, wide, 1, panels + c * wide, LANES, wide)
                store_tile(d_hidden + (r * width + c), width, tile)


@dataclass(frozen=True)
class _Scan:
    """Some histories' steps, and the states at each of them."""

    layout: tuple[Any, ...]  # the kernels' first four arguments
    first_place: int  # The rows before it hold the cells' zeros.
    gates: Tensor  # [places, 4 · width]
    cells: Tensor  # [places, width], after the step
    inputs: Tensor  # [places, stride]

    @classmethod
    def of(
        cls, starts: np.ndarray, lengths: np.ndarray, width: int, count: int, keep: bool
    ) -> Self:
        order = np.argsort(-lengths, kind="stable")
        steps = int(lengths.max()) - 1  # A history's last response takes none.
        going_on = np.searchsorted(-lengths[order], -np.arange(1, steps + 1), "left")
        most = round_up(len(lengths), ROWS)
        if keep:
            places = np.cumsum([0, most, *((going_on + ROWS - 1) & -ROWS)])
        else:  # With no backward pass to come, two steps' states are used in turn.
            places = np.append(np.arange(steps + 1) % 2, 2) * most
        layout = (*map(torch.from_numpy, (starts[order], going_on, places)), steps)
        size = int(places[-1])
        cells = empty(size, width)
        cells[:most] = 0
        inputs = empty(size, width + round_up(count, LANES))
        return cls(layout, most, empty(size, 4 * width), cells, inputs)


def _panels(matrix: Tensor) -> Tensor:
    """[depth, columns] → [columns / LANES, depth, LANES]: the order in which a product reads."""
    return matrix.unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()


class _Lstm(torch.autograd.Function):
    """On a table [inputs, 4 · width] and weights [width + amounts, 4 · width]."""

    @staticmethod
    def forward(
        ctx: Any, packing: Packing, keep: bool, rows: Tensor, table: Tensor, weight: Tensor,
        *amounts: Tensor,
    ) -> Tensor:  # fmt: skip
        width = weight.size(1) // 4
        count = len(weight) - width
        joined = torch.cat(amounts, 1) if amounts else empty(0)
        panels = _panels(weight)
        starts = packing.offsets.numpy()[:-1]
        out = empty(packing.responses, width)
        out.numpy()[starts] = 0

        def scan(first: int, last: int) -> _Scan:
            part = _Scan.of(starts[first:last], packing.lengths[first:last], width, count, keep)
            states = *part.layout, rows, width, count, part.gates, part.cells
            _forward(*states, table, joined, panels, part.inputs, part.inputs.size(1), out)
            return part

        ctx.scans = over_histories(scan, packing.lengths * weight.numel())
        ctx.inputs = len(table)
        ctx.sizes = [amount.size(1) for amount in amounts]
        ctx.save_for_backward(rows, weight)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        wide = weight.size(1)
        width = wide // 4
        needed = ctx.needs_input_grad[5:]
        learned = learned_sizes(ctx.sizes, needed)
        d_amounts = zeros(len(rows), sum(learned))
        shared = _panels(weight[:width].T), weight[width:], sum(learned), d_out.contiguous()

        def scan_back(part: _Scan) -> tuple[Tensor, ...]:
            d_gates = empty(*part.gates.shape)
            d_table = zeros(ctx.inputs, wide)
            carried = zeros(2, part.first_place, width)
            states = *part.layout, rows, width, len(weight) - width, part.gates, part.cells
            _backward(*states, *shared, d_gates, d_table, d_amounts, *carried)
            d_weight, _ = outer_products(part.inputs, d_gates, part.first_place, len(d_gates))
            return d_table, d_weight

        d_table, d_weight = add_up(each_in_a_thread(scan_back, ctx.scans))
        each = d_amounts.split(learned, 1) if learned else ()
        without = [None] * (len(needed) - len(each))
        return None, None, None, d_table, d_weight[: len(weight)], *each, *without


def lstm_scan(
    layer: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, *shift: Tensor
) -> Tensor:
    """A one-layer, batch-first LSTM's output before each response: zeros before the first."""
    dim = layer.hidden_size
    width = round_up(dim, LANES)

    def in_whole_vectors(gates: Tensor, height: int) -> Tensor:
        return padded(gates.unflatten(1, (4, dim)), height, 4, width).flatten(1)

    from_input, from_hidden, *biases = layer.parameters()
    gates = functional.linear(table, from_input, biases[0] + biases[1] if biases else None)
    gates = in_whole_vectors(gates, len(gates))
    weight = in_whole_vectors(from_hidden.T, width)
    amounts = [shaped(amount, packing.responses, amount.size(1)) for amount in shift[1:]]
    if amounts:
        count = sum(amount.size(1) for amount in amounts)
        directions = functional.linear(shaped(shift[0], count, table.size(1)), from_input)
        weight = torch.cat([weight, in_whole_vectors(directions, count)])
    keep = torch.is_grad_enabled() and any(x.requires_grad for x in (gates, weight, *amounts))
    rows = row_indices(rows, packing.responses, gates)
    out = _Lstm.apply(packing, keep, rows, gates, weight, *amounts)
    return out if dim == width else out[:, :dim]
