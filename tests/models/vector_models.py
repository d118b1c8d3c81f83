"""Models with item vectors, and a course in which a vector tells how easy its item is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ktray import Model, Responses

OLD_ITEMS = [f"old{number}" for number in range(300)]
NEW_ITEMS = [f"new{number}" for number in range(40)]  # Only the last students answer these.
UNANSWERED = {"hard": [-2.0, 0.0], "middling": [0.0, 1.0], "easy": [2.0, 0.0]}
_NUMBERS = np.random.default_rng(0).normal(size=(len(OLD_ITEMS + NEW_ITEMS), 2))
VECTORS = dict(zip(OLD_ITEMS + NEW_ITEMS, _NUMBERS, strict=True)) | UNANSWERED


def course_log(items, students, first_day=0):
    """Let each student answer 20 random items, on a day of their own."""
    rng = np.random.default_rng(first_day)
    days = np.repeat(np.arange(first_day, first_day + students), 20)
    asked = rng.choice(items, len(days))
    ease = np.array([1.5 * VECTORS[item][0] for item in asked])
    minutes = days * 24 * 60 + np.arange(len(days)) % 20
    return pd.DataFrame(
        {
            "student": [f"s{day}" for day in days],
            "skill": [f"k{int(item[3:]) % 3}" for item in asked],
            "item": asked,
            "correct": (rng.logistic(size=len(days)) < ease).astype(int),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes, "min"),
        }
    )


class Described(Model):
    """It has a random embedding of each item beside the vectors, and remembers both."""

    name = "described"

    @dataclass
    class Settings:
        dim: int = 4

    @classmethod
    def load_item_vectors(cls, settings):
        return VECTORS

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.window = 8
        self.items = nn.Embedding(shape.items, 1)
        self.from_vectors = nn.Linear(shape.vector_size, 1)

    def ease(self, items: Tensor, vectors: Tensor) -> Tensor:
        return (self.items(items) / 10 + self.from_vectors(vectors)).squeeze(-1)

    def forward(self, skills, correct, items, vectors):
        ease = self.ease(items, vectors)
        surprise = nn.functional.pad(correct - ease.sigmoid(), (1, -1)).cumsum(1)
        return torch.sigmoid(ease + surprise / 10)


class Uncompilable(Described):
    def ease(self, items, vectors):
        return super().ease(items, vectors)


class WithFeatures(Described):
    """It has a vector for one more item, and none for another."""

    name = "with-features"

    @classmethod
    def load_item_vectors(cls, settings):
        return {"another": [1.0, 1.0]} | {item: VECTORS[item] for item in VECTORS if item != "easy"}

    def forward(self, skills, correct, items, features, vectors):
        return torch.sigmoid(self.ease(items, vectors) + features.mean(-1))


class Streaming(Described):
    name = "streaming"

    def forward(self, skills, correct, items, vectors):
        return self.ease(items, vectors).sigmoid()

    def packed_logits(self, batch, ops):
        return self.ease(batch.items, self.look_up_vectors(batch.vector_rows))

    def initial_state(self) -> list[Tensor]:
        return [torch.zeros(1)]

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        return self.ease(candidates.items, self.look_up_vectors(candidates.vector_rows)).sigmoid()

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        return state


class PackedLooksUpByItem(Streaming):
    def packed_logits(self, batch, ops):
        return self.ease(batch.items, self.look_up_vectors(batch.items))


class StreamLooksUpByItem(Streaming):
    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        return self.ease(candidates.items, self.look_up_vectors(candidates.items)).sigmoid()


class HasNoSource(Model):
    name = "described"
    Settings = Described.Settings

    def forward(self, skills, correct, items, vectors):
        return vectors.sum(-1).sigmoid()
