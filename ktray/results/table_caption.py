"""Write the caption of a paper's table: how to read it, and all that could mislead a reader.

The table has models as rows and data sets as columns. `rows` always holds the leaderboard rows of
several runs, with the further columns `label` (of the table's row) and `title` (of its column).
A *cell* of the table has one such row, or one for each fold if the folds have test sets of their
own. `scored` identifies a test set. `records` has each run's run.json, by the run's name. A *fit*
is one training of a model, on one fold and seed.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.labels import model_label
from ktray.results.statistics import ALPHA
from ktray.results.train_shares import without_share
from ktray.runs.leaderboard import flattered_by_retries, inflation_of
from ktray.runs.migrate import has_only_averaged_predictions
from ktray.runs.record import RunRecord
from ktray.training.metrics import Metric

_SEARCH = "a search"


def write_caption(
    rows: pd.DataFrame,
    records: Mapping[str, RunRecord],
    metric: Metric,
    reference_rows: pd.DataFrame,
    labels: Sequence[str],
) -> str:
    """Write the caption of a table that shows the rows `labels`, which may be only some of `rows`.

    `reference_rows` holds the cells that --against names, if any.
    """
    shown = rows[rows["label"].isin(labels)]
    sentences = [
        *_about_cells(shown, metric),
        *_about_columns(shown),
        *_about_marks(rows, reference_rows, labels),
        *_about_exceptions(shown),
        *_about_mixed_rows(shown, rows, records),
        *_about_options(shown),
        *inflation_by_title(rows, records).values(),
        *_about_retries(rows),
    ]
    return " ".join(dict.fromkeys(sentences))  # Two columns may be inflated for one reason.


def inflation_by_title(rows: pd.DataFrame, records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Map the title of each column with inflated scores to the sentence that says why.

    Scores are inflated if the data has copied rows, which give answers away.
    """
    reasons = {}
    for row in rows[rows["run"].notna()].itertuples():
        if reason := inflation_of(records[row.run]):
            reasons[row.title] = reason
    return reasons


def _about_cells(rows: pd.DataFrame, metric: Metric) -> Iterator[str]:
    """Say what a cell's number is, and what bold means."""
    better = "higher" if metric.direction > 0 else "lower"
    yield f"Test {metric.name}; {better} is better."
    # A run's row has this score only if it has several fits.
    has_several_fits = rows["fold_test_auc_mean"].notna()
    has_several_fits |= (rows["status"] == "outside") & (rows["fits"] > 1)
    has_several_runs = rows.duplicated(["label", "title"])
    if has_several_fits.any() or has_several_runs.any():
        yield "A cell is the mean ± standard deviation over a model's folds and seeds."
    yield "Bold is the best on validation, which need not be the best on the test."


def _about_columns(rows: pd.DataFrame) -> Iterator[str]:
    """Explain the columns that join several test sets, or trained on a share of the students."""
    test_sets = rows.groupby(["data", "title"], sort=False)["scored"].nunique()
    for (data_name, _), count in test_sets[test_sets > 1].items():
        yield f"Each of the {count} folds of {data_name} has its own test students."
    if (rows["train_share"] < 1).any():
        yield "A column's percentage is the share of the training students that its models saw."


def _about_marks(
    rows: pd.DataFrame, reference_rows: pd.DataFrame, labels: Sequence[str]
) -> Iterator[str]:
    """Explain the marks * and †, which compare a cell with the one in `reference_rows`.

    `reference_rows` has the model that --against names, for each data set that has that model.
    """
    if reference_rows.empty:
        return
    reference = reference_rows["label"].iloc[0]  # They all have the same label.
    is_tested = rows["title"].isin(reference_rows["title"])
    family = "each column"
    if not rows.loc[is_tested, "label"].isin([*labels, reference]).all():
        family += ", counting rows not shown"
    yield (
        f"* is significantly better and † significantly worse than {reference} (p < {ALPHA}, by a "
        f"paired bootstrap over students, with Holm's correction within {family})."
    )
    untested_titles = rows.loc[~is_tested, "title"].unique()
    if len(untested_titles):
        yield f"Nothing is tested on {' or '.join(untested_titles)}, where {reference} has no cell."


def _about_exceptions(rows: pd.DataFrame) -> Iterator[str]:
    """Name the cells that were scored or ranked differently from the others."""
    # The oldest runs stored only the average of their fits' test predictions, and not each fit's.
    averaged = rows[has_only_averaged_predictions(rows) & rows["run"].notna()]
    if len(averaged):
        yield (
            "These are scored by their averaged predictions, which do better than a single fit's: "
            f"{_name_cells(averaged, rows)}."
        )
    unranked = rows[rows["valid_auc"].isna()]
    if len(unranked):
        yield f"These have no validation score, so are never bold: {_name_cells(unranked, rows)}."


