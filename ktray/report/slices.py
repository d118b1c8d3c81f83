"""This module arranges slices.csv for the report's section on parts of the test set.

The file scores each model on slices, such as the responses to rare items, and on the groups of
`--by`, such as schools. Only a group's row has a value in the column `groups`.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from ktray.data.tables import unescape_formulas

Row = dict[str, Any]  # of slices.csv, by column


@dataclass(frozen=True)
class SliceScores:
    """What the page shows of slices.csv."""

    slices_by_model: dict[str, list[Row]]
    groups_of_top_model: list[Row]
    # By model: the share of right answers that lower its prediction for the same skill
    right_answer_lowers: dict[str, float]


def slice_scores(slices: pd.DataFrame, leaderboard: pd.DataFrame) -> SliceScores | None:
    """Sort the rows of slices.csv into slices and groups. Return None if there are no rows.

    Slices are shown for every model, and groups only for the best. The same section also shows the
    leaderboard's `right_answer_lowers`: how often a right answer lowers a model's prediction.
    """
    if slices.empty:
        return None
    # ktray's CSV files put an apostrophe before text that a spreadsheet would run as a formula.
    slices = slices.assign(slice=unescape_formulas(pa.array(slices["slice"])).to_pylist())
    models = slices["model"].unique().tolist()  # in the leaderboard's order, the best first
    is_group = slices["groups"].notna()
    is_of_top_model = slices["model"] == models[0]
    slices_by_model = {
        str(model): rows.to_dict("records")
        for model, rows in slices[~is_group].groupby("model", sort=False)
    }
    return SliceScores(
        slices_by_model=slices_by_model,
        groups_of_top_model=slices[is_group & is_of_top_model].to_dict("records"),
        right_answer_lowers=leaderboard.set_index("model")["right_answer_lowers"][models].to_dict(),
    )
