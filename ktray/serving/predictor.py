"""`Predictor` and `Session` are the Python interface for predicting one student at a time."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ktray.errors import requires_extra
from ktray.serving.inputs.exercises import Exercises
from ktray.serving.inputs.history import History, history_rows
from ktray.serving.inputs.ids import warn_of_unknown_skills
from ktray.serving.live_mastery import estimate_mastery, warn_of_skills_left_out
from ktray.serving.live_models import LiveModels, load_live_models
from ktray.serving.live_step import add_responses, predict_candidates
from ktray.serving.saved_state import pack_student, unpack_student
from ktray.serving.student import Student


class Predictor:
    """A trained model that predicts a student's next answer, in your own skill and item ids.

    Make one with `Predictor.load`. It runs on the CPU and never changes, so threads and sessions
    may share it.

    An id is text or a number, and `7` is the same id as `"7"`. If a question has several skills,
    give them as a list or join them with `~~`. A question with an item and no skill gets the
    skills that the item had in training. An unknown skill or item is predicted as an average one.

    Attributes:
        model: The model's name on the leaderboard.
        skills: The ids of the skills that the model knows.

    Example:
        from ktray import Predictor

        predictor = Predictor.load("results/live")
        history = [("k01", 1), ("k02", 0)]
        print(predictor.predict(history, skills=["k01", "k02"]))
    """

    def __init__(self, models: LiveModels) -> None:
        self._models = models
        self._export = models.predicting

    @classmethod
    def load(cls, run_or_export: str | os.PathLike[str], model: str | None = None) -> Self:
        """Load a trained model from a run folder or from an exported file.

        From a run folder it also loads the model `irt`, if there is one, for `Session.mastery`. An
        export holds code, so load only files that you trust.

        Args:
            run_or_export: A run folder, or a `.pt` file from its `models/`. It may be a path or
                a URI such as `s3://bucket/results/live`.
            model: The name of a model on the run's leaderboard. If it is None, the run's default
                model is loaded.

        Returns:
            A predictor for that model.

        Raises:
            KtrayError: The run or the model does not exist, the run has no results yet, or the
                file is damaged or was written by a newer ktray.

        Example:
            predictor = Predictor.load("results/live", model="sakt")
        """
        return cls(load_live_models(run_or_export, model))

    @property
    def model(self) -> str:
        """The model's name on the leaderboard, such as `"dkvmn"` or `"ensemble"`."""
        return self._export.notes.model

    @property
    def skills(self) -> list[str]:
        """The ids of the skills that the model saw in training.

        Without any candidates, `predict` returns a probability for each of them, in this order.
        """
        return list(self._export.vocabulary.skills)

    def predict(
        self,
        history: History,
        skills: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        features: Mapping[str, Any] | None = None,
    ) -> list[float]:
        """Predict the chance of a right answer for each candidate question, after a history.

        Each call goes through the whole history. To follow a student an answer at a time, keep
        a `Session`.

        Args:
            history: The student's responses, oldest first, in any form that `session` takes.
            skills: Each candidate's skill, or its list of skills. If `skills` and `items` are
                both None, the candidates are all the skills in `Predictor.skills`.
            items: Each candidate's item.
            features: The candidates' `time` and `--known-before` columns, by name. Each is one
                value for all candidates, or a list with one for each. Any may be left out.

        Returns:
            For each candidate, the probability of a right answer if it is asked next.

        Raises:
            KtrayError: `session` refuses the history, or `Session.predict` the candidates.

        Example:
            history = [("k01", 1, "q01"), (["k01", "k04"], 0, "q13")]
            predictor.predict(history, skills=["k01", "k02"], items=["q01", "q14"])
        """
        without_irt = Predictor(LiveModels(self._export))
        return without_irt.session(history).predict(skills, items, features)

    def session(self, history: History = ()) -> "Session":
        """Start following one student.

        Args:
            history: The student's responses so far, oldest first. A response is a tuple
                `(skill, correct)` or `(skill, correct, item)`, or a mapping with those keys and
                any of the model's features, such as `time`. The history may also be a DataFrame
                with such columns, or with the column names of the training log.

        Returns:
            A session that has taken in the history.

        Raises:
            KtrayError: A response is malformed, has an impossible time, or is earlier than the
                one before it.

        Example:
            new_student = predictor.session()
            session = predictor.session(
                [{"skill": "k01", "correct": 1, "time": "2025-05-02T09:00Z"}]
            )
        """
        responses = Exercises.from_rows(self._export, history_rows(self._export, history))
        warn_of_unknown_skills(self._export.vocabulary, responses.ids)
        new_student = Student.new(self._models)
        student = add_responses(self._export, new_student, responses, is_whole_history=True)
        return Session(self._models, student)

    def restore(self, saved: bytes) -> "Session":
        """Continue a session that was saved, in this process or in another.

        Args:
            saved: What `Session.save` returned, for a session of this same model.

        Returns:
            A session that predicts what the saved one did.

        Raises:
            KtrayError: The bytes are damaged, or were saved by another model or a newer ktray.
                Start a new session from the student's history.

        Example:
            saved = session.save()
            session = predictor.restore(saved)
        """
        return Session(self._models, unpack_student(self._models, saved))

    def app(self) -> Any:
        """Build the web app that `ktray serve` runs, for Ray Serve or any other ASGI server.

        It logs each request, without students' data, to `logging.getLogger("ktray.serve.access")`
        at the level INFO. Turn off the ASGI server's own access log, which has clients' addresses.

        Returns:
            A FastAPI app that answers `POST /predict`, `POST /mastery`, `GET /health` and
            `GET /metrics`. It stores nothing about students, so any copy of it can answer any
            request.

        Raises:
            KtrayError: The extra `serve` is not installed.

        Example:
            import uvicorn

            uvicorn.run(Predictor.load("results/live").app(), port=8000, access_log=False)
        """
        with requires_extra("serve"):
            from ktray.serving.http import create_app
        return create_app(self._models)