def _about_mixed_rows(
    shown: pd.DataFrame, rows: pd.DataFrame, records: Mapping[str, RunRecord]
) -> Iterator[str]:
    """Name each `shown` row of the table whose cells did not all come about in the same way.

    A label shows only a model's name and the values of --set. So one row could join a search on one
    data set with a retraining by `ktray refit` on another, or two searches over different ranges of
    hyperparameters, and a reader could not tell.
    """
    for label, cells in shown[shown["model"] != BASELINE].groupby("label", sort=False):
        origins = pd.Series(
            [_origin(cell, rows, records) for cell in cells.itertuples()], cells.index
        )
        if origins.nunique() > 1:
            parts = [
                f"{origin} on {' and '.join(titles.unique())}"
                for origin, titles in cells["title"].groupby(origins, sort=False)
            ]
            yield f"The row {label} is {', but '.join(parts)}."
        runs = cells.loc[origins == _SEARCH, "run"].tolist()
        model = cells["model"].iloc[0]
        run_pairs = itertools.combinations(runs, 2)
        if any(_spaces_differ(model, records[a], records[b]) for a, b in run_pairs):
            yield f"The row {label} joins different search spaces, from the runs {', '.join(runs)}."


def _origin(cell: Any, rows: pd.DataFrame, records: Mapping[str, RunRecord]) -> str:
    """Say how one cell came about, in words that follow "The row is".

    An ensemble is described by the models of its run, as in "chosen from dkt + sakt".
    """
    if cell.status == "outside":
        return "predicted elsewhere"
    if source_run := records[cell.run].refit_of:
        return f"a refit of {source_run}"
    if cell.model != ENSEMBLE:
        return _SEARCH
    sound = rows[(rows["run"] == cell.run) & (rows["status"] == "ok")]
    candidates = sound[~sound["model"].isin([BASELINE, ENSEMBLE])]
    labels = [model_label(row.model, row.pinned) for row in candidates.itertuples()]
    return f"chosen from {' + '.join(sorted(labels, key=natural_key))}"


def _spaces_differ(model: str, first: RunRecord, second: RunRecord) -> bool:
    """Tell whether two runs searched different hyperparameter spaces under the name `model`.

    A hyperparameter that needs item ids is dropped from the space on data without them, so it is no
    difference if only one of the runs has it.
    """
    # The name may be that of a space, such as "dkt-history". `named` gives the model behind it.
    if first.named.get(model) != second.named.get(model):
        return True
    first_space = first.spaces.get(model, {})
    second_space = second.spaces.get(model, {})
    for hyperparameter in first_space.keys() | second_space.keys():
        entries = [
            space[hyperparameter]
            for space in (first_space, second_space)
            if hyperparameter in space
        ]
        if len(entries) == 2 and entries[0] != entries[1]:
            return True
        if len(entries) == 1 and not _needs_items(entries[0]):
            return True
    return False


def _needs_items(entry: object) -> bool:
    """Tell whether an entry of a space is a range that is left out on data without items."""
    return isinstance(entry, dict) and "needs" in entry


def _about_options(rows: pd.DataFrame) -> Iterator[str]:
    """List the boolean hyperparameters, such as item_difficulty, that the models have switched on.

    A model is named once for each option, however many columns there are.
    """
    option_lists = rows["options"].astype("str").str.split(", ")
    row_sizes = rows["label"].value_counts()
    uses = []
    for option, cells in rows.assign(option=option_lists).explode("option").groupby("option"):
        counts = cells["label"].value_counts()
        labels = sorted(counts.index, key=natural_key)
        everywhere = [label for label in labels if counts[label] == row_sizes[label]]
        in_places = [label for label in labels if label not in everywhere]
        places = []
        if everywhere:
            places.append(f"in {', '.join(everywhere)}")
        if in_places:
            places.append(f"in some runs of {', '.join(in_places)}")
        uses.append(f"{option} {' and '.join(places)}")
    if uses:
        yield f"Options switched on: {'; '.join(uses)}."


def _about_retries(rows: pd.DataFrame) -> Iterator[str]:
    """Warn of each data set on which a run's default model owes part of its AUC to retries.

    A retry is a response to an item that the student has answered before, and is easier to predict.
    """
    # One sentence serves all the shares of a data set. It is about the largest.
    flattered = flattered_by_retries(rows).sort_values(
        "train_share", ascending=False, kind="stable"
    )
    flattered = flattered.assign(test_set=flattered["scored"].map(without_share))
    for row in flattered.drop_duplicates("test_set").drop_duplicates("title").itertuples():
        yield (
            f"Retries flatter the scores on {row.title}: the export of {row.label} has a test AUC "
            f"of {row.test_auc:.4f}, and of {row.test_auc_first_attempts:.4f} on first attempts."
        )


def _name_cells(cells: pd.DataFrame, rows: pd.DataFrame) -> str:
    """Name some of the `rows`, as in "dkt, sakt on algebra". A bare label means its whole row."""
    names = []
    for label, titles in cells.groupby("label")["title"]:
        is_whole_row = len(titles) == (rows["label"] == label).sum()
        names.append(str(label) if is_whole_row else f"{label} on {' and '.join(titles.unique())}")
    return ", ".join(sorted(names, key=natural_key))
