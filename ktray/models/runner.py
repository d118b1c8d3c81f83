"""A runner takes a trained model from raw responses to probabilities. Exports run this code."""

import math

import torch
from torch import Tensor, nn

from ktray.models.base import Model
from ktray.sequences.responses import (
    Responses,
    known_items,
    known_skills,
    responses_from_tensors,
    slice_responses,
    with_features,
)
from ktray.sequences.windows import stride

_ATTENTION_CELLS_PER_CHUNK = 150_000  # histories · window², few enough to stay in the CPU's cache


class ModelRunner(nn.Module):
    """Runs a model on whole histories (`forward`) or live (`start`, `predict`, `update`).

    It maps the ids that the model never trained on to 0, computes the model's features, and shows
    the model at most `window` responses at once (0 means no limit). Live, it follows one student a
    response at a time. The student's state is the model's own tensors, then its featurizer's.
    """

    skills: Tensor  # [skills] bool: whether the model trained on each
    items: Tensor  # [items] bool

    def __init__(
        self, model: Model, skill_is_known: Tensor, item_is_known: Tensor, column_count: int
    ) -> None:
        super().__init__()
        self.model = model
        self.window = model.window
        self.register_buffer("skills", skill_is_known)
        self.register_buffer("items", item_is_known)
        # The log's extra columns are the time and the user's own.
        reads_columns = model._featurizer is not None or model._reads_time
        self.columns = column_count if reads_columns else 0
        self.model_state_size = len(model.initial_state())
        self.state_size = len(self.start())
        self.attention_cells_per_chunk = _ATTENTION_CELLS_PER_CHUNK

    def with_known_ids(self, responses: Responses) -> Responses:
        """Map the ids that the model never trained on to 0, which means unknown.

        If the caller left out the log's extra columns, such as the time, they become all NaN. Every
        tensor of the result is contiguous, as in training, so that a model may call `view` on it.
        """
        skills, correct, items, features, columns, vector_rows = responses
        if columns.size(-1) < self.columns:
            size = list(correct.shape) + [self.columns]  # noqa: RUF005
            columns = torch.full(size, math.nan, dtype=torch.float64, device=correct.device)
        skills = known_skills(skills, self.skills)
        items = known_items(items, self.items)
        tensors = [skills, correct, items, features, columns, vector_rows]
        return responses_from_tensors([tensor.contiguous() for tensor in tensors])

    def forward(self, responses: Responses) -> Tensor:
        """Return P(correct) [batch, time]. The window does not limit what the features see."""
        responses = self.with_known_ids(responses)
        if self.model._featurizer is not None:
            responses = with_features(responses, self.model._featurizer(responses))
        if self.window == 0:
            return self.model._forward(responses)

        students, time = responses.correct.shape
        # Attention takes memory in the square of the window, so run a few students at a time.
        longest = min(time, self.window)
        chunk_size = max(self.attention_cells_per_chunk // (longest * longest), 1)
        chunks = [
            self._forward_in_windows(slice_responses(responses, 0, start, start + chunk_size))
            for start in range(0, students, chunk_size)
        ]
        return torch.cat(chunks)

    def _forward_in_windows(self, responses: Responses) -> Tensor:
        """Return P(correct) [batch, time], by running the model on windows that overlap by half.

        Each step takes its prediction from the first window that holds it, where it has the most
        context. Validation cuts the same windows, with `windows.scoring_windows`.
        """
        pieces = []
        start = 0
        scored_until = 0
        while scored_until < responses.correct.size(1):
            end = start + self.window
            probability = self.model._forward(slice_responses(responses, 1, start, end))
            pieces.append(probability[:, scored_until - start :])
            scored_until = end
            start += stride(self.window)
        return torch.cat(pieces, 1)

    def start(self) -> list[Tensor]:
        """Return the state of a student who has answered nothing."""
        state = self.model.initial_state()
        if self.model._featurizer is not None:
            state = state + self.model._featurizer.initial_state()
        return state

    def predict(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Return P(correct) [candidates] for the questions that could be asked next."""
        candidates = self.with_known_ids(candidates)
        if self.model._featurizer is not None:
            feature_state = state[self.model_state_size :]
            features = self.model._featurizer.for_candidates(feature_state, candidates)
            candidates = with_features(candidates, features)
        return self.model.predict_next(state[: self.model_state_size], candidates)

    def update(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Return the state after one more response, whose leading axis is [1]."""
        response = self.with_known_ids(response)
        model_state = state[: self.model_state_size]
        feature_state = state[self.model_state_size :]
        if self.model._featurizer is not None:
            if self.model._remembers_features:  # Only some models' `update_state` reads them.
                features = self.model._featurizer.for_candidates(feature_state, response)
                response = with_features(response, features)
            feature_state = self.model._featurizer.update_state(feature_state, response)
        return self.model.update_state(model_state, response) + feature_state
