"""What a model supplies, and what it gets for nothing."""

import inspect
from dataclasses import field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ktray.errors import InputError
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape
from ktray.kernels import Kernels
from ktray.sequences.batches import Batch
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, as_batch, bundled, parts, stretch
from ktray.sequences.windows import stride


def setting(default: Any, **bounds: float) -> Any:
    """A dataclass field with bounds (`ge`, `gt`, `le`, `lt`) that the user's values must keep.

    With `needs_items`, it is not searched on data without items, and is off if it is an option.
    """
    return field(default=default, metadata=bounds)


class Model(nn.Module):
    """A knowledge-tracing model, built as `Model(settings, shape)`.

    A subclass supplies `name`, a `Settings` dataclass and `forward`. It may add `extra_loss`, and
    set `window` if it can look only that many responses back.
    """

    name: ClassVar[str]
    Settings: ClassVar[type]
    fit_cost: ClassVar[float] = 1  # of a fit with the default settings, beside DKVMN's
    uses_gpu: ClassVar[bool] = True  # False where a step is too little arithmetic to gain

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__()
        self.window = 0  # the longest stretch that `forward` is given; 0 for whole histories
        self.training_window = 200  # likewise while training, if there is no `window`
        self._featurizer = Featurizer(shape) if self.reads_features(settings) else None
        self._remembers_features = self._featurizer is not None

    @classmethod
    def reads_features(cls, settings: Any) -> bool:
        return "features" in inspect.signature(cls.forward).parameters

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """P(correct) [batch, time], each from the answers before it.

        skills is [batch, time, k], filled up with −1; correct and items are [batch, time]. A fourth
        argument named `features` gets [batch, time, features], as known when each step is asked.
        """
        raise NotImplementedError

    def extra_loss(self) -> Tensor | None:
        """A term added to the mean cross-entropy of the batch that has just been predicted."""
        return None

    def fit_statistics(self, training: Histories) -> None:
        """Take from the training data what needs no gradient."""
        if self._featurizer is not None:
            self._featurizer.observe(training)

    def _forward(self, responses: Responses) -> Tensor:
        skills, correct, items, features, _ = responses
        if self._featurizer is not None:
            return self.forward(skills, correct, items, features=features)  # type: ignore[call-arg]
        else:  # noqa: RET505 (TorchScript compiles only the branch that this model can take)
            return self.forward(skills, correct, items)

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """`forward` as logits [responses] on a packed batch: the path that trains."""
        responses = batch.padded()
        correct, padded = responses.correct, self._forward(responses)
        if padded.shape != correct.shape:
            raise InputError(
                f"The forward of {self.name} must return [batch, time], here "
                f"{list(correct.shape)}, but returned {list(padded.shape)}."
            )
        probability = batch.packing.unpad(padded)
        # Only in evaluation, since a look at the values makes the host wait for a GPU.
        if not self.training and bool(((probability < 0) | (probability > 1)).any()):
            raise InputError(
                f"The forward of {self.name} must return probabilities, but returned values "
                "outside 0 to 1. End it with a sigmoid."
            )
        return torch.logit(probability, eps=1e-7)

    def initial_state(self) -> list[Tensor]:
        """One student's state before any answer. By default it is the history in view."""
        nothing = torch.zeros(0, dtype=torch.long)
        state = [nothing.view(0, 1), nothing, nothing]
        if self._featurizer is not None:
            state.append(torch.zeros(0, self._featurizer.width))
        return state if self._remembers_features else state[:3]

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """P(correct) [candidates] for the next exercise."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a plain test)
            if torch.compiler.is_exporting():  # ONNX takes no loop.
                return self._predict_at_once(state, candidates)
        # Attention's memory grows with the square of the time, so long histories go few at once.
        at_once = max(2048 // (state[1].size(0) + 1), 1)
        found = [
            self._predict_at_once(state, stretch(candidates, 0, first, first + at_once))
            for first in range(0, candidates.correct.size(0), at_once)
        ]
        return torch.cat(found)

    def _predict_at_once(self, state: list[Tensor], candidates: Responses) -> Tensor:
        width = max(state[0].size(1), candidates.skills.size(1))
        past, asked = _widened(state, width), _widened(parts(candidates), width)
        whole = [_follow(past[number], asked[number]) for number in range(len(past))]
        return self._forward(bundled(whole))[:, -1]

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """The state after one more response, whose leading axis is [1]."""
        width = max(state[0].size(1), response.skills.size(1))
        past, new = _widened(state, width), _widened(parts(response), width)
        first = 0
        if self.window > 0:  # When the window is full, the next response falls in the next one.
            first = (past[1].size(0) + 1) // self.window * stride(self.window)
        return [torch.cat([past[number], new[number]])[first:] for number in range(len(past))]


class Memoryless(Model):
    """A model that predicts each response from that response's own ids and features."""

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self._remembers_features = False

    def initial_state(self) -> list[Tensor]:
        return []

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        return self._forward(as_batch(candidates))[0]

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return state


def _widened(tensors: list[Tensor], width: int) -> list[Tensor]:
    """The parts of some responses, with their sets of skills filled up to `width`."""
    skills = nn.functional.pad(tensors[0], (0, width - tensors[0].size(-1)), value=-1.0)
    return [skills] + tensors[1:]  # noqa: RUF005 (TorchScript has no starred lists)


def _follow(past: Tensor, candidates: Tensor) -> Tensor:
    """[time, …] and [candidates, …] → [candidates, time + 1, …]."""
    copies = past.unsqueeze(0).expand([candidates.size(0)] + list(past.shape))  # noqa: RUF005
    return torch.cat([copies, candidates.unsqueeze(1)], 1)
