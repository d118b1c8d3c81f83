"""The live step as two ONNX graphs: `predict` and `update`."""

import logging
import math
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO

import torch
from torch import Tensor, nn

from ktray.data.dates import EARLIEST, LATEST, UNITS
from ktray.export.module import Exported
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.responses import Responses, bundled, parts, stretch

# Sizes that differ from each other, so that the tracer takes no two axes for one.
EXAMPLE_RESPONSES, _EXAMPLE_CANDIDATES = 5, 7


@dataclass(frozen=True)
class Graphs:
    predict: bytes
    update: bytes
    start: list[Tensor]  # the state of a student who has answered nothing


def given(responses: Responses, with_answer: bool) -> dict[str, Tensor]:
    """A graph's inputs other than the state, by name."""
    inputs = {"skills": responses.skills, "items": responses.items}
    inputs |= {"correct": responses.correct} if with_answer else {}
    return inputs | ({"columns": responses.columns} if responses.columns.size(-1) else {})


def named(state: Sequence[Tensor], prefix: str = "state") -> dict[str, Tensor]:
    return {f"{prefix}_{number}": part for number, part in enumerate(state)}


class _Step(nn.Module):
    """One method of an export, on flat arguments. A graph cannot return nothing."""

    def __init__(self, export: Exported, names: Sequence[str]) -> None:
        super().__init__()
        self.export = export
        self.names = names
        self.dates = next((column for column in export.schema if column.holds_dates), None)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        inputs = dict(zip(self.names, tensors, strict=False))
        state = tensors[len(self.names) :]
        if self.dates is not None:
            seconds = _in_seconds(inputs["columns"][:, :1], self.dates)  # The time comes first.
            inputs["columns"] = torch.cat([seconds, inputs["columns"][:, 1:]], 1)
        if "correct" in inputs:
            return self.export.update(state, **inputs) or [state[0] + 1]
        return [self.export.predict(state, **inputs)]


def _in_seconds(times: Tensor, column: FeatureColumn) -> Tensor:
    """Do in the graph what `FeatureColumn.encode` does for a log, so that no client need do it.

    A client divides by the column's unit. If its times have another, they are off by a factor.
    """
    factors = UNITS[1:]
    readings = [times / factor for factor in factors]
    # Rounding to milliseconds takes out the error of the client's division.
    readings += [(times * f * 1000).round() / 1000 for f in factors if f <= column.per_second]
    seconds = times
    for reading in readings:
        seconds = torch.where((reading > EARLIEST) & (reading < LATEST), reading, seconds)
    if column.since_1970:
        return seconds.masked_fill((seconds < EARLIEST) | (seconds >= LATEST), math.nan)
    return seconds


@torch.no_grad()
def convert(export: Exported, example: Responses) -> Graphs:
    """`example` is a made-up history [time], with several skills a response."""
    start = state = export.start()
    for step in range(EXAMPLE_RESPONSES):
        state = export.update(state, **given(stretch(example, 0, step, step + 1), True))
    if not start:  # `mean` remembers nothing, so its state only counts the responses.
        start = state = [torch.zeros(1, dtype=torch.long)]
    growing = [
        [axis for axis in range(new.dim()) if new.size(axis) != old.size(axis)]
        for old, new in zip(start, state, strict=True)
    ]

    def graph(count: int, updates: bool) -> bytes:
        some = bundled([part.clone() for part in parts(stretch(example, 0, 0, count))])
        inputs = given(some._replace(skills=some.skills[:, :2].clone()), updates)
        axes = [[0] * (not updates) + [1] * (name == "skills") for name in inputs] + growing
        outputs = [*named(state, "next")] if updates else ["probabilities"]
        step = _Step(export, [*inputs]).eval()
        return _traced(step, inputs | named([part.clone() for part in state]), axes, outputs)

    return Graphs(graph(_EXAMPLE_CANDIDATES, False), graph(1, True), start)


def _traced(
    step: nn.Module, inputs: dict[str, Tensor], axes: list[list[int]], outputs: list[str]
) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        program = torch.onnx.export(
            step,
            ([*inputs.values()],),
            dynamic_shapes=([dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes],),
            input_names=[*inputs],
            output_names=outputs,
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]  # They quote this machine's paths.
    return model.SerializeToString()
