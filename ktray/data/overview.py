"""Show what was read: the facts of `ktray data inspect`, and the table of `ktray data convert`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset, obstacle_to_search
from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.data.spans import spans
from ktray.data.split import UNASSIGNED, split_students, student_masks_by_part
from ktray.data.time_split import TimeSplit
from ktray.data.written_columns import columns_added_by_ktray


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The facts about a data set. The fields are the keys of `ktray data inspect --json`."""

    name: str
    layout: str
    columns: Mapping[str, str]  # role → the source's column
    order: str
    time_is: str | None  # asked or answered; None for a log without times
    own_columns: Mapping[str, str]  # user column (before:NAME, after:NAME) → numbers or categories
    unused_columns: Mapping[str, str]  # the source's column → the flag that may suit it
    students: int
    responses: int
    skills: int
    items: int
    multi_skill_responses: int
    history_lengths: Mapping[str, int]  # min, median and max
    correct_rate: float
    split: Mapping[str, int]  # training, validation or test → students
    dropped: Mapping[str, int]  # reason → rows
    merged: Mapping[str, int]  # reason → rows
    notes: list[str]  # what reading decided for the user
    warnings: list[str]
    credit: str
    data_hash: str
    split_hash: str

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Collect the facts. If a search would refuse the data, the last warning says why."""
        interactions = dataset.interactions
        table = interactions.table
        warnings = list(dataset.warnings)
        if obstacle := obstacle_to_search(dataset):
            warnings.append(f"A search would be refused. {obstacle}")
        return cls(
            name=dataset.name,
            layout=interactions.layout,
            columns=dict(interactions.columns),
            order=interactions.order,
            time_is=interactions.time_is if "time" in table else None,
            own_columns={
                name: "categories" if table[name].dtype == "category" else "numbers"
                for name in interactions.user_columns
            },
            unused_columns=_possible_features(interactions),
            students=len(interactions.students),
            responses=len(table),
            skills=len(interactions.skills),
            items=len(table["item"].cat.categories) if "item" in table else 0,
            multi_skill_responses=_count_multi_skill_responses(interactions),
            history_lengths=_summarise_history_lengths(interactions),
            correct_rate=float(table["correct"].mean()),
            split={
                part: int(mask.sum()) for part, mask in student_masks_by_part(dataset.folds).items()
            },
            dropped=dict(interactions.dropped),
            merged=dict(interactions.merged),
            notes=list(interactions.notes),
            warnings=warnings,
            credit=dataset.credit,
            data_hash=dataset.data_hash,
            split_hash=dataset.split_hash,
        )


def _possible_features(interactions: Interactions) -> dict[str, str]:
    """Map each unused column to the flag that may suit it, except those that ktray wrote."""
    added = columns_added_by_ktray([*interactions.columns.values(), *interactions.unused])
    return {name: flag for name, flag in interactions.unused.items() if name not in added}


def _count_multi_skill_responses(interactions: Interactions) -> int:
    skill_sets = interactions.table["skill"].array
    has_several_skills = skill_sets.categories.str.contains(SKILL_SEPARATOR)
    return int(has_several_skills[skill_sets.codes].sum())


def _summarise_history_lengths(interactions: Interactions) -> dict[str, int]:
    lengths = np.diff(interactions.offsets)
    return {
        "min": int(lengths.min()),
        "median": int(np.quantile(lengths, 0.5, method="lower")),
        "max": int(lengths.max()),
    }


def canonical_table(interactions: Interactions) -> pd.DataFrame:
    """Return the log as a table with ktray's standard column names.

    Reading that table gives the same responses, skill names and cross-validation folds again, and
    leaves the same responses out of the loss and the metrics (those that are not `scored`).
    """
    table = interactions.table
    frame = table.filter(["student", "skill", "correct", "item", "time", "fold"])
    if interactions.split_of_file:
        # The split came as separate files, so one table needs a column for it.
        frame["fold"] = np.repeat(split_students(interactions), np.diff(interactions.offsets))
    elif "fold" in frame:  # `UNASSIGNED` stands for a cell that was empty in the source.
        frame["fold"] = frame["fold"].astype("Int8").mask(frame["fold"] == UNASSIGNED)

    if "scored" in table:
        # Rows that share a `bundle` id are read as handed in together, and only the first of them
        # is scored. So each unscored row gets the id of the scored row before it.
        frame["bundle"] = table["scored"].cumsum()
    if interactions.skill_names:
        frame["skill_name"] = _skill_name_column(interactions)

    for column in interactions.user_columns:
        # `before:NAME` is written as NAME, unless the table already has a column of that name.
        _, _, name = column.partition(":")
        frame[column if name in frame else name] = table[column]
    return frame


def _skill_name_column(interactions: Interactions) -> pd.Series:
    """Return each response's skill names, joined in the order of its skill ids."""
    skill_sets = interactions.table["skill"]
    names_of_set = {}
    for skill_set in skill_sets.cat.categories.tolist():
        skills = skill_set.split(SKILL_SEPARATOR)
        names = [interactions.skill_names.get(skill, "") for skill in skills]
        names_of_set[skill_set] = SKILL_SEPARATOR.join(names)
    return skill_sets.map(names_of_set)


def split_columns(
    interactions: Interactions, seed: int | None, test_after: str | None
) -> dict[str, Any]:
    """Return the extra columns with which another toolkit can train on the same split as a search.

    `position` numbers each student's responses from 0, so that with the student it identifies a
    prediction. `test_after`, the date of a split by time, adds `split` (train, valid or test).
    Otherwise `seed`, that of a split by student, adds `fold`. With neither, there are no columns.
    """
    if seed is None and test_after is None:
        return {}
    lengths = np.diff(interactions.offsets)
    positions = spans(np.zeros_like(lengths), lengths)  # Lengths [2, 3] give [0, 1, 0, 1, 2].
    columns: dict[str, Any] = {"position": positions}
    if test_after is not None:
        columns["split"] = TimeSplit.of(interactions, test_after).split_labels(interactions)
    elif seed is not None:
        columns["fold"] = np.repeat(split_students(interactions, seed), lengths)
    return columns
