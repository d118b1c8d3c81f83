"""A trained model under examination, and what it can show."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from ktray.data.batches import known_items, known_skills
from ktray.data.histories import Histories
from ktray.data.vocabulary import Vocabulary
from ktray.models.base import Model
from ktray.runs.weights import SavedModel
from ktray.training.fitted import Fitted


@runtime_checkable
class HasMemory(Protocol):
    """A model whose state is a memory of slots, which skills address."""

    def address(self, skills: Tensor) -> tuple[Tensor, Tensor]: ...

    def _mastery(self, state: list[Tensor], weights: Tensor) -> Tensor: ...


@runtime_checkable
class HasAttention(Protocol):
    """A model that attends to a start token (key 0) and to earlier responses (key t + 1)."""

    def _attention(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Subject:
    fitted: Fitted
    vocabulary: Vocabulary
    share: float = 1.0  # of the logit, in an ensemble

    @cached_property
    def model(self) -> Model:
        return self.fitted.build()

    @cached_property
    def trained_skills(self) -> np.ndarray:
        return np.flatnonzero(self.fitted.known_skills[1:].numpy()) + 1

    @cached_property
    def ids(self) -> np.ndarray:
        """Each skill's id, by index."""
        skills = self.vocabulary.skills
        return np.array(["", *sorted(skills, key=skills.__getitem__)], dtype=object)

    @cached_property
    def names(self) -> np.ndarray:
        """Each skill's name, by index; empty where there is none."""
        return np.array([self.vocabulary.skill_names.get(i, "") for i in self.ids], dtype=object)

    def labels(self, skills: np.ndarray) -> list[str]:
        return [self.names[skill] or self.ids[skill] or "unknown skill" for skill in skills]

    def inputs(self, histories: Histories, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Skills [*rows, k], answers and items. Ids that the fit never trained on are unknown."""
        columns = (histories.sets[histories.skill_set[rows]], histories.correct[rows])
        skills, correct = (torch.from_numpy(column).long() for column in columns)
        items = torch.from_numpy(histories.item[rows]).long()
        return (
            known_skills(skills, self.fitted.known_skills),
            correct,
            known_items(items, self.fitted.known_items),
        )


def subjects_of(saved: SavedModel) -> list[Subject]:
    """The first fit of each kind of model, which stands for all of its kind."""
    kinds: dict[str, list[int]] = {}
    for number, fit in enumerate(saved.fits):
        kinds.setdefault(fit.recipe.model, []).append(number)
    return [
        Subject(saved.fits[numbers[0]], saved.vocabulary, sum(saved.shares[n] for n in numbers))
        for numbers in kinds.values()
    ]
