"""Predictions for one student at a time, in the user's own ids."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ktray.errors import needing_extra
from ktray.serving.inputs.rows import Exercises, History, rows_of
from ktray.serving.loading import LoadedExport, load_export
from ktray.serving.state import Student, pack_state, unpack_state
from ktray.serving.student import predict_candidates, take_in


class Predictor:
    """A trained model. It never changes, so threads and sessions can share one.

    Ids are text or numbers. An exercise's several skills are a list, or are joined by `~~`. One
    with an item alone gets the skills that the item had in training.

    `features` has the `time` and the other columns of the model's data. Any may be left out.
    Times that run backwards, or at which no answer can have been given, raise an error.
    """

    def __init__(self, export: LoadedExport) -> None:
        self._export = export

    @classmethod
    def load(cls, run_or_export: str | os.PathLike[str], model: str | None = None) -> Self:
        """From a path or URI. A run gives `model`, or else its default."""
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
        features: Mapping[str, Any] | None = None,
    ) -> list[float]:
        """P(correct) for each candidate exercise, were it the next after `history`."""
        return self.session(history).predict(skills, items, features)

    def session(self, history: History = ()) -> "Session":
        """A student who has given these responses, oldest first.

        Each is `(skill, correct)`, `(skill, correct, item)`, or a mapping or a DataFrame's row with
        those names and any of the features. A DataFrame may have the names of the run's own log.
        """
        responses = Exercises.from_rows(self._export.vocabulary, rows_of(self._export, history))
        return Session(self._export, take_in(self._export, None, responses))

    def restore(self, saved: bytes) -> "Session":
        """The session that `Session.save` made these bytes of, with this same model."""
        return Session(self._export, unpack_state(self._export, saved))

    def app(self) -> Any:
        """The FastAPI app that `ktray serve` runs, for Ray Serve or any other ASGI server."""
        with needing_extra("serve"):
            from ktray.serving.http import create_app
        return create_app(self._export)


class Session:
    """One student, followed an answer at a time."""

    def __init__(self, export: LoadedExport, student: Student) -> None:
        self._export = export
        self._student = student

    def predict(
        self,
        skills: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        features: Mapping[str, Any] | None = None,
    ) -> list[float]:
        """P(correct) for each candidate for the next exercise; without any, for every skill.

        A feature has one value for all the candidates, or a list with one for each.
        """
        if skills is None and items is None:
            skills = self._export.vocabulary.skills
        candidates = Exercises(skills, items, {} if features is None else features)
        return predict_candidates(self._export, self._student, candidates).tolist()

    def update(
        self,
        skill: Any,
        correct: bool | int,
        item: Any = None,
        features: Mapping[str, Any] | None = None,
    ) -> None:
        """Take in one response."""
        response = Exercises([skill], [item], {} if features is None else features, [correct])
        self._student = take_in(self._export, self._student, response)

    def save(self) -> bytes:
        """The state, for `Predictor.restore` in any process."""
        return pack_state(self._export, self._student.state, self._student.last_time)
