"""Responses and candidates as a program passes them: tuples, mappings or a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import pandas as pd

from ktray.data.cleaning.outcomes import are_among
from ktray.data.interactions import SKILL_SEPARATOR
from ktray.errors import InputError
from ktray.sequences.feature_columns import TIME
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.inputs.ids import id_text
from ktray.serving.loading import LoadedExport

History: TypeAlias = Iterable[Sequence[Any] | Mapping[str, Any]] | pd.DataFrame
_PARTS = ("skill", "correct", "item")


@dataclass(frozen=True)
class Exercises:
    """Responses or candidates in the user's own ids, with a list for each of their parts."""

    skills: Iterable[Any] | None
    items: Iterable[Any] | None
    features: Mapping[str, Any]  # A name has one value for all exercises, or one for each.
    answers: Sequence[Any] = ()  # only of responses

    def __post_init__(self) -> None:
        if not isinstance(self.features, Mapping):
            raise InputError(
                f"features must map the names of columns to values, not be {self.features!r}."
            )

    @classmethod
    def from_rows(cls, vocabulary: Vocabulary, rows: Sequence[Mapping[str, Any]]) -> Self:
        def cells(name: str) -> list[Any]:
            return [row.get(name) for row in rows]

        names = [TIME, *(column.name for column in vocabulary.columns)]
        features = {name: cells(name) for name in names if any(name in row for row in rows)}
        return cls(cells("skill"), cells("item"), features, cells("correct"))


def rows_of(export: LoadedExport, history: History) -> list[Mapping[str, Any]]:
    if isinstance(history, pd.DataFrame):
        frame = _with_usual_names(export, history)
        if len(frame) and not ("correct" in frame and {"skill", "item"} & set(frame)):
            names = tuple(export.notes.columns.get(role, role) for role in _PARTS)
            wanted = "the column correct, and skill or item"
            if names != _PARTS:
                wanted += f", or the run's own names for them ({', '.join(names)})"
            raise InputError(
                f"A history needs {wanted}. This one has {', '.join(map(str, history))}."
            )
        return frame.to_dict("records")
    rows = list(history)
    for row in rows:
        if not (isinstance(row, Mapping) or (isinstance(row, tuple | list) and len(row) in (2, 3))):
            raise InputError(
                "A response is (skill, correct), (skill, correct, item) or a mapping with those "
                f"names, not {row!r}."
            )
    return [r if isinstance(r, Mapping) else dict(zip(_PARTS, r, strict=False)) for r in rows]


def _with_usual_names(export: LoadedExport, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that the run's own log had count too. A column of the usual name goes first,
    unless the run's has more ids that the model knows, as `skill_id` may beside `skill`.
    The run's column of times always goes first, since a `time` beside it is often a duration.
    """
    reading = export.notes.reading
    renamed = {}
    known = {"skill": export.vocabulary.skills, "item": export.vocabulary.items}
    for role in (*_PARTS, TIME):
        if (name := export.notes.columns.get(role)) not in frame:
            continue
        cells = frame[name]
        if role == "skill" and (separator := reading.skill_separator):
            cells = cells.map(lambda c, s=separator: id_text(c).replace(s, SKILL_SEPARATOR))
        if role == "correct" and name != role and reading.pass_mark is not None:
            scores = pd.to_numeric(cells, errors="coerce")
            cells = (scores >= reading.pass_mark).astype(object).where(scores.notna(), cells)
        if role == "correct" and name != role and reading.correct_values:
            is_right = are_among(map(id_text, cells), reading.correct_values)
            cells = pd.Series(is_right, cells.index, object).where(cells.notna())
        ids = known.get(role)
        if role == TIME or role not in frame or _met(cells, ids) > _met(frame[role], ids):
            renamed[role] = cells
    return frame.assign(**renamed)


def _met(cells: pd.Series, known: Mapping[str, int] | None) -> int:
    return sum(id_text(c).partition(SKILL_SEPARATOR)[0] in known for c in cells) if known else 0
