"""One fit at work. An export is made of these, and `ktray.explain` examines them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ktray.runs.weights import SavedModel
from ktray.sequences.responses import Responses, known_items, known_skills, stretch, with_features
from ktray.sequences.vocabulary import Vocabulary
from ktray.sequences.windows import stride
from ktray.training.fitted import Fitted


class Member(nn.Module):
    """It treats ids that it never trained on as unknown, and keeps to its model's window."""

    __jit_ignored_attributes__ = ("vocabulary", "trained_skills")
    skills: Tensor
    items: Tensor

    def __init__(
        self, fitted: Fitted, vocabulary: Vocabulary | None = None, share: float = 1.0
    ) -> None:
        super().__init__()
        self.model = fitted.build()
        self.name = fitted.config.name
        self.vocabulary = vocabulary or Vocabulary(skills={})
        self.trained_skills = np.flatnonzero(fitted.known_skills[1:].numpy()) + 1
        self.share = float(share)  # of the logit, in an ensemble
        self.window = self.model.window
        self.register_buffer("skills", fitted.known_skills)
        self.register_buffer("items", fitted.known_items)
        self.columns = len(fitted.shape.columns) if self.model._featurizer is not None else 0
        self.model_state_size, self.state_size = len(self.model.initial_state()), len(self.start())

    def known(self, responses: Responses) -> Responses:
        skills, correct, items, features, columns = responses
        if columns.size(-1) < self.columns:  # None were given.
            axes = list(correct.shape) + [self.columns]  # noqa: RUF005
            columns = torch.full(axes, math.nan, dtype=torch.float64, device=correct.device)
        skills, items = known_skills(skills, self.skills), known_items(items, self.items)
        return Responses(skills, correct, items, features, columns)

    def forward(self, responses: Responses) -> Tensor:
        """P(correct) [batch, time]. The features reach back to the start, whatever the window."""
        responses = self.known(responses)
        if self.model._featurizer is not None:
            responses = with_features(responses, self.model._featurizer(responses))
        if self.window == 0:
            return self.model._forward(responses)
        longest = min(responses.correct.size(1), self.window)
        at_once = max(150_000 // (longest * longest), 1)  # The attention stays in the cache.
        parts = [
            self.in_windows(stretch(responses, 0, top, top + at_once))
            for top in range(0, responses.correct.size(0), at_once)
        ]
        return torch.cat(parts)

    def in_windows(self, responses: Responses) -> Tensor:
        """The windows of `ktray.sequences.windows.scoring_windows`, one after the other."""
        parts = []
        first, scored = 0, 0
        while scored < responses.correct.size(1):
            end = first + self.window
            seen = self.model._forward(stretch(responses, 1, first, end))
            parts.append(seen[:, scored - first :])
            first, scored = first + stride(self.window), end
        return torch.cat(parts, 1)

    def start(self) -> list[Tensor]:
        """The model's state, and then that of its features."""
        state = self.model.initial_state()
        if self.model._featurizer is not None:
            state += self.model._featurizer.start()
        return state

    def predict(self, state: list[Tensor], candidates: Responses) -> Tensor:
        candidates, size = self.known(candidates), self.model_state_size
        if self.model._featurizer is not None:
            features = self.model._featurizer.recall(state[size:], candidates)
            candidates = with_features(candidates, features)
        return self.model.predict_next(state[:size], candidates)

    def update(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        response, size = self.known(response), self.model_state_size
        tallies = state[size:]
        if self.model._featurizer is not None:
            if self.model._remembers_features:
                response = with_features(response, self.model._featurizer.recall(tallies, response))
            tallies = self.model._featurizer.update(tallies, response)
        return self.model.update_state(state[:size], response) + tallies


def members_of(saved: SavedModel) -> list[Member]:
    """The first fit of each kind of model, which stands for all of its kind."""
    return [Member(fits[0], saved.vocabulary, share) for fits, share in saved.members.values()]
