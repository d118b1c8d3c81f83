"""What was read, as a plain record and as the table that `ktray data convert` writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset, obstacle_to_search
from ktray.data.interactions import SKILL_SEPARATOR, Interactions
from ktray.data.spans import spans
from ktray.data.split import UNASSIGNED, parts_of, split_students
from ktray.data.time_split import TimeSplit


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Its fields are the keys of `ktray data inspect --json`."""

    name: str
    layout: str
    columns: Mapping[str, str]  # role → the source's column
    order: str
    time_is: str | None  # asked or answered
    own_columns: Mapping[str, str]  # before:NAME or after:NAME → numbers or categories
    unused_columns: Mapping[str, str]  # the source's column → the flag that may suit it
    students: int
    responses: int
    skills: int
    items: int
    multi_skill_responses: int
    history_lengths: Mapping[str, int]  # min, median and max
    correct_rate: float
    split: Mapping[str, int]  # part → students
    dropped: Mapping[str, int]  # reason → rows
    merged: Mapping[str, int]  # reason → rows
    notes: list[str]  # what reading decided
    warnings: list[str]
    credit: str
    data_hash: str
    split_hash: str

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        interactions, table = dataset.interactions, dataset.interactions.table
        lengths = np.quantile(np.diff(interactions.offsets), [0, 0.5, 1], method="lower")
        has_several = table["skill"].cat.categories.str.contains(SKILL_SEPARATOR)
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
                for name in interactions.own_columns
            },
            unused_columns=dict(interactions.unused),
            students=len(interactions.students),
            responses=len(table),
            skills=len(interactions.skills),
            items=len(table["item"].cat.categories) if "item" in table else 0,
            multi_skill_responses=int(has_several[table["skill"].array.codes].sum()),
            history_lengths=dict(zip(("min", "median", "max"), lengths.tolist(), strict=True)),
            correct_rate=float(table["correct"].mean()),
            split={part: int(mask.sum()) for part, mask in parts_of(dataset.folds).items()},
            dropped=dict(interactions.dropped),
            merged=dict(interactions.merged),
            notes=list(interactions.notes),
            warnings=warnings,
            credit=dataset.credit,
            data_hash=dataset.data_hash,
            split_hash=dataset.split_hash,
        )


def canonical_table(interactions: Interactions) -> pd.DataFrame:
    """The table that reads back to the same responses, bundles, skill names and folds."""
    table = interactions.table
    frame = table.filter(["student", "skill", "correct", "item", "time", "fold"])
    if interactions.parts:
        frame["fold"] = np.repeat(split_students(interactions), np.diff(interactions.offsets))
    elif "fold" in frame:
        frame["fold"] = frame["fold"].astype("Int8").mask(frame["fold"] == UNASSIGNED)
    if "scored" in table:  # Each scored response opens a bundle, and the others follow in it.
        frame["bundle"] = table["scored"].cumsum()
    if names := interactions.skill_names:
        named = {
            ids: SKILL_SEPARATOR.join(names.get(skill, "") for skill in ids.split(SKILL_SEPARATOR))
            for ids in table["skill"].cat.categories.tolist()
        }
        frame["skill_name"] = table["skill"].map(named)
    for column in interactions.own_columns:
        name = column.partition(":")[2]
        frame[column if name in frame else name] = table[column]
    return frame


def split_columns(log: Interactions, seed: int | None, test_after: str | None) -> dict[str, Any]:
    """What another toolkit needs to train on a search's split, and to name what it predicts."""
    if seed is None and test_after is None:
        return {}
    lengths = np.diff(log.offsets)
    position = {"position": spans(np.zeros_like(lengths), lengths)}
    if test_after is not None:
        return position | {"split": TimeSplit.of(log, test_after).column(log)}
    return position | {"fold": np.repeat(split_students(log, seed or 0), lengths)}
