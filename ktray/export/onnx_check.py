"""Running the ONNX graphs in ONNX Runtime, on a made-up student, beside the trained model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from ktray.export.onnx_graphs import Graphs, given, named
from ktray.export.scoring import arguments
from ktray.sequences.responses import Responses, as_batch, bundled, stretch
from ktray.sequences.vocabulary import Vocabulary

_MOST_SKILLS, _CHECKED_STEPS = 3, 40


class OnnxStep:
    """The graphs at work, on one thread."""

    def __init__(self, graphs: Graphs) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.start = [part.numpy() for part in graphs.start]
        self._predict, self._update = (
            onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            for graph in (graphs.predict, graphs.update)
        )

    def predict(self, state: list[np.ndarray], candidates: Responses) -> np.ndarray:
        return self._predict.run(None, _arrays(given(candidates, False), state))[0]

    def update(self, state: list[np.ndarray], response: Responses) -> list[np.ndarray]:
        return self._update.run(None, _arrays(given(response, True), state))


def _arrays(inputs: Mapping[str, Tensor], state: list[Any]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in inputs.items()} | named(state)


def made_up_history(vocabulary: Vocabulary, length: int) -> Responses:
    """[length], with repeats, sets of skills, unknown ids, breaks and empty cells."""
    rng = np.random.default_rng(0)

    def ids(known: int, *shape: int) -> np.ndarray:
        return rng.choice([0, *rng.integers(known + 1, size=12)], shape)

    skills = ids(len(vocabulary.skills), length, _MOST_SKILLS)
    skills[np.arange(_MOST_SKILLS) > rng.integers(_MOST_SKILLS, size=(length, 1))] = -1
    cells = rng.lognormal(1, 2, (length, len(vocabulary.columns)))
    for place, column in enumerate(vocabulary.columns):
        if column.kind == "time":
            cells[:, place] = 1.7e9 + rng.lognormal(5, 3, length).cumsum()
        elif column.kind == "category":
            cells[:, place] = ids(len(column.categories), length)
    cells[rng.random(cells.shape) < 0.1] = np.nan
    drawn = skills, rng.integers(2, size=length), ids(len(vocabulary.items), length)
    return bundled([*map(torch.from_numpy, drawn)])._replace(columns=torch.from_numpy(cells))


@torch.no_grad()
def largest_gap(graphs: Graphs, trained: Any, history: Responses) -> float:
    """Between the graphs, a response at a time, and the model's batch; NaN if either gives one."""
    with torch.jit.optimized_execution(False):
        expected = trained(*arguments(as_batch(history)))[0].numpy()
    step, gaps = OnnxStep(graphs), []
    state, every = step.start, max(len(expected) // _CHECKED_STEPS, 1)
    for t, wanted in enumerate(expected):
        if t < 3 or t % every == 0 or t == len(expected) - 1:  # with 1 to 3 candidates
            gaps.append(step.predict(state, _narrowed(history, t, 1 + t % 3))[0] - wanted)
        state = step.update(state, _narrowed(history, t, 1))
    return float(np.abs(gaps).max())


def _narrowed(history: Responses, start: int, count: int) -> Responses:
    """No wider than its sets of skills need."""
    some = stretch(history, 0, start, start + count)
    return some._replace(skills=some.skills[:, : int((some.skills >= 0).sum(1).max())])
