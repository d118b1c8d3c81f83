"""This check compares the ONNX graphs with the trained model, on a made-up student.

The graph `update` adds one response to a student's state. The graph `predict` scores *candidates*,
the questions that could be asked next. In `skills`, 0 is the unknown skill and −1 is padding.
"""

from typing import Any

import numpy as np
import onnxruntime
import torch

from ktray.export.onnx_graphs import Graphs, graph_inputs, name_state_tensors
from ktray.export.scoring import arguments
from ktray.sequences.responses import Responses, as_batch, responses_from_tensors, slice_responses
from ktray.sequences.vocabulary import Vocabulary

_MAX_SKILLS = 3  # per made-up response
_DISTINCT_IDS = 12  # so few that they recur
_EMPTY_CELL_RATE = 0.1
_FIRST_TIME = 1.7e9  # seconds since 1970
_MAX_CANDIDATES = 3
_CHECKED_STEPS = 40  # spread over the history
_LOG_ONLY_FATAL_ERRORS = 4


class OnnxStep:
    """Runs the two graphs in ONNX Runtime, on one thread."""

    def __init__(self, graphs: Graphs) -> None:
        self.start = [tensor.numpy() for tensor in graphs.start]
        self._predict = _open_session(graphs.predict)
        self._update = _open_session(graphs.update)

    def predict(self, state: list[np.ndarray], candidates: Responses) -> np.ndarray:
        """Return P(correct) [candidates]."""
        (probability,) = self._predict.run(None, _feed(candidates, state, with_answer=False))
        return probability

    def update(self, state: list[np.ndarray], response: Responses) -> list[np.ndarray]:
        """Return the state after one more response."""
        return self._update.run(None, _feed(response, state, with_answer=True))


def made_up_history(vocabulary: Vocabulary, length: int) -> Responses:
    """Make a history [length] with recurring and unknown ids, sets of skills and empty cells."""
    rng = np.random.default_rng(0)

    def draw_ids(largest: int, *shape: int) -> np.ndarray:
        # Drawing from a small pool makes ids recur. 0 is the unknown id.
        pool = [0, *rng.integers(largest + 1, size=_DISTINCT_IDS)]
        return rng.choice(pool, shape)

    skills = draw_ids(len(vocabulary.skills), length, _MAX_SKILLS)
    skill_count = 1 + rng.integers(_MAX_SKILLS, size=(length, 1))
    # Keep the first `skill_count` skills of each response, and pad the rest.
    skills[np.arange(_MAX_SKILLS) >= skill_count] = -1

    # [length, feature columns]. A column of plain numbers keeps these values.
    cells = rng.lognormal(1, 2, (length, len(vocabulary.columns)))
    for index, column in enumerate(vocabulary.columns):
        if column.kind == "time":  # The gaps run from seconds to days.
            cells[:, index] = _FIRST_TIME + rng.lognormal(5, 3, length).cumsum()
        elif column.kind == "category":
            cells[:, index] = draw_ids(len(column.categories), length)
    cells[rng.random(cells.shape) < _EMPTY_CELL_RATE] = np.nan

    correct = rng.integers(2, size=length)
    items = draw_ids(len(vocabulary.items), length)
    history = responses_from_tensors(
        [torch.from_numpy(array) for array in (skills, correct, items)]
    )
    return history._replace(columns=torch.from_numpy(cells))


@torch.no_grad()
def largest_gap(graphs: Graphs, trained: Any, history: Responses) -> float:
    """Return how far the graphs, run step by step, stray from the model's batch predictions.

    The result is NaN if either of them predicts NaN.
    """
    with torch.jit.optimized_execution(False):
        expected = trained(*arguments(as_batch(history)))[0].numpy()  # P(correct) [time]
    length = len(expected)
    spacing = max(length // _CHECKED_STEPS, 1)
    checked_steps = {*range(_MAX_CANDIDATES), *range(0, length, spacing), length - 1}

    runtime = OnnxStep(graphs)
    state = runtime.start
    gaps = []
    for step in range(length):
        if step in checked_steps:
            # The number of candidates varies, to test that the graph takes any number. Only the
            # first is the student's real next question, so only it has an expected value.
            candidates = _take_unpadded(history, step, count=1 + step % _MAX_CANDIDATES)
            gaps.append(runtime.predict(state, candidates)[0] - expected[step])
        state = runtime.update(state, _take_unpadded(history, step, count=1))
    return float(np.abs(gaps).max())


def _open_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Load an ONNX graph for the CPU, with one thread and no log messages."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_ONLY_FATAL_ERRORS
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _feed(responses: Responses, state: list[Any], *, with_answer: bool) -> dict[str, Any]:
    """Collect all the inputs of a graph by name, as arrays."""
    inputs = graph_inputs(responses, with_answer=with_answer)
    return {name: tensor.numpy() for name, tensor in inputs.items()} | name_state_tensors(state)


def _take_unpadded(history: Responses, start: int, count: int) -> Responses:
    """Take `count` responses from `start`, with a skills axis no wider than they need."""
    responses = slice_responses(history, 0, start, start + count)
    width = int((responses.skills >= 0).sum(1).max())
    return responses._replace(skills=responses.skills[:, :width])
