"""Fused `reference.lstm_scan`: an LSTM that advances all of a batch's histories a step at a time.

The histories are sorted longest first, so those still *active* at a step are the first few. Step t
reads response t of each active history, and writes the output for response t + 1.

At each step, before their activations,

    gates = table[rows] + [hidden state, amounts] @ weight

The table holds the input's contribution to the gates, with a row for each distinct input. A
response's item and features add `amounts @ directions` to that input: *directions* are learned
vectors, and *amounts* are the response's coefficients for them. The amounts stand beside the hidden
state, so one product serves both. Its weight is stored as *panels* of LANES (16) columns, each of
which stays in the first-level cache for all histories.

A row of gates holds four runs of `width` floats, in PyTorch's order: the input gate, the forget
gate, the candidate cell and the output gate. `width` is the hidden size, rounded up to a multiple
of LANES.

Kernels see tensors as bare pointers, and `load` and `store` move LANES floats at once. Products are
computed in *tiles* [TILE_ROWS, LANES], so the active histories are padded to a multiple of
TILE_ROWS. Each thread takes a *share* of the histories. `d_x` is the gradient of `x`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.kernels import reference
from ktray.kernels.cpu.compiling import Floats, Integers, Kernel
from ktray.kernels.cpu.layers import parameter_gradients
from ktray.kernels.cpu.loads import (
    broadcast,
    load,
    load_partial,
    load_tile,
    store,
    store_tile,
    zero_tile,
)
from ktray.kernels.cpu.operands import empty, pad_to, require_rows, require_shape, round_up, zeros
from ktray.kernels.cpu.products import tile_product
from ktray.kernels.cpu.reductions import sum_lanes
from ktray.kernels.cpu.shifts import LearnedAmounts
from ktray.kernels.cpu.simd import LANES, TILE_ROWS, align_up
from ktray.kernels.cpu.threads import parallel_map, parallel_over_histories, sum_shares
from ktray.kernels.cpu.vector_math import sigmoid, tanh
from ktray.sequences.packing import Packing

GATES = 4


@Kernel
def _forward(
    history_starts: Integers,  # [histories]: each history's first response
    active_counts: Integers,  # [steps]: how many histories take each step
    step_offsets: Integers,  # [steps + 2]: entry t + 1 is step t's first row in the next three
    gates: Floats,  # output [state rows, GATES · width]: after their activations
    cells: Floats,  # output [state rows, width]; the rows from step_offsets[0] start at zero
    inputs: Floats,  # output [state rows, input_width]: the hidden state, then the amounts
    table: Floats,  # [table rows, GATES · width]
    rows: Integers,  # [responses]
    amounts: Floats,  # [responses, amount_count]
    weight_panels: Floats,  # the weight [width + amount_count, GATES · width], as panels
    out: Floats,  # output [responses, width]: the hidden state before each response
    steps: int,
    width: int,
    amount_count: int,
    input_width: int,
) -> None:
    """Run the LSTM over one thread's histories.

    In `out`, the row of each history's first response must already be zero: it is the first state.
    """
    gates_width = GATES * width
    depth = width + amount_count
    for t in range(steps):
        active = active_counts[t]
        padded_active = align_up(active, TILE_ROWS)
        step_gates = gates + step_offsets[t + 1] * gates_width
        step_inputs = inputs + step_offsets[t + 1] * input_width

        # Collect each history's hidden state and amounts, and start its gates at its table row.
        for h in range(padded_active):
            response = history_starts[min(h, active - 1)] + t  # Padding repeats the last history.
            for c in range(0, width, LANES):
                store(step_inputs + (h * input_width + c), load(out + (response * width + c)))
            for c in range(0, amount_count, LANES):
                amount = load_partial(amounts + (response * amount_count + c), amount_count - c)
                store(step_inputs + (h * input_width + width + c), amount)
            for c in range(0, gates_width, LANES):
                from_table = load(table + (rows[response] * gates_width + c))
                store(step_gates + (h * gates_width + c), from_table)

        # step_gates += step_inputs @ weight, one panel of the weight at a time.
        for c in range(0, gates_width, LANES):
            for h in range(0, padded_active, TILE_ROWS):
                corner = step_gates + (h * gates_width + c)
                tile = tile_product(
                    addend=load_tile(corner, gates_width),
                    a=step_inputs + h * input_width,
                    a_row_stride=input_width,
                    a_column_stride=1,
                    b=weight_panels + c * depth,
                    b_row_stride=LANES,
                    depth=depth,
                )
                store_tile(corner, gates_width, tile)

        # Activate the gates in place, update the cell, and write the next hidden state.
        for h in range(active):
            old_cell = cells + (step_offsets[t] + h) * width
            new_cell = cells + (step_offsets[t + 1] + h) * width
            for c in range(0, width, LANES):
                gate = step_gates + (h * gates_width + c)
                input_gate = sigmoid(load(gate))
                forget_gate = sigmoid(load(gate + width))
                candidate = tanh(load(gate + 2 * width))
                output_gate = sigmoid(load(gate + 3 * width))
                store(gate, input_gate)
                store(gate + width, forget_gate)
                store(gate + 2 * width, candidate)
                store(gate + 3 * width, output_gate)
                store(new_cell + c, input_gate * candidate + forget_gate * load(old_cell + c))
            for c in range(0, width, LANES):
                tanh_cell = tanh(load(new_cell + c))
                output_gate = load(step_gates + (h * gates_width + 3 * width + c))
                next_response = history_starts[h] + t + 1
                store(out + (next_response * width + c), tanh_cell * output_gate)


@Kernel
def _backward(
    history_starts: Integers,  # [histories]: each history's first response
    active_counts: Integers,  # [steps]: how many histories take each step
    step_offsets: Integers,  # [steps + 2]: entry t + 1 is step t's first row in the next two
    gates: Floats,  # [state rows, GATES · width]: from the forward pass, after their activations
    cells: Floats,  # [state rows, width]: from the forward pass, after each step
    rows: Integers,  # [responses]
    transposed_panels: Floats,  # the hidden state's weightᵀ [GATES · width, width], as panels
    directions: Floats,  # the amounts' weight [amounts, GATES · width]
    d_out: Floats,  # [responses, width]
    d_gates: Floats,  # output [state rows, GATES · width]: before the gates' activations
    d_table: Floats,  # added to: [table rows, GATES · width]
    d_amounts: Floats,  # output [responses, learned_count]
    d_hiddens: Floats,  # scratch [padded histories, width], zero at first: from the later steps
    d_cells: Floats,  # scratch, as d_hiddens
    steps: int,
    width: int,
    learned_count: int,  # how many of the first amounts get a gradient
) -> None:
    """Backpropagate through time over one thread's histories, from the last step to the first.

    The weight's gradient is left to the caller, which computes it from `d_gates`.
    """
    gates_width = GATES * width
    for t in range(steps - 1, -1, -1):
        active = active_counts[t]
        padded_active = align_up(active, TILE_ROWS)
        d_step_gates = d_gates + step_offsets[t + 1] * gates_width
        for h in range(active):
            response = history_starts[h] + t
            gate = gates + (step_offsets[t + 1] + h) * gates_width
            d_gate = d_step_gates + h * gates_width
            old_cell = cells + (step_offsets[t] + h) * width
            new_cell = cells + (step_offsets[t + 1] + h) * width

            # Go back through hidden = o · tanh(new_cell) and new_cell = i · g + f · old_cell.
            for c in range(0, width, LANES):
                element = h * width + c
                i = load(gate + c)  # input gate
                f = load(gate + (width + c))  # forget gate
                g = load(gate + (2 * width + c))  # candidate cell
                o = load(gate + (3 * width + c))  # output gate
                tanh_cell = tanh(load(new_cell + c))
                d_hidden = load(d_out + ((response + 1) * width + c)) + load(d_hiddens + element)
                d_cell = load(d_cells + element) + d_hidden * o * (1.0 - tanh_cell * tanh_cell)
                store(d_gate + c, d_cell * g * i * (1.0 - i))
                store(d_gate + (width + c), d_cell * load(old_cell + c) * f * (1.0 - f))
                store(d_gate + (2 * width + c), d_cell * i * (1.0 - g * g))
                store(d_gate + (3 * width + c), d_hidden * tanh_cell * o * (1.0 - o))
                store(d_cells + element, d_cell * f)

            # Pass the gates' gradient on to the response's table row and amounts.
            d_table_row = d_table + rows[response] * gates_width
            for c in range(0, gates_width, LANES):
                store(d_table_row + c, load(d_table_row + c) + load(d_gate + c))
            for k in range(learned_count):
                total = broadcast(0.0)
                for c in range(0, gates_width, LANES):
                    total += load(d_gate + c) * load(directions + (k * gates_width + c))
                d_amounts[response * learned_count + k] = sum_lanes(total)

        # The rows that pad the active histories to whole tiles have no gradient.
        for element in range(active * gates_width, padded_active * gates_width, LANES):
            store(d_step_gates + element, broadcast(0.0))

        # d_hiddens = d_step_gates @ weightᵀ, for the step before this one.
        for c in range(0, width, LANES):
            for h in range(0, padded_active, TILE_ROWS):
                tile = tile_product(
                    addend=zero_tile(),
                    a=d_step_gates + h * gates_width,
                    a_row_stride=gates_width,
                    a_column_stride=1,
                    b=transposed_panels + c * gates_width,
                    b_row_stride=LANES,
                    depth=gates_width,
                )
                store_tile(d_hiddens + (h * width + c), width, tile)


@dataclass(frozen=True)
class _ScanState:
    """The schedule of one thread's histories, and the LSTM's state at each step.

    `gates`, `cells` and `inputs` are laid out by step. Step t has a row for each active history,
    padded to a multiple of TILE_ROWS, from row `step_offsets[t + 1]`. The `padded_histories` rows
    before step 0 hold the initial cells, which are zero.
    """

    history_starts: Tensor  # [histories]: each history's first response, longest history first
    active_counts: Tensor  # [steps]: how many histories take each step
    step_offsets: Tensor  # [steps + 2]: 0, the first row of each step, and the number of rows
    steps: int
    padded_histories: int
    gates: Tensor  # [state rows, GATES · width], after their activations
    cells: Tensor  # [state rows, width], after the step
    inputs: Tensor  # [state rows, input_width]: the hidden state before the step, then the amounts

    @classmethod
    def allocate(
        cls,
        starts: np.ndarray,
        lengths: np.ndarray,
        width: int,
        amount_count: int,
        needs_backward: bool,
    ) -> Self:
        """Schedule the histories with these first responses and lengths, and allocate buffers.

        For example, the lengths [2, 4] take three steps, with `active_counts` [2, 1, 1]. Every
        step's state is kept only if `needs_backward`.
        """
        longest_first = np.argsort(-lengths, kind="stable")
        steps = int(lengths.max()) - 1  # No output depends on a history's last response.
        # Step t is taken by the histories longer than t + 1. Negated, the lengths are ascending.
        active_counts = np.searchsorted(-lengths[longest_first], -np.arange(1, steps + 1), "left")
        padded_histories = round_up(len(lengths), TILE_ROWS)
        if needs_backward:
            step_offsets = np.cumsum([0, padded_histories, *round_up(active_counts, TILE_ROWS)])
        else:
            # Only the previous step's state is needed, so the steps alternate between two places.
            alternating = np.arange(steps + 1) % 2 * padded_histories
            step_offsets = np.append(alternating, 2 * padded_histories)

        state_rows = int(step_offsets[-1])
        cells = empty(state_rows, width)
        cells[:padded_histories] = 0
        return cls(
            history_starts=torch.from_numpy(starts[longest_first]),
            active_counts=torch.from_numpy(active_counts),
            step_offsets=torch.from_numpy(step_offsets),
            steps=steps,
            padded_histories=padded_histories,
            inputs=empty(state_rows, width + round_up(amount_count, LANES)),
            gates=empty(state_rows, GATES * width),
            cells=cells,
        )


def _to_panels(matrix: Tensor) -> Tensor:
    """Rearrange [depth, columns] as [columns / LANES, depth, LANES], the order a product reads."""
    return matrix.unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()


class _Lstm(torch.autograd.Function):
    """The LSTM whose gates are `table[rows] + [hidden state, amounts] @ weight`."""

    @staticmethod
    def forward(
        ctx: Any,
        packing: Packing,
        needs_backward: bool,
        rows: Tensor,  # [responses]
        table: Tensor,  # [table rows, GATES · width]
        weight: Tensor,  # [width + amount_count, GATES · width]
        *amounts: Tensor,  # [responses, any] each, with amount_count columns in all
    ) -> Tensor:
        width = weight.size(1) // GATES
        amount_count = len(weight) - width
        joined_amounts = torch.cat(amounts, 1) if amounts else empty(0)
        weight_panels = _to_panels(weight)
        history_starts = packing.offsets.numpy()[:-1]
        out = empty(packing.responses, width)
        out.numpy()[history_starts] = 0  # the hidden state before a history's first response

        def run_share(start: int, stop: int) -> _ScanState:
            state = _ScanState.allocate(
                starts=history_starts[start:stop],
                lengths=packing.lengths[start:stop],
                width=width,
                amount_count=amount_count,
                needs_backward=needs_backward,
            )
            _forward(
                history_starts=state.history_starts,
                active_counts=state.active_counts,
                step_offsets=state.step_offsets,
                gates=state.gates,
                cells=state.cells,
                inputs=state.inputs,
                table=table,
                rows=rows,
                amounts=joined_amounts,
                weight_panels=weight_panels,
                out=out,
                steps=state.steps,
                width=width,
                amount_count=amount_count,
                input_width=state.inputs.size(1),
            )
            return state

        # Each thread's gates and cells are kept for the backward pass.
        ctx.states = parallel_over_histories(run_share, costs=packing.lengths * weight.numel())
        ctx.save_for_backward(rows, weight)
        ctx.table_shape = table.shape
        ctx.learned_amounts = LearnedAmounts(amounts)  # those that need a gradient
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        width = weight.size(1) // GATES
        transposed_panels = _to_panels(weight[:width].T)
        directions = weight[width:]
        d_out = d_out.contiguous()
        d_amounts = zeros(len(rows), ctx.learned_amounts.count)

        def run_share(state: _ScanState) -> tuple[Tensor, ...]:
            d_gates = empty(*state.gates.shape)
            d_table = zeros(*ctx.table_shape)
            _backward(
                history_starts=state.history_starts,
                active_counts=state.active_counts,
                step_offsets=state.step_offsets,
                gates=state.gates,
                cells=state.cells,
                rows=rows,
                transposed_panels=transposed_panels,
                directions=directions,
                d_out=d_out,
                d_gates=d_gates,
                d_table=d_table,
                d_amounts=d_amounts,
                d_hiddens=zeros(state.padded_histories, width),
                d_cells=zeros(state.padded_histories, width),
                steps=state.steps,
                width=width,
                learned_count=ctx.learned_amounts.count,
            )
            # d_weight = inputsᵀ @ d_gates, skipping the rows before step 0. `parameter_gradients`
            # returns (its first argument)ᵀ @ (its second), and a bias's gradient, which is unused.
            d_weight, _ = parameter_gradients(
                state.inputs, d_gates, start=state.padded_histories, stop=len(d_gates)
            )
            return d_table, d_weight

        d_table, d_padded_weight = sum_shares(parallel_map(run_share, ctx.states))
        d_weight = d_padded_weight[: len(weight)]  # without the rows for the amounts' padding
        return None, None, None, d_table, d_weight, *ctx.learned_amounts.split_gradient(d_amounts)


def lstm_scan(
    layer: nn.LSTM, table: Tensor, rows: Tensor, packing: Packing, *shift: Tensor
) -> Tensor:
    """Return an LSTM's hidden state before each response: [responses, hidden size].

    The inputs are `table[rows]`, and the state before a history's first response is zero. If given,
    `shift` is `(directions, *amounts)`, and `cat(amounts, 1) @ directions` is added to the inputs.
    """
    is_one_plain_layer = layer.num_layers == 1 and not layer.bidirectional and not layer.proj_size
    if not (isinstance(layer, nn.LSTM) and is_one_plain_layer):
        return reference.lstm_scan(layer, table, rows, packing, *shift)
    dim = layer.hidden_size
    width = round_up(dim, LANES)

    def pad_each_gate(matrix: Tensor, height: int) -> Tensor:
        """Pad [rows, GATES · dim] with zeros to [height, GATES · width]."""
        return pad_to(matrix.unflatten(1, (GATES, dim)), height, GATES, width).flatten(1)

    input_weight, hidden_weight, *biases = layer.parameters()
    bias = biases[0] + biases[1] if biases else None  # nn.LSTM has two biases, or none
    # The input's weight is applied to the table and the directions, and not to every response.
    gate_table = pad_each_gate(functional.linear(table, input_weight, bias), len(table))
    weight = pad_each_gate(hidden_weight.T, width)
    amounts = [require_shape(amount, packing.responses, amount.size(1)) for amount in shift[1:]]
    if amounts:
        amount_count = sum(amount.size(1) for amount in amounts)
        directions = require_shape(shift[0], amount_count, table.size(1))
        gate_directions = pad_each_gate(functional.linear(directions, input_weight), amount_count)
        weight = torch.cat([weight, gate_directions])

    inputs = (gate_table, weight, *amounts)
    needs_backward = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    rows = require_rows(rows, packing.responses, gate_table)
    out = _Lstm.apply(packing, needs_backward, rows, gate_table, weight, *amounts)
    return out if dim == width else out[:, :dim]
