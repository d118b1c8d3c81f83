"""`Exercises` holds the responses or the candidates of one call, before they become tensors.

A *response* is an exercise that the student has answered. A *candidate* is one that could be asked
next, whose answer is to be predicted.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.serving.inputs.ids import ExerciseIds, normalize_ids
from ktray.serving.loading import LoadedExport


@dataclass(frozen=True)
class Exercises:
    """Several responses or candidates of one student, in the user's own ids and values."""

    ids: ExerciseIds
    features: Mapping[str, Any]  # name → one value for all exercises, or a list with one for each
    answers: Sequence[Any]  # Candidates have none.

    @classmethod
    def from_lists(
        cls,
        export: LoadedExport,
        skills: Iterable[Any] | None,
        items: Iterable[Any] | None,
        features: Mapping[str, Any] | None,
        answers: Sequence[Any] = (),
    ) -> Self:
        """Collect exercises from parallel lists, which have an entry for each exercise."""
        if features is None:
            features = {}
        if not isinstance(features, Mapping):
            raise InputError(
                f"features must map column names to values, as a dict does. It is {features!r}."
            )
        return cls(normalize_ids(export, skills, items), features, answers)

    @classmethod
    def from_rows(cls, export: LoadedExport, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Collect exercises from one mapping each, such as {"skill": "k01", "correct": 1}.

        A key that is not `skill`, `item`, `correct` or one of the model's features is ignored.
        """

        def values_of(key: str) -> list[Any]:
            return [row.get(key) for row in rows]

        feature_names = [TIME, *(column.name for column in export.vocabulary.columns)]
        features = {}
        for name in feature_names:
            if any(name in row for row in rows):
                features[name] = values_of(name)
        return cls.from_lists(
            export, values_of("skill"), values_of("item"), features, values_of("correct")
        )


def encode_answers(answers: Sequence[Any]) -> Tensor:
    """Return int64 [responses] of 0 and 1. Any answer but 0, 1, False and True is refused."""
    for answer in answers:
        if not np.isscalar(answer) or answer not in (0, 1):
            raise InputError(f"correct must be 0, 1, False or True, not {answer!r}.")
    return torch.from_numpy(np.array(answers, np.int64))
