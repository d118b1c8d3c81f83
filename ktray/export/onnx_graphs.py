"""This module converts an export's live step to two ONNX graphs, `predict` and `update`.

A student's *state* is a list of tensors that sums up their history. `update` adds one response to
it, and `predict` scores *candidates*, the questions that could be asked next. The input `columns`
holds the time and the other feature columns.
"""

import logging
import math
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO

import torch
from torch import Tensor, nn

from ktray.data.dates import EARLIEST_UNIX_SECONDS, LATEST_UNIX_SECONDS, UNIX_TIME_UNITS
from ktray.export.module import Exported
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.responses import Responses, slice_responses

# The sizes of the example inputs. They differ, so that the tracer takes no two axes for one.
_EXAMPLE_SKILLS = 2
_EXAMPLE_RESPONSES = 5
_EXAMPLE_CANDIDATES = 7


@dataclass(frozen=True)
class Graphs:
    """The two serialised graphs, and the state of a student who has answered nothing."""

    predict: bytes
    update: bytes
    start: list[Tensor]


def graph_inputs(responses: Responses, *, with_answer: bool) -> dict[str, Tensor]:
    """Name a graph's inputs other than the state. Only `update` takes the answer."""
    inputs = {"skills": responses.skills, "items": responses.items}
    if with_answer:
        inputs["correct"] = responses.correct
    if responses.columns.size(-1):
        inputs["columns"] = responses.columns
    return inputs


def name_state_tensors(state: Sequence[Tensor], prefix: str = "state") -> dict[str, Tensor]:
    """Name the tensors of a state as the graphs do: `state_0`, `state_1` and so on."""
    return {f"{prefix}_{number}": tensor for number, tensor in enumerate(state)}


@torch.no_grad()
def convert(export: Exported, example: Responses) -> Graphs:
    """Trace both graphs. `example` is a made-up history [time] with several skills per response."""
    start = export.start()
    state = start
    # Take a few steps, to get a realistic state and to see which of its axes grow.
    for step in range(_EXAMPLE_RESPONSES):
        response = slice_responses(example, 0, step, step + 1)
        state = export.update(state, **graph_inputs(response, with_answer=True))
    if not start:
        # The baseline model has no state, but an ONNX graph must have an output. So it gets a
        # dummy state, which counts the responses.
        start = [torch.zeros(1, dtype=torch.long)]
        state = start

    growing_axes = [_axes_that_differ(*pair) for pair in zip(start, state, strict=True)]
    return Graphs(
        predict=_convert_step(export, example, state, growing_axes, is_update=False),
        update=_convert_step(export, example, state, growing_axes, is_update=True),
        start=start,
    )


class _Step(nn.Module):
    """Calls an export's `update` or `predict` with one list: the named inputs, then the state."""

    def __init__(self, export: Exported, input_names: Sequence[str]) -> None:
        super().__init__()
        self.export = export
        self.input_names = input_names
        self.date_column = next((column for column in export.schema if column.holds_dates), None)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the next state if the inputs include the answer, and else [probabilities]."""
        inputs = dict(zip(self.input_names, tensors, strict=False))
        state = tensors[len(self.input_names) :]
        if self.date_column is not None:
            columns = inputs["columns"]  # The time comes first.
            seconds = _dates_in_seconds(columns[:, :1], self.date_column)
            inputs["columns"] = torch.cat([seconds, columns[:, 1:]], 1)
        if "correct" not in inputs:
            return [self.export.predict(state, **inputs)]
        next_state = self.export.update(state, **inputs)
        if not next_state:  # A model without a state has a dummy counter, as the graph's output.
            return [state[0] + 1]
        return next_state


def _dates_in_seconds(times: Tensor, column: FeatureColumn) -> Tensor:
    """Turn `times` [exercises, 1] into seconds since 1970 in the graph, as reading a log does.

    A client divides its times by `column.per_second`, the unit of the training log. If its own
    times count in another unit, the result is off by a power of 1000: 1.7e12, say, in place of
    1.7e9. So this tries each such factor, and takes the one that gives a plausible date.
    """
    factors = UNIX_TIME_UNITS[1:]  # 1e3, 1e6 and 1e9
    readings = [times / factor for factor in factors]
    for factor in factors:
        if factor <= column.per_second:  # The division can have made a time this much too small.
            # Rounding to milliseconds takes out the error of the client's division.
            readings.append((times * factor * 1000).round() / 1000)
    seconds = times
    for reading in readings:
        seconds = torch.where(
            (reading > EARLIEST_UNIX_SECONDS) & (reading < LATEST_UNIX_SECONDS), reading, seconds
        )
    if column.since_1970:  # An implausible date counts as missing, except for an older model.
        return seconds.masked_fill(
            (seconds < EARLIEST_UNIX_SECONDS) | (seconds >= LATEST_UNIX_SECONDS), math.nan
        )
    return seconds


def _axes_that_differ(first: Tensor, second: Tensor) -> list[int]:
    return [axis for axis in range(second.dim()) if first.size(axis) != second.size(axis)]


def _convert_step(
    export: Exported,
    example: Responses,
    state: list[Tensor],
    growing_axes: list[list[int]],
    *,
    is_update: bool,
) -> bytes:
    """Trace the graph `update` or `predict` on example inputs, and return it serialised.

    `growing_axes` lists, for each tensor of `state`, the axes whose size changes with the history.
    """
    responses = slice_responses(example, 0, 0, 1 if is_update else _EXAMPLE_CANDIDATES)
    responses = responses._replace(skills=responses.skills[:, :_EXAMPLE_SKILLS])
    inputs = graph_inputs(responses, with_answer=is_update)

    dynamic_axes = []
    for name in inputs:
        axes = [] if is_update else [0]  # Any number of candidates, but one response.
        if name == "skills":
            axes.append(1)  # A question may have any number of skills.
        dynamic_axes.append(axes)

    step = _Step(export, list(inputs)).eval()
    # The tracer would tie together the inputs that are views of one tensor.
    tensors = {
        name: tensor.clone() for name, tensor in (inputs | name_state_tensors(state)).items()
    }
    output_names = list(name_state_tensors(state, "next")) if is_update else ["probabilities"]
    return _trace(step, tensors, dynamic_axes + growing_axes, output_names)


def _trace(
    step: nn.Module,
    inputs: dict[str, Tensor],
    dynamic_axes: list[list[int]],
    output_names: list[str],
) -> bytes:
    """Run PyTorch's converter quietly, and serialise the graph."""
    dynamic_shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic_axes]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        program = torch.onnx.export(
            step,
            (list(inputs.values()),),
            dynamic_shapes=(dynamic_shapes,),
            input_names=list(inputs),
            output_names=output_names,
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del element.metadata_props[:]  # They hold local file paths, which should not be shipped.
    return model.SerializeToString()
