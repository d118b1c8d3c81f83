"""This module builds the table of `ktray mastery`, in the user's own ids.

The table comes in parts of whole students, so that a large one need not fit in memory.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ktray.data.interactions import Interactions
from ktray.data.natural_order import natural_key
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.sequences.histories import split_into_parts
from ktray.serving.loading import LoadedExport

_DECIMALS = 3
_SKILLS_PER_PART = 50_000  # responses × the most skills that one response has


def mastery_table(
    export: LoadedExport, log: Interactions, seconds: float
) -> Iterator[pd.DataFrame]:
    """Yield tables with a row for each student and each of the `trained_skills` that they have met.

    `export` is an `irt`, and mastery is as of the time `seconds`, or for NaN as of each student's
    last response. The rows are sorted by student and then by skill, with "2" before "10".
    """
    members = list(export.module.members.children())
    histories = export.vocabulary.encode(log)
    student_order = _natural_order(log.students.tolist())
    student_dtype = log.table["student"].dtype

    trained = trained_skills(export)
    skill_ids = sorted(trained, key=_id_key)
    skill_dtype = pd.CategoricalDtype(skill_ids)
    code_of_skill = np.full(histories.skill_count, -1)  # by index; −1 for a skill without mastery
    code_of_skill[[trained[skill] for skill in skill_ids]] = np.arange(len(skill_ids))

    sizes = histories.lengths[student_order] * histories.sets.shape[1]
    for places in split_into_parts(sizes, _SKILLS_PER_PART):
        students = student_order[places]
        part = histories.take(students)
        queries = Queries.at_end(part, seconds)
        estimates = mastery_in_histories(members, part, queries)

        skill_codes = code_of_skill[queries.skill]
        rows = np.lexsort([skill_codes, queries.student])  # The last key counts most.
        rows = rows[skill_codes[rows] >= 0]
        student_codes = students[queries.student[rows]]
        yield pd.DataFrame(
            {
                "student": pd.Categorical.from_codes(student_codes, dtype=student_dtype),
                "skill": pd.Categorical.from_codes(skill_codes[rows], dtype=skill_dtype),
                "mastery": _rounded(estimates.mastery[rows]),
                "low": _rounded(estimates.low[rows]),
                "high": _rounded(estimates.high[rows]),
                "responses": estimates.responses[rows],
                "right": estimates.right[rows],
            }
        )


def trained_skills(export: LoadedExport) -> dict[str, int]:
    """Return the index of each skill that has a mastery, since some member has trained on it."""
    members = export.module.members.children()
    is_trained = np.any([member.skills.numpy() for member in members], axis=0)
    return {skill: index for skill, index in export.vocabulary.skills.items() if is_trained[index]}


def _natural_order(ids: Sequence[str]) -> np.ndarray:
    """Return the indices that sort the ids as a person would."""
    return np.array(sorted(range(len(ids)), key=lambda index: _id_key(ids[index])))


def _id_key(text: str) -> list[str | float]:
    return natural_key(text.casefold())


def _rounded(chances: np.ndarray) -> np.ndarray:
    return chances.astype(np.float64).round(_DECIMALS)  # In float32, 0.3 would be 0.30000001.
