"""`Model` is the base class of every knowledge-tracing model, built in or the user's own."""

import inspect
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ktray.errors import InputError
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape
from ktray.kernels import Kernels
from ktray.models.item_vectors import ItemVectors
from ktray.sequences.batches import Batch
from ktray.sequences.histories import Histories
from ktray.sequences.responses import (
    Responses,
    as_batch,
    responses_from_tensors,
    slice_responses,
    tensors_in,
)
from ktray.sequences.windows import stride


def setting(default: Any, **constraints: float) -> Any:
    """Declare a hyperparameter, with bounds (`ge`, `gt`, `le`, `lt`) on the user's values.

    With `needs_items=True`, it is not searched on data without items, and a boolean is turned off.
    """
    return field(default=default, metadata=constraints)


class Model(nn.Module):
    """The base class of a knowledge-tracing model.

    A subclass needs `name`, `Settings`, `__init__` and `forward`. The other methods have defaults:

    - `extra_loss` adds a penalty to the loss, and `fit_statistics` takes counts from the data.
    - `load_item_vectors` gives items vectors of your own, such as embeddings of their text.
    - `packed_logits` makes training faster.
    - `initial_state`, `predict_next` and `update_state` together make a *streaming* model, whose
      live sessions do not run `forward` over the whole history for each prediction.

    `forward` defines the model. ktray checks that the faster methods agree with it.

    Args:
        settings: One trial's hyperparameters, as an instance of `Settings`.
        shape: The sizes of the data, and the names of the features.

    Attributes:
        name: Names the model's leaderboard row and files: lower-case letters, digits, - and _.
        Settings: A dataclass of the model's hyperparameters: numbers, booleans and strings.
        window: The most responses that `forward` gets at once, or 0 (the default) for whole
            histories. Set it in `__init__` if the model has attention or position embeddings.
        training_window: The same during training, if `window` is 0. The default is 200.
        fit_cost: The time of a fit with the default hyperparameters, relative to DKVMN's. A search
            plans with it until it has timed the model.
        uses_gpu: Set this class attribute to False if the model is too small to gain from a GPU.

    Example:
        ```python
        class SkillDifficulty(ktray.Model):
            name = "skill-difficulty"

            @dataclass
            class Settings:
                start: float = 0.0

            def __init__(self, settings, shape):
                super().__init__(settings, shape)
                self.logits = nn.Parameter(torch.full([shape.skills], settings.start))

            def forward(self, skills, correct, items):
                return torch.sigmoid(self.logits[skills[..., 0]])
        ```
    """

    name: ClassVar[str]
    Settings: ClassVar[type]
    # With ClassVar, TorchScript would refuse a user's model that sets either name on `self`.
    fit_cost = 1.0
    uses_gpu = True

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__()
        self.window = 0
        self.training_window = 200
        # Stored weights carry this attribute's name. Other packages call `featurizer_of`.
        self._featurizer = Featurizer(shape) if self.reads_features(settings) else None
        # Whether `update_state` needs the features of the response that it takes in.
        self._remembers_features = self._featurizer is not None
        # Whether it gets each response's raw time. Only a built-in model may, since it must hide
        # what a time gives away of its own answer, as `ktray.features.gaps` does.
        self._reads_time = False
        self._item_vector_table = ItemVectors(shape) if shape.vector_size else None

    @classmethod
    def reads_features(cls, settings: Any) -> bool:
        """Tell whether ktray should compute features for a model with these hyperparameters.

        Override this if a hyperparameter turns the features off, and then give the `features`
        argument of `forward` the default None.

        Args:
            settings: An instance of `Settings`.

        Returns:
            By default, whether `forward` has an argument named `features`.
        """
        return "features" in inspect.signature(cls.forward).parameters

    @classmethod
    def load_item_vectors(cls, settings: Any) -> Mapping[Any, Any]:
        """Return a vector for each item, such as an embedding of the question's text.

        Override this, and give `forward` an argument named `vectors`. An item then gets its vector
        even if no one has answered it. This is called before each fit, and the vectors are stored
        with the weights. `DataShape.vector_size` tells `__init__` their length.

        Args:
            settings: An instance of `Settings`.

        Returns:
            A dict from item ids to lists, arrays or tensors of one length. It may have items that
            are in no log. An item that it lacks gets zeros.

        Example:
            ```python
            @classmethod
            def load_item_vectors(cls, settings):
                return {"q01": [0.3, -1.2], "q02": [0.8, 0.1]}
            ```
        """
        raise NotImplementedError

    def look_up_vectors(self, vector_rows: Tensor) -> Tensor:
        """Return the `vectors` of `forward`, for `packed_logits` and the streaming methods.

        Args:
            vector_rows: [...] int64, the field of that name of a `Batch` or of `Responses`.

        Returns:
            The items' vectors from `load_item_vectors`, float32 [..., vector size].
        """
        assert self._item_vector_table is not None, "forward has no argument named `vectors`"
        return self._item_vector_table(vector_rows)

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        """Predict every response of a batch of histories.

        The prediction for step t may use that step's skills, item and features, and all of the
        earlier steps. Histories are padded on the right, and the predictions there are ignored.

        A subclass may add a fourth argument named `features`. It is [batch, time, features], in
        the order of `DataShape.features`, and holds only what is known when a step is asked.
        With `load_item_vectors`, it adds one named `vectors`, [batch, time, vector size].

        Args:
            skills: [batch, time, k] int64. A response's skills come first, and −1 fills the rest.
            correct: [batch, time] int64, 0 or 1.
            items: [batch, time] int64. An item that the model never trained on is 0.

        Returns:
            The probability of a right answer, [batch, time].
        """
        raise NotImplementedError

    def extra_loss(self) -> Tensor | None:
        """Return a term to add to the mean cross-entropy of the batch that was just predicted.

        It is called straight after `forward`, or after `packed_logits` if the model overrides
        that. Either may leave a tensor on `self` for it.

        Returns:
            A scalar, or None (the default) for no term.
        """
        return None

    def _bound_weights(self) -> None:
        """Move the weights back within their bounds, if they have any, after a step of training."""

    def fit_statistics(self, training: Histories) -> None:
        """Take counts or other statistics from the training data, once, before the first epoch.

        Keep the results in buffers, so that they are saved and exported. An override must call
        `super().fit_statistics(training)`, which fits the features.

        Args:
            training: The fit's training responses, without those of validation or test.

        Example:
            ```python
            def fit_statistics(self, training):
                super().fit_statistics(training)
                self.base_rate.fill_(training.correct.mean())  # a buffer
            ```
        """
        if self._featurizer is not None:
            self._featurizer.observe(training)

    def packed_logits(self, batch: Batch, ops: Kernels) -> Tensor:
        """Compute the logits of `forward` on a batch without padding, to train and to validate.

        The default pads the batch and calls `forward`. Override it to skip the padding, or to use
        ktray's fused kernels. It is not exported, so TorchScript need not be able to compile it.

        Args:
            batch: Histories that lie end to end, so that each tensor is [responses, …].
            ops: The fastest kernels for the batch's device.

        Returns:
            Logits [responses]. In evaluation mode, their sigmoid must equal what `forward` returns.

        Example:
            ```python
            def packed_logits(self, batch, ops):
                first_skill = batch.sets[batch.skill_set, 0]
                return self.logits[first_skill]
            ```
        """
        responses = batch.padded()
        padded = self._forward(responses)
        if padded.shape != responses.correct.shape:
            raise InputError(
                f"The forward of {self.name} must return [batch, time], here "
                f"{list(responses.correct.shape)}, but returned {list(padded.shape)}."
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
        """Return the state of one student who has answered nothing.

        Override this together with `predict_next` and `update_state`. All three are exported, so
        annotate their arguments for TorchScript. The default state is the history itself, or as
        much of it as `window` keeps in view.

        Returns:
            Tensors on the CPU. An update may change their sizes, but not their count, dtypes or
            number of axes. If the model has a `window`, the first tensor's length must stay
            within it.

        Example:
            ```python
            def initial_state(self) -> list[Tensor]:
                return [torch.zeros(1, 1, self.gru.hidden_size)]
            ```
        """
        skills = torch.zeros(0, 1, dtype=torch.long)
        correct = torch.zeros(0, dtype=torch.long)
        items = torch.zeros(0, dtype=torch.long)
        state = [skills, correct, items]
        # TorchScript leaves a branch uncompiled only if its test stands alone, with no `and`.
        if self._featurizer is not None:  # noqa: SIM102
            if self._remembers_features:
                state.append(torch.zeros(0, self._featurizer.width))
        if self._item_vector_table is not None:
            state.append(torch.zeros(0, dtype=torch.long))  # the vector rows
        return state

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Predict the answer to each question that one student could be asked next.

        Args:
            state: The student's state, from `initial_state` or `update_state`. Do not change it.
            candidates: The questions, with the leading axis [candidates]. Each is predicted as if
                it came next, independently of the others.

        Returns:
            The probability of a right answer, [candidates]. It must equal what `forward` returns
            for that question at the end of the student's history.

        Example:
            ```python
            def predict_next(self, state: list[Tensor], candidates: ktray.Responses) -> Tensor:
                asked = self.skills(candidates.skills[:, 0])  # [candidates, dim]
                return torch.sigmoid((asked * state[0][0]).sum(-1))
            ```
        """
        # TorchScript cannot compile `is_exporting`, and skips it only under an `if` of its own.
        if not torch.jit.is_scripting():  # noqa: SIM102
            if torch.compiler.is_exporting():  # The export to ONNX cannot trace the loop below.
                return self._predict_by_forward(state, candidates)

        # Each candidate gets its own copy of the history. To bound the memory, the candidates go
        # through `forward` in chunks, which are smaller for a longer history.
        max_steps_per_chunk = 2048
        chunk_size = max(max_steps_per_chunk // (state[0].size(0) + 1), 1)
        chunks = [
            self._predict_by_forward(
                state, slice_responses(candidates, 0, start, start + chunk_size)
            )
            for start in range(0, candidates.correct.size(0), chunk_size)
        ]
        return torch.cat(chunks)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Take one answered question into a student's state.

        Args:
            state: The student's state before the response. Do not change it in place.
            response: The response, with the leading axis [1].

        Returns:
            The state after the response.

        Example:
            ```python
            def update_state(self, state: list[Tensor], response: ktray.Responses) -> list[Tensor]:
                step = self.interactions(2 * response.skills[:, 0] + response.correct)  # [1, dim]
                _, hidden = self.gru(step.unsqueeze(0), state[0])
                return [hidden]
            ```
        """
        # The default state is the history, as some fields of `Responses`. Append to each.
        past, latest = _with_equal_skill_width(state, self._fields_in_state(response, state))
        dropped = 0
        length = state[0].size(0) + 1
        if self.window > 0:
            # Once the window is full, drop its older half. The next prediction then sees the same
            # responses as it does in `sequences.windows.scoring_windows`.
            dropped = length // self.window * stride(self.window)
        return [torch.cat([past[index], latest[index]])[dropped:] for index in range(len(past))]

    def _forward(self, responses: Responses) -> Tensor:
        """Call `forward` with those fields of [batch, time] responses that it takes.

        It gets contiguous copies, as in training. So it may call `view` on them or change them in
        place, even if `responses` is one of several overlapping windows.
        """
        skills = _copy(responses.skills)
        correct = _copy(responses.correct)
        items = _copy(responses.items)
        # TorchScript compiles only the branch that this model can take.
        if self._item_vector_table is None:
            if self._featurizer is None:
                probability = self.forward(skills, correct, items)
            else:
                features = _copy(responses.features)
                probability = self.forward(skills, correct, items, features=features)  # type: ignore[call-arg]
        else:
            vectors = self._item_vector_table(responses.vector_rows)
            if self._featurizer is None:
                probability = self.forward(skills, correct, items, vectors=vectors)  # type: ignore[call-arg]
            else:
                features = _copy(responses.features)
                probability = self.forward(
                    skills, correct, items, features=features, vectors=vectors
                )  # type: ignore[call-arg]
        return probability

    def _predict_by_forward(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Append each candidate to its own copy of the history, and run `forward` on that batch."""
        past, asked = _with_equal_skill_width(state, self._fields_in_state(candidates, state))
        histories = [_append_each(past[index], asked[index]) for index in range(len(past))]
        return self._forward(self._responses_in_state(histories))[:, -1]

    def _fields_in_state(self, responses: Responses, state: list[Tensor]) -> list[Tensor]:
        """List those fields of `responses` that a default state such as `state` holds.

        They are its leading fields, and then the vector rows if the model has item vectors.
        """
        fields = tensors_in(responses)[: len(state)]
        if self._item_vector_table is not None:
            fields[-1] = responses.vector_rows
        return fields

    def _responses_in_state(self, fields: list[Tensor]) -> Responses:
        """Make `Responses` from the fields that `_fields_in_state` lists."""
        if self._item_vector_table is None:
            return responses_from_tensors(fields)
        skills, correct, items, features, columns, _ = responses_from_tensors(fields[:-1])
        return Responses(skills, correct, items, features, columns, fields[-1])


class Memoryless(Model):
    """A model without a state, which predicts a response from its ids and features alone."""

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__(settings, shape)
        self._remembers_features = False

    def initial_state(self) -> list[Tensor]:
        return []

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        return self._forward(as_batch(candidates))[0]

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return state


# These are functions, so that a user's model may have attributes with any such name.
def featurizer_of(model: Model) -> Featurizer | None:
    """Return the module that computes the model's features, or None if it reads no features."""
    return model._featurizer


def bound_weights(model: Model) -> None:
    """Move the model's weights back within their bounds, after a step of training."""
    model._bound_weights()


def reads_time(model: Model) -> bool:
    """Tell whether the model needs each response's raw time."""
    return model._reads_time


def item_vectors_of(model: Model) -> ItemVectors | None:
    """Return the module that holds the model's item vectors, or None if it has none."""
    return model._item_vector_table


def predict_padded(model: Model, responses: Responses) -> Tensor:
    """Run the model's `forward` on responses [batch, time] that hold their features already."""
    return model._forward(responses)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _with_equal_skill_width(
    first: list[Tensor], second: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """Give the skills of two groups of responses the same width k, so that they can be joined.

    Each list holds the fields of `Responses` in order, so element 0 is the skills [responses, k].
    The narrower of the two is padded with −1.
    """
    width = max(first[0].size(1), second[0].size(1))
    return _pad_skills(first, width), _pad_skills(second, width)


def _pad_skills(fields: list[Tensor], width: int) -> list[Tensor]:
    skills = nn.functional.pad(fields[0], (0, width - fields[0].size(-1)), value=-1.0)
    return [skills] + fields[1:]  # noqa: RUF005 (TorchScript has no starred lists)


def _append_each(past: Tensor, candidates: Tensor) -> Tensor:
    """Append each of [candidates, …] to a copy of past [time, …]: [candidates, time + 1, …]."""
    copies = past.unsqueeze(0).expand([candidates.size(0)] + list(past.shape))  # noqa: RUF005
    return torch.cat([copies, candidates.unsqueeze(1)], 1)
