"""Predictions for one student at a time, in the user's own ids."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import pandas as pd
from torch import Tensor

from ktray.errors import InputError
from ktray.predictor.ids import encode_answers, encode_exercises
from ktray.predictor.loading import LoadedExport, load_export
from ktray.predictor.state import inference, pack_state, state_after, unpack_state

History: TypeAlias = Iterable[Sequence[Any]] | pd.DataFrame


class Predictor:
    """A trained model. It never changes, so threads and sessions can share one.

    Ids are text or numbers. An exercise's several skills are a list, or are joined by `~~`. One
    with an item alone gets the skills that the item had in training.
    """

    def __init__(self, export: LoadedExport) -> None:
        self._export = export

    @classmethod
    def load(cls, run_or_export: str | os.PathLike[str], model: str | None = None) -> Self:
        """From a path or URI. A run gives `model`, or else its best that has an export."""
        return cls(load_export(run_or_export, model))

    @property
    def model(self) -> str:
        """Its name on the leaderboard."""
        return self._export.notes.model

    @property
    def skills(self) -> list[str]:
        """The skills that it knows. Any other is predicted as an average one."""
        return list(self._export.vocabulary.skills)

    def predict(
        self,
        history: History,
        skills: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
    ) -> list[float]:
        """P(correct) for each candidate exercise, were it the next after `history`."""
        return self.session(history).predict(skills, items)

    def session(self, history: History = ()) -> "Session":
        """A student who has given these responses, oldest first.

        Each is `(skill, correct)` or `(skill, correct, item)`, or a DataFrame's row with those
        columns.
        """
        skills, answers, items = _columns(history)
        sets, asked = encode_exercises(self._export.vocabulary, skills, items)
        state = state_after(self._export, sets, encode_answers(answers), asked)
        return Session(self._export, state)

    def restore(self, saved: bytes) -> "Session":
        """The session that `Session.save` made these bytes of, with this same model."""
        return Session(self._export, unpack_state(self._export, saved))


class Session:
    """One student, followed an answer at a time."""

    def __init__(self, export: LoadedExport, state: list[Tensor]) -> None:
        self._export, self._state = export, state

    def predict(
        self, skills: Iterable[Any] | None = None, items: Iterable[Any] | None = None
    ) -> list[float]:
        """P(correct) for each candidate for the next exercise; without any, for every skill."""
        if skills is None and items is None:
            skills = self._export.vocabulary.skills
        sets, asked = encode_exercises(self._export.vocabulary, skills, items)
        with inference():
            return list(self._export.module.predict(self._state, sets, asked).tolist())

    def update(self, skill: Any, correct: bool | int, item: Any = None) -> None:
        """Take in one response."""
        sets, asked = encode_exercises(self._export.vocabulary, [skill], [item])
        answer = encode_answers([correct])
        with inference():
            self._state = self._export.module.update(self._state, sets, answer, asked)

    def save(self) -> bytes:
        """The state, for `Predictor.restore` in any process."""
        return pack_state(self._export, self._state)


def _columns(history: History) -> tuple[list[Any], list[Any], list[Any]]:
    """The skills, answers and items of a history."""
    if isinstance(history, pd.DataFrame):
        if len(history) and not ("correct" in history and {"skill", "item"} & set(history)):
            raise InputError(
                "A history needs the column correct, and skill or item. "
                f"This one has {', '.join(map(str, history))}."
            )
        history = history.reindex(columns=["skill", "correct", "item"]).itertuples(index=False)
    rows = list(history)
    for row in rows:
        if not isinstance(row, tuple | list) or len(row) not in (2, 3):
            raise InputError(
                f"A response is (skill, correct) or (skill, correct, item), not {row!r}."
            )
    items = [row[2] if len(row) == 3 else None for row in rows]
    return [row[0] for row in rows], [row[1] for row in rows], items
