"""Test the rows of several runs against each other, and give each row a verdict.

A row is one model of one run. Its *verdict* says whether it is significantly "better" or "worse" on
the test set than a *reference* row, or else "unresolved". The column `scored` is a hash of a row's
held-out responses, and only rows with the same hash are compared.
"""

import math
from collections.abc import Mapping

import pandas as pd

from ktray.errors import InputError, KtrayError
from ktray.results.gathered import Gathered
from ktray.results.labels import column_titles, row_labels, row_names
from ktray.results.ranking import best_single
from ktray.results.row_choice import find_rows, labels_in_order, unknown_row_error
from ktray.results.scores import FitScores, TestSet, compare_fits, comparisons_table
from ktray.results.statistics import COMPARISON_COLUMNS, verdict
from ktray.runs.migrate import has_only_averaged_predictions
from ktray.training.metrics import AUC, Metric


def with_verdicts(
    gathered: Gathered, metric: Metric = AUC, against: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the gathered table with its verdicts, and the paired tests that they rest on.

    Rows are compared as in a paper's table: by the mean score of their single *fits*, which are
    their trainings on different folds or seeds. An export averages its fits' predictions, which
    scores higher, and so would favour the row with more fits. A row with several fits gets their
    mean and standard deviation in the added columns `fit_mean` and `fit_sd`.

    With `against`, the row that it names is the reference, and only pairs with that row are tested.
    Without it, all pairs are tested, and the reference is the best single model on validation.
    """
    table = gathered.table.assign(verdict=None, fit_mean=math.nan, fit_sd=math.nan)
    rows = gathered.comparable()
    rows = rows.assign(name=row_names(rows))
    references = find_references(gathered, against) if against else {}
    comparisons = []
    for scored, ranking in rows.groupby("scored", sort=False):
        models = _score_readable_rows(ranking, gathered, metric)
        lacks_reference = bool(against) and references.get(scored) not in models
        if not models or lacks_reference:
            continue
        tested = ranking[ranking["name"].isin(list(models))]
        _note_averaged_rows(tested, gathered)
        reference = references[scored] if against else best_single(tested)["name"]
        pairs = compare_fits(models, against=references.get(scored))
        verdicts: dict[str, str] = {
            name: verdict(name, reference, pairs, metric.direction) for name in models
        }
        verdicts[reference] = "reference" if against else "best"
        for index, name in tested["name"].items():
            table.loc[index, "verdict"] = verdicts[name]
            if models[name].count > 1:
                table.loc[index, ["fit_mean", "fit_sd"]] = [models[name].mean, models[name].sd]
        comparisons.append(
            comparisons_table(pairs).assign(scored=scored, metric=metric.test_column)
        )
    if not comparisons:
        return table, pd.DataFrame(columns=[*COMPARISON_COLUMNS, "scored", "metric"])
    return table, pd.concat(comparisons, ignore_index=True)


def find_references(gathered: Gathered, against: str) -> Mapping[str, str]:
    """Return the RUN/MODEL name of the row that --against means, for each hash in `scored`.

    All the rows that `against` names must have one label, so that every data set has the same model
    as its reference. A data set without a match gets a note in `gathered.notes`.
    """
    rows = gathered.comparable()
    rows = rows.assign(label=row_labels(rows), name=row_names(rows))
    matches = find_rows(rows, against)
    if matches.empty:
        raise unknown_row_error(rows, "--against", against)
    if matches["label"].nunique() > 1:
        choices = "; ".join(labels_in_order(matches))
        raise InputError(f"--against {against} names several rows. Choose from {choices}.")

    references = dict(zip(matches["scored"], matches["name"], strict=True))
    for scored, title in column_titles(rows, gathered.records).items():
        if scored not in references:
            gathered.notes.append(f"{title} has no row {against}, so nothing is tested there.")
    return references


def _note_averaged_rows(rows: pd.DataFrame, gathered: Gathered) -> None:
    """Add a note for rows of the oldest runs, which stored only the average of their fits."""
    averaged = rows[has_only_averaged_predictions(rows) & rows["run"].notna()]
    if len(averaged):
        gathered.notes.append(
            "These are tested by their averaged predictions, which do better than a single fit's: "
            f"{', '.join(averaged['name'])}."
        )


def _score_readable_rows(
    rows: pd.DataFrame, gathered: Gathered, metric: Metric
) -> dict[str, FitScores]:
    """Score the fits of each row of one ranking, by its RUN/MODEL name.

    A row whose predictions cannot be read is left out, with a note.
    """
    responses = None
    fits = {}
    for row in rows.itertuples():
        try:
            if responses is None and row.status != "outside":
                responses = gathered.folders[row.run].read_predictions(row.model, "test")
            fits[row.name] = gathered.single_fits(row)
        except KtrayError as error:
            gathered.notes.append(f"{row.name} is left out of the paired tests. {error}")
    if responses is None:  # Only a run's folder has the true answers.
        return {}
    return {name: FitScores(metric, [TestSet(responses, fits[name])]) for name in fits}
