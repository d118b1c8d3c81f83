"""This module counts the skills and items of a log that a trained model does not know."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR
from ktray.sequences.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class UnknownIds:
    """The skills, or the items, that a log has and a model's vocabulary lacks."""

    kind: str  # "skill" or "item"
    ids: list[str]  # sorted, and never empty
    responses: int  # how many responses have one of the ids
    share: float  # the same, as a share of all responses
    known_example: str  # an id that the model does know, to show its spelling
    consequence: str  # what becomes of the responses, as a sentence

    @property
    def affect_most_responses(self) -> bool:
        """Whether most responses have an unknown id, as when the wrong column was read."""
        return self.share > 0.5

    def describe(self) -> str:
        """Return the count as a message, with advice if most responses are affected."""
        count = (
            f"{self.responses:,} responses ({self.share:.1%}) have an unknown {self.kind}: "
            f"{len(self.ids):,} in all, such as {self.ids[0]!r}."
        )
        if not self.affect_most_responses:
            return f"{count} {self.consequence}"
        return (
            f"MOST {self.kind.upper()}S ARE UNKNOWN to the model. {count} {self.consequence} "
            f"The ones that it knows look like {self.known_example!r}. Check "
            f"--{self.kind}-column, or train on this log with ktray refit."
        )


def find_unknown_ids(vocabulary: Vocabulary, responses: pd.DataFrame) -> list[UnknownIds]:
    """Return an entry for the unknown skills and one for the unknown items, where there are any."""
    entries = []
    for kind, known_ids in (("skill", vocabulary.known_as_skills), ("item", vocabulary.items)):
        if not known_ids or kind not in responses:
            continue
        entry = _count_unknown(kind, responses[kind].array, known_ids)
        if entry is not None:
            entries.append(entry)
    return entries


def find_unknown_ids_for_mastery(
    vocabulary: Vocabulary, trained_skills: Mapping[str, int], responses: pd.DataFrame
) -> list[UnknownIds]:
    """Do as `find_unknown_ids` does, but count every skill that is not among `trained_skills`."""
    entries = []
    if skills := _count_unknown("skill", responses["skill"].array, trained_skills):
        consequence = "The model has not trained on such a skill, so it has no mastery and no row."
        entries.append(replace(skills, consequence=consequence))
    for entry in find_unknown_ids(vocabulary, responses):
        if entry.kind == "item":
            entries.append(replace(entry, consequence="They count as answers to an average item."))
    return entries


def _count_unknown(
    kind: str, column: pd.Categorical, known_ids: Mapping[str, int]
) -> UnknownIds | None:
    """Count the unknown ids in a column of skills or of items. Return None if there are none."""
    # One more entry at the end is for the empty cells, whose code is −1.
    is_category_used = np.zeros(len(column.categories) + 1, bool)
    is_category_used[column.codes] = True
    has_unknown_id = np.zeros_like(is_category_used)

    unknown_ids = set()
    for code, category in enumerate(column.categories.tolist()):
        # A cell may join several skills, as in "a~~b".
        ids = category.split(SKILL_SEPARATOR) if kind == "skill" else [category]
        unknown_in_category = [text for text in ids if text not in known_ids]
        if unknown_in_category and is_category_used[code]:
            has_unknown_id[code] = True
            unknown_ids.update(unknown_in_category)
    if not unknown_ids:
        return None

    affected_responses = int(has_unknown_id[column.codes].sum())
    return UnknownIds(
        kind=kind,
        ids=sorted(unknown_ids),
        responses=affected_responses,
        share=affected_responses / len(column),
        known_example=next(iter(known_ids)),
        consequence=f"They are predicted without that {kind}.",
    )
