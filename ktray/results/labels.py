"""Name the rows and columns of a table over several runs. Equal labels share a row.

The table has a row for each label and a column for each data set. A label is the model's name on
its run's leaderboard, with any hyperparameters that --set *pinned* to one value: `dkt`, or
`dkt (dropout=0.0)`. If two runs on one data set would share a cell, each label also gets the name
of its run: `dkt (first)` and `dkt (second-try)`.

`rows` always has a row for each model of each run, as `Gathered.table` does. Its column `scored` is
a hash of the held-out responses, which identifies a data set with its split. A --train-share is
added to that hash, so each share has a column of its own.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import pandas as pd

from ktray.results.train_shares import share_of, without_share
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings


def row_names(rows: pd.DataFrame) -> pd.Series:
    """Name each row RUN/MODEL. Predictions made elsewhere have no run, and keep their name."""
    prefixes = (rows["run"].astype("str") + "/").fillna("")
    return prefixes + rows["model"].astype("str")


def row_labels(rows: pd.DataFrame) -> pd.Series:
    """Label each row, so that no two rows that scored the same responses have the same label."""
    labels = pd.Series(
        [model_label(row.model, row.pinned) for row in rows.itertuples()], rows.index
    )
    for row in rows[_shares_a_cell(rows, labels)].itertuples():
        labels[row.Index] = model_label(row.model, row.pinned, row.run)
    # Labels can still clash, if a user names a run "dropout=0.0", or predictions made elsewhere
    # "dkt (first)". Those rows fall back on RUN/MODEL, which is unique.
    return labels.mask(_shares_a_cell(rows, labels), row_names(rows))


def model_label(model: str, pinned: object, run: object = None) -> str:
    """Write a label such as `dkt (dropout=0.0, second-try)`. `pinned` is a JSON object.

    Predictions made elsewhere have NaN for both `pinned` and `run`.
    """
    details = []
    if isinstance(pinned, str):
        for hyperparameter, value in sorted(json.loads(pinned).items()):
            text = value if isinstance(value, str) else json.dumps(value)
            details.append(f"{hyperparameter}={text}")
    if isinstance(run, str):
        details.append(run)
    return f"{model} ({', '.join(details)})" if details else model


def column_titles(rows: pd.DataFrame, records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Return a distinct title for each value in the column `scored`, in the order to show them.

    If a data set was searched with --train-share, it has a title for each share, from the smallest
    up: `algebra (10%)`, `algebra (100%)`.
    """
    all_scored = rows["scored"].unique()
    titles = {}
    for held_out_hash, title in data_titles(rows, records).items():
        same_test = [scored for scored in all_scored if without_share(scored) == held_out_hash]
        has_shares = any(share_of(scored) < 1 for scored in same_test)
        for scored in sorted(same_test, key=share_of):
            titles[scored] = f"{title} ({100 * share_of(scored):g}%)" if has_shares else title
    return titles


def data_titles(rows: pd.DataFrame, records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Return a distinct title for each data set and split, by the hash of its held-out responses.

    A title is the name of the data. Equal names get their folder or their split, and if those are
    equal too, the name of a run.
    """
    rows = rows.assign(scored=rows["scored"].map(without_share))
    columns = rows[rows["run"].notna()].drop_duplicates("scored")
    titles = {}
    for data_name, namesakes in columns.groupby("data", sort=False):
        settings = [records[run].settings for run in namesakes["run"]]
        candidates = _with_folder_and_split(str(data_name), settings)
        for column, title in zip(namesakes.itertuples(), candidates, strict=True):
            is_ambiguous = candidates.count(title) > 1
            titles[column.scored] = f"{title} ({column.run})" if is_ambiguous else title
    return {scored: titles[scored] for scored in columns["scored"]}


def _shares_a_cell(rows: pd.DataFrame, labels: pd.Series) -> pd.Series:
    return rows.assign(label=labels).duplicated(["scored", "label"], keep=False)


def _with_folder_and_split(data_name: str, runs: Sequence[SearchSettings]) -> list[str]:
    """Tell apart runs whose data has the same name, as in `maths/log` or `log (split 1)`.

    Return a title for each run. Folders and split seeds are shown only if they differ.
    """
    paths = [(run.data or "").replace("\\", "/") for run in runs]  # A run may be from Windows.
    folders = _shortest_distinct_ends([PurePosixPath(path).parent.parts for path in paths])
    split_seeds = {run.split_seed for run in runs if run.test_after is None}
    titles = []
    for run, folder in zip(runs, folders, strict=True):
        title = "/".join([*folder, data_name])
        if run.test_after:
            title += f" (after {run.test_after})"
        elif len(split_seeds) > 1:
            title += f" (split {run.split_seed})"
        titles.append(title)
    return titles


def _shortest_distinct_ends(paths: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Keep the fewest last parts of each path that still tell different paths apart.

    For example, (home, maths) and (home, physics) give (maths,) and (physics,). If all the paths
    are equal, nothing is kept of them.
    """
    for length in range(max(len(path) for path in paths)):
        ends = [path[-length:] if length else () for path in paths]
        if len(set(ends)) == len(set(paths)):
            return ends
    return paths