class Session:
    """One student, followed an answer at a time.

    Get one from `Predictor.session` or `Predictor.restore`. It keeps the model's state for the
    student, so a step does not go through the whole history again. Its probabilities are those
    that `ktray predict` gives for the same responses.

    Example:
        session = predictor.session()
        session.update("k01", correct=True, item="q01")
        print(session.predict(items=["q02", "q03"]))
    """

    def __init__(self, models: LiveModels, student: Student) -> None:
        self._models = models
        self._export = models.predicting
        self._student = student

    def predict(
        self,
        skills: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        features: Mapping[str, Any] | None = None,
    ) -> list[float]:
        """Predict the chance of a right answer for each candidate question.

        This does not change the session. It warns if the model knows the skills of fewer than half
        of the candidates.

        Args:
            skills: Each candidate's skill, or its list of skills. If `skills` and `items` are
                both None, the candidates are all the skills in `Predictor.skills`.
            items: Each candidate's item. Without items, the prediction is for an average question
                of each skill. Without skills, an item gets those that it had in training.
            features: The candidates' `time` and `--known-before` columns, by name. Each is one
                value for all candidates, or a list with one for each. Any may be left out.

        Returns:
            For each candidate, the probability of a right answer if it is asked next.

        Raises:
            KtrayError: The lists differ in length, a candidate has neither a skill nor an item,
                a feature is unknown or has an invalid value, or a time is earlier than the
                student's latest response.

        Example:
            session.predict(["k01", "k02"], features={"time": "2025-05-09T10:00Z"})
            chance_by_skill = dict(zip(predictor.skills, session.predict()))
        """
        if skills is None and items is None:
            skills = self._export.vocabulary.skills
        candidates = Exercises.from_lists(self._export, skills, items, features)
        warn_of_unknown_skills(self._export.vocabulary, candidates.ids)
        return predict_candidates(self._export, self._student, candidates).tolist()

    def update(
        self,
        skill: Any,
        correct: bool | int,
        item: Any = None,
        features: Mapping[str, Any] | None = None,
    ) -> None:
        """Add one response to the student's history.

        Args:
            skill: The question's skill, or its list of skills. It may be None if `item` is given.
            correct: Whether the answer was right: True, False, 1 or 0.
            item: The question's id.
            features: The response's `time`, and its `--known-before` and `--known-after` columns,
                by name. Any may be left out. A time is a `datetime`, ISO 8601 text, text in the
                run's `--time-format`, or a number as in the training log.

        Raises:
            KtrayError: An argument is invalid, or the time is impossible or earlier than the
                student's latest response. The session then stays as it was.

        Example:
            session.update("k02", correct=False, item="q14", features={"time": "2025-05-02T09:01Z"})
        """
        response = Exercises.from_lists(self._export, [skill], [item], features, [correct])
        warn_of_unknown_skills(self._export.vocabulary, response.ids)
        self._student = add_responses(self._export, self._student, response)

    def mastery(self, at: Any = None) -> list[dict[str, Any]]:
        """Estimate how well the student knows each skill that they have met.

        Mastery is the chance of a right answer to an average question of the skill that is new to
        the student. It comes from the run's model `irt`, whichever model predicts. A skill that
        `irt` never trained on is left out. This does not change the session.

        Args:
            at: The moment to estimate it for, as any time that `update` takes. A later one shows
                what will have faded by then. If it is None, it is that of the last response.

        Returns:
            A dict for each skill, sorted by id with 9 before 10. It has `skill`, `mastery`,
            the ends `low` and `high` of a 90% interval, the student's number of `responses` on the
            skill, and how many of those were `right`.

        Raises:
            KtrayError: The run or the file has no `irt`, or the session was saved without it. Or
                `at` is invalid, is earlier than the student's latest response, or is given though
                the model or the history has no times.

        Example:
            for row in session.mastery(at="2025-06-01"):
                print(row["skill"], row["mastery"], row["low"], row["high"])
        """
        rows = estimate_mastery(self._models, self._student, at)
        warn_of_skills_left_out(self._models, self._student)
        return rows

    def save(self) -> bytes:
        """Serialise the session, to keep it in a database or a cache.

        Returns:
            Bytes for `Predictor.restore`. They work in any process, but only with the same model.

        Example:
            saved = session.save()
            session = predictor.restore(saved)
        """
        return pack_student(self._export, self._student)
