"""Score the cells of a paper's table, which has models as rows and data sets as columns.

A cell sums up a model's *fits*: its trainings on different folds or seeds. Mostly those are one row
of one run's leaderboard. If each fold has its own test set, a cell has a row from each fold's run.

In the leaderboard rows, `scored` identifies a test set together with the share of the training
students that was used. Only rows with the same value have predicted the same responses.
"""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from ktray.results.gathered import Gathered
from ktray.results.labels import column_titles, data_titles, row_labels, row_names
from ktray.results.ranking import rank_rows
from ktray.results.row_choice import choose_labels, labels_in_order
from ktray.results.scores import FitScores, TestSet
from ktray.results.statistics import interval
from ktray.results.table_caption import inflation_by_title
from ktray.results.train_shares import share_of, with_share, without_share
from ktray.training.metrics import Metric

_CURVE_COLUMNS = ["data", "model", "train_share", "score", "sd", "low", "high"]


@dataclass(frozen=True)
class TableColumn:
    """One data set at one share of its training students."""

    title: str
    data_title: str  # the title without the share
    train_share: float
    is_inflated: bool  # by copied rows in the data, which give answers away
    cells: dict[str, FitScores]  # by label, the best on validation first
    unvalidated: set[str]  # the labels of the cells that have no validation score

    def with_warning(self, title: str) -> str:
        """Add "(inflated)" to one of the column's titles if its scores are."""
        return f"{title} (inflated)" if self.is_inflated else title


@dataclass(frozen=True)
class TableCells:
    """All the cells of a table, including those of the rows that --rows leaves out."""

    labels: list[str]  # of the rows to show, in order
    columns: list[TableColumn]  # those that have a cell to show
    rows: pd.DataFrame  # the leaderboard rows behind the cells, with `label`, `name` and `title`


def score_cells(gathered: Gathered, metric: Metric, chosen_rows: str | None = None) -> TableCells:
    """Arrange the gathered runs as models by data sets. `chosen_rows` is the value of --rows."""
    rows = gathered.comparable()
    rows = rows.assign(label=row_labels(rows), name=row_names(rows))
    rows = rows.assign(column=_column_keys(rows, gathered))
    with_folds_joined = rows.assign(scored=rows["column"])
    titles = column_titles(with_folds_joined, gathered.records)
    titles_without_share = data_titles(with_folds_joined, gathered.records)
    rows = rows.assign(title=rows["column"].map(titles))
    _note_repeated_runs(rows, gathered)
    rows = _without_incomplete_cells(rows, gathered)
    labels = labels_in_order(rows) if chosen_rows is None else choose_labels(rows, chosen_rows)

    inflated_titles = inflation_by_title(rows, gathered.records)
    columns = []
    for key, title in titles.items():
        column_rows = rows[rows["column"] == key]
        if not column_rows["label"].isin(labels).any():
            continue
        column = TableColumn(
            title=title,
            data_title=titles_without_share[without_share(key)],
            train_share=share_of(key),
            is_inflated=title in inflated_titles,
            cells=_score_column(column_rows, gathered, metric),
            unvalidated=set(column_rows.loc[column_rows["valid_auc"].isna(), "label"]),
        )
        columns.append(column)
    shown_titles = [column.title for column in columns]
    return TableCells(labels, columns, rows[rows["title"].isin(shown_titles)])


def curve_points(table: TableCells) -> pd.DataFrame:
    """List each cell's score, by model and share, wherever a model has several shares.

    `sd` is the spread over the cell's fits. `low` and `high` are a 95% interval over students.
    """
    points = []
    for label in table.labels:
        columns = [column for column in table.columns if label in column.cells]
        shares_by_data = Counter(column.data_title for column in columns)
        for column in columns:
            if shares_by_data[column.data_title] > 1:
                cell = column.cells[label]
                title = column.with_warning(column.data_title)
                low, high = interval(cell.draws)
                points.append((title, label, column.train_share, cell.mean, cell.sd, low, high))
    return pd.DataFrame(points, columns=_CURVE_COLUMNS)


def _column_keys(rows: pd.DataFrame, gathered: Gathered) -> pd.Series:
    """Return each row's column: its `scored`, but with one key for all folds of a data set."""
    tested = set(rows["scored"])
    keys = {scored: scored for scored in tested}
    for folds in gathered.outer_folds:
        for share in {share_of(scored) for scored in tested}:
            folds_at_share = [fold for fold in folds if with_share(fold, share) in tested]
            if 0 < len(folds_at_share) < len(folds):
                gathered.notes.append(
                    f"Only {len(folds_at_share)} of {len(folds)} folds were searched with "
                    f"--train-share {share:g}, so that share joins no curve of the others."
                )
            for fold in folds_at_share:
                keys[with_share(fold, share)] = with_share("+".join(folds_at_share), share)
    return rows["scored"].map(keys)


def _note_repeated_runs(rows: pd.DataFrame, gathered: Gathered) -> None:
    """Add a note if runs repeat a model on one of several shares or folds.

    Each of them is then labelled by its run, so the model's own line or cell has a gap there.
    """
    has_several_shares = rows["train_share"].nunique() > 1
    if not has_several_shares and not gathered.outer_folds:
        return
    searched = rows[rows["run"].notna()]
    for (model, _, _), same in searched.groupby(["model", "pinned", "scored"]):
        if len(same) > 1:
            gathered.notes.append(
                f"The runs {' and '.join(same['run'])} each have {model} on "
                f"{same['title'].iloc[0]}, so none of them joins its curve or its mean over folds. "
                "Keep one, and move the rest to another folder."
            )


def _without_incomplete_cells(rows: pd.DataFrame, gathered: Gathered) -> pd.DataFrame:
    """Drop, with a note, a model that lacks some of a column's test sets.

    Scores differ more between test sets than between models, so its mean could not be compared.
    """
    needed = rows.groupby("column")["scored"].transform("nunique")
    tested = rows.groupby(["column", "label"])["scored"].transform("nunique")
    rows = rows.assign(test_sets=needed)
    is_incomplete = tested < needed
    for (label, title), cell in rows[is_incomplete].groupby(["label", "title"], sort=False):
        gathered.notes.append(
            f"{label} has no cell on {title}, as it was tested on only {len(cell)} of its "
            f"{cell['test_sets'].iloc[0]} folds."
        )
    return rows[~is_incomplete]


def _score_column(rows: pd.DataFrame, gathered: Gathered, metric: Metric) -> dict[str, FitScores]:
    """Score the cells of one column. Return them by label, the best on validation first."""
    test_sets: dict[str, list[TestSet]] = {label: [] for label in _rank_labels(rows, gathered)}
    for _, ranking in rows.groupby("scored", sort=False):
        responses = gathered.responses(ranking, "test")
        for row in ranking.itertuples():
            test_sets[row.label].append(TestSet(responses, gathered.single_fits(row)))
    return {label: FitScores(metric, tests) for label, tests in test_sets.items()}


def _rank_labels(rows: pd.DataFrame, gathered: Gathered) -> list[str]:
    """Order a column's labels by their mean validation score over the runs of its folds."""
    by_cell = rows.groupby(["label", "model"], sort=False)
    means = by_cell[["valid_auc", "valid_loss"]].mean(skipna=False).reset_index()
    return rank_rows(means.assign(status="ok"), gathered.objective(rows))["label"].tolist()
