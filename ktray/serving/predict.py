"""A whole log's predictions, as tables in the user's own ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.data.spans import spans
from ktray.errors import InputError
from ktray.export.scoring import score_histories
from ktray.sequences.responses import responses_at
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.ids import encode_exercises
from ktray.serving.loading import LoadedExport
from ktray.serving.state import predict_from, state_after

MAX_NEXT_ROWS = 50_000_000
_ROWS_A_PART = 250_000


def predict_responses(export: LoadedExport, interactions: Interactions) -> Iterator[pd.DataFrame]:
    """A row a response, each predicted from the student's earlier ones; a few students a part."""
    columns = ("student", "skill", "item", "position", "correct", "probability", "row", "file")
    for students in _parts(np.diff(offsets := interactions.offsets)):
        table = interactions.table.iloc[offsets[students[0]] : offsets[students[-1] + 1]]
        own = table.assign(student=table["student"].cat.remove_unused_categories())
        histories = export.vocabulary.encode(Interactions(table=own))
        table = table.assign(
            probability=score_histories(export.module, histories),
            position=spans(np.zeros_like(students), histories.lengths),
        )
        yield table[[name for name in columns if name in table]]


def predict_next(export: LoadedExport, interactions: Interactions) -> Iterator[pd.DataFrame]:
    """A row a student and known skill: P(correct) for a next exercise of that skill."""
    ids, skills = interactions.table["student"].dtype, export.vocabulary.skills
    if (count := len(interactions.students)) * len(skills) > MAX_NEXT_ROWS:
        raise InputError(
            f"--next would write {count:,} students × {len(skills):,} skills, and the "
            f"limit is {MAX_NEXT_ROWS:,} rows. Split the log by student."
        )
    histories = export.vocabulary.encode(interactions)
    candidates = encode_exercises(export, skills, None)
    for students in _parts(np.full(count, len(skills))):
        probability = np.empty((len(students), len(skills)), np.float32)
        for student, own in zip(students, probability, strict=True):
            history = responses_at(histories, np.arange(*histories.offsets[student : student + 2]))
            own[:] = predict_from(export, state_after(export, history), candidates).numpy()
        places, skill_codes = np.indices(probability.shape, np.int32).reshape(2, -1)
        yield pd.DataFrame(
            {
                "student": pd.Categorical.from_codes(students[places], dtype=ids),
                "skill": pd.Categorical.from_codes(skill_codes, list(skills)),
                "probability": probability.ravel(),
            }
        )


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    """Runs of students, each with about `_ROWS_A_PART` of these `rows` a student."""
    part = (rows.cumsum() - rows) // _ROWS_A_PART
    return np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part)) + 1)


@dataclass(frozen=True)
class Unknown:
    """The skills, or the items, of a log that a vocabulary lacks."""

    kind: str  # skill or item
    ids: list[str]
    responses: int  # that have one of them
    share: float  # of the responses that were looked at
    known_example: str

    @classmethod
    def of(cls, kind: str, cells: pd.Categorical, known: dict[str, int]) -> Self:
        met = np.zeros(len(cells.categories) + 1, bool)  # The last is for a gap.
        met[cells.codes] = True
        texts = cells.categories.tolist()
        sets = [text.split(SKILL_SEPARATOR) if kind == "skill" else [text] for text in texts]
        lacking = [[one for one in ids if one not in known] for ids in sets]
        responses = int(np.array([*map(bool, lacking), False])[cells.codes].sum())
        ids = sorted({one for own in compress(lacking, met) for one in own})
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


def unknown_ids(vocabulary: Vocabulary, table: pd.DataFrame) -> list[Unknown]:
    """An entry for the skills and one for the items, if some are unknown."""
    found = [
        Unknown.of(kind, table[kind].array, dict(known))
        for kind, known in (("skill", vocabulary.skills), ("item", vocabulary.items))
        if known and kind in table
    ]
    return [unknown for unknown in found if unknown.ids]
