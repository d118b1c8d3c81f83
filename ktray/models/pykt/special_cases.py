"""These wrappers are for the pyKT models that need more than `PyktModel` does.

GKT, LPKT and DIMKT need a graph, a matrix or difficulties. pyKT makes those from files that also
hold the validation students, and for GKT and LPKT the test students. Here they come from a fit's
training students alone, and are stored with its weights.

pyKT calls a skill a *concept* and an item a *question*.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ktray.errors import InputError
from ktray.features.shape import DataShape
from ktray.models.pykt.adapter import PyktModel
from ktray.models.pykt.batches import (
    CONCEPT_DIFFICULTIES,
    CONCEPTS,
    INTERVALS,
    QUESTION_DIFFICULTIES,
    QUESTIONS,
    PyktBatch,
)
from ktray.models.pykt.library import RedirectCuda, pykt_module
from ktray.sequences.histories import Histories
from ktray.sequences.responses import FEATURE_STEPS, Responses, responses_from_tensors

_LONGEST_INTERVAL = 43_200  # minutes, which is 30 days
_GAP_FEATURE = "student.last_gap"  # log₁₀(1 + seconds) between the two responses before this one
_FEWEST_RESPONSES_FOR_A_DIFFICULTY = 30
_UNKNOWN_DIFFICULTY = 1


class GKT(PyktModel):
    """GKT passes messages along a graph, by default that of which concept follows which."""

    def _build(self, arguments: dict[str, Any]) -> Any:
        if arguments["graph_type"] not in ("transition", "dense"):
            raise InputError("The graph_type of pykt:gkt must be transition or dense.")
        graph = pykt_module("gkt_utils").build_dense_graph(self.concept_count)
        # pyKT's `init_model` would read the graph from a file.
        return pykt_module("gkt").GKT(
            self.concept_count, emb_size=arguments["hidden_dim"], graph=graph, **arguments
        )

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        if self.inner.graph_type == "dense":
            return
        histories = np.split(self._training_concepts(training).numpy(), training.offsets[1:-1])
        table = pd.DataFrame({"concepts": [",".join(map(str, history)) for history in histories]})
        graph = pykt_module("gkt_utils").build_transition_graph(table, self.concept_count)
        self.inner.graph.copy_(graph)

    def _predict_later(self, responses: Responses) -> Tensor:
        """Give GKT at least two histories, because it skips its normalisation for a single one."""
        if len(responses.correct) > 1:
            return super()._predict_later(responses)
        twice = Responses._make(torch.cat([field, field]) for field in responses)
        return super()._predict_later(twice)[:1]


class LPKT(PyktModel):
    """LPKT reads a matrix of the concepts of each question, and the minutes between responses."""

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__(settings, shape)
        has_times = _GAP_FEATURE in shape.features
        self.gap_index = shape.features.index(_GAP_FEATURE) if has_times else None
        # The matrix [questions + 1, concepts + 1] is 1 where a question has a concept, and `gamma`
        # elsewhere. Register it again, so that it is stored with the weights.
        self.inner.register_buffer("q_matrix", self.inner.q_matrix)

    def _build(self, arguments: dict[str, Any]) -> Any:
        # pyKT's `init_model` would read the matrix from a file.
        return pykt_module("lpkt").LPKT(
            n_at=0,  # The answers' durations, which pyKT's training does not pass
            n_it=_LONGEST_INTERVAL + 1,
            n_exercise=self.question_count,
            n_question=self.concept_count,
            q_matrix=torch.zeros(self.question_count + 1, self.concept_count + 1),
            **arguments,
        )

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        for skills in training.sets[training.skill_set].T:  # each response's first, second, … skill
            is_pair = (skills >= 0) & (training.item > 0)
            self.inner.q_matrix[training.item[is_pair], skills[is_pair]] = 1

    def forward(  # type: ignore[override]
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor
    ) -> Tensor:
        # LPKT draws its initial knowledge at random. With one seed, a history has one prediction.
        with self._calling_pykt(correct.device), torch.random.fork_rng(devices=[]):
            return self._predict(responses_from_tensors([skills, correct, items, features]))

    def _predict_later(self, responses: Responses) -> Tensor:
        torch.default_generator.manual_seed(0)
        return super()._predict_later(responses)

    def _inputs(self, responses: Responses) -> dict[str, Tensor]:
        inputs = super()._inputs(responses)
        inputs[CONCEPTS] = responses.skills[..., 0]  # It is not used, but must be there.
        inputs[INTERVALS] = self._minutes_since_previous(responses)
        return inputs

    def _minutes_since_previous(self, responses: Responses) -> Tensor:
        """Return the whole minutes [batch, time] from the previous response to each.

        LPKT uses a response's interval only to predict later ones, so it is read from the features
        of the next response. Those are rounded, which can add 0.2% to it.
        """
        if self.gap_index is None:
            return torch.zeros_like(responses.correct)
        log_gap = responses.features[:, 1:, self.gap_index].double()
        # Take the top of the range that was rounded, so that exactly 10 minutes do not become 9.
        seconds = 10 ** (log_gap + 0.5 / FEATURE_STEPS) - 1
        minutes = (seconds / 60).long().clamp(max=_LONGEST_INTERVAL)
        return nn.functional.pad(minutes, (0, 1))


class DIMKT(PyktModel):
    """DIMKT reads each concept's and question's rate of right answers, cut into levels."""

    concept_levels: Tensor
    question_levels: Tensor

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self.level_count = settings.difficult_levels
        unknown = torch.tensor(_UNKNOWN_DIFFICULTY)
        self.register_buffer("concept_levels", unknown.repeat(self.concept_count))
        self.register_buffer("question_levels", unknown.repeat(self.question_count))

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        concepts = self._training_concepts(training).numpy()
        self._fill_levels(self.concept_levels, concepts, training.correct)
        self._fill_levels(self.question_levels, training.item, training.correct)

    def _fill_levels(self, levels: Tensor, ids: np.ndarray, correct: np.ndarray) -> None:
        """Set the level of each id from its responses. pyKT's own function takes minutes."""
        responses = np.bincount(ids, minlength=len(levels))
        right = np.bincount(ids, weights=correct, minlength=len(levels))
        has_enough = responses >= _FEWEST_RESPONSES_FOR_A_DIFFICULTY
        rates = right[has_enough] / responses[has_enough]
        levels[torch.from_numpy(has_enough)] = torch.from_numpy(rates * self.level_count).long() + 1

    def _inputs(self, responses: Responses) -> dict[str, Tensor]:
        inputs = super()._inputs(responses)
        inputs[CONCEPT_DIFFICULTIES] = self.concept_levels[inputs[CONCEPTS]]
        inputs[QUESTION_DIFFICULTIES] = self.question_levels[inputs[QUESTIONS]]
        return inputs

    @contextmanager
    def _calling_pykt(self, device: torch.device) -> Iterator[None]:
        with super()._calling_pykt(device), RedirectCuda(device):  # Its `forward` calls `.cuda()`.
            yield


class QIKT(PyktModel):
    """QIKT takes the weights of its losses and outputs together, as one argument."""

    def _arguments(self, settings: Any) -> dict[str, Any]:
        arguments = super()._arguments(settings)
        names = [name for name in arguments if name.startswith(("loss_", "output_"))]
        arguments["other_config"] = {name: arguments.pop(name) for name in names}
        return arguments


class SparseKT(PyktModel):
    """sparseKT returns four values in training, of which pyKT's `model_forward` expects three.

    The fourth is a penalty that is always 0, so it is dropped.
    """

    def _run_training_code(self, batch: PyktBatch, share: Tensor) -> tuple[Tensor, Tensor]:
        with self.inner.register_forward_hook(lambda _model, _inputs, outputs: outputs[:3]):
            return super()._run_training_code(batch, share)
