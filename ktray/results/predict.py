"""A whole log's predictions, as tables in the user's own ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from ktray.data.histories import spans
from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.data.vocabulary import Vocabulary
from ktray.errors import InputError
from ktray.predictor.ids import encode_exercises
from ktray.predictor.loading import LoadedExport
from ktray.predictor.state import inference, state_after
from ktray.runs.scoring import score_histories

MAX_NEXT_ROWS = 50_000_000


def predict_responses(export: LoadedExport, interactions: Interactions) -> pd.DataFrame:
    """A row a response, each predicted from the student's earlier ones."""
    histories = export.vocabulary.encode(interactions)
    table = interactions.table.assign(
        probability=score_histories(export.module, histories),
        position=spans(np.zeros_like(histories.lengths), histories.lengths),
    )
    columns = ("student", "skill", "item", "position", "correct", "probability", "row", "file")
    return table[[name for name in columns if name in table]]


def predict_next(export: LoadedExport, interactions: Interactions) -> pd.DataFrame:
    """A row a student and known skill: P(correct) for a next exercise of that skill."""
    students, skills = interactions.students, export.vocabulary.skills
    if len(students) * len(skills) > MAX_NEXT_ROWS:
        raise InputError(
            f"--next would write {len(students):,} students × {len(skills):,} skills, and the "
            f"limit is {MAX_NEXT_ROWS:,} rows. Split the log by student."
        )
    histories = export.vocabulary.encode(interactions)
    candidates = encode_exercises(export.vocabulary, skills, None)
    probability = np.empty((len(students), len(skills)), np.float32)
    for student, own in enumerate(probability):
        rows = slice(*histories.offsets[student : student + 2])
        sets = histories.sets[histories.skill_set[rows]]
        columns = (sets[:, (sets >= 0).any(0)], histories.correct[rows], histories.item[rows])
        state = state_after(export, *(torch.from_numpy(column).long() for column in columns))
        with inference():
            own[:] = export.module.predict(state, *candidates).numpy()
    student_codes, skill_codes = np.indices(probability.shape, np.int32).reshape(2, -1)
    return pd.DataFrame(
        {
            "student": pd.Categorical.from_codes(student_codes, students),
            "skill": pd.Categorical.from_codes(skill_codes, list(skills)),
            "probability": probability.ravel(),
        }
    )


@dataclass(frozen=True)
class Unknown:
    """The skills, or the items, of a log that a vocabulary lacks."""

    kind: str  # skill or item
    ids: list[str]
    responses: int  # that have one of them
    share: float  # of the log's responses
    known_example: str

    @classmethod
    def of(cls, kind: str, cells: pd.Categorical, known: dict[str, int]) -> Self:
        texts = cells.categories.tolist()
        sets = [text.split(SKILL_SEPARATOR) if kind == "skill" else [text] for text in texts]
        lacking = [[one for one in ids if one not in known] for ids in sets]
        responses = int(np.array([*map(bool, lacking), False])[cells.codes].sum())
        ids = sorted({one for own in lacking for one in own})
        return cls(kind, ids, responses, responses / len(cells), next(iter(known)))

    @property
    def is_most(self) -> bool:
        return self.share > 0.5

    def __str__(self) -> str:
        counted = (
            f"{self.responses:,} responses ({self.share:.1%}) have an unknown {self.kind}: "
            f"{len(self.ids):,} in all, such as {self.ids[0]!r}."
        )
        if not self.is_most:
            return f"{counted} They are predicted without it."
        return (
            f"MOST {self.kind.upper()}S ARE UNKNOWN to the model. {counted} Its own look like "
            f"{self.known_example!r}. Check --{self.kind}-column, or train on this log with "
            "ktray refit."
        )


def unknown_ids(vocabulary: Vocabulary, interactions: Interactions) -> list[Unknown]:
    """An entry for the skills and one for the items, if some are unknown."""
    table = interactions.table
    found = [
        Unknown.of(kind, table[kind].array, dict(known))
        for kind, known in (("skill", vocabulary.skills), ("item", vocabulary.items))
        if known and kind in table
    ]
    return [unknown for unknown in found if unknown.ids]
