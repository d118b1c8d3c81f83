"""Test the rows of several runs against each other, and give each row a verdict.

A row is one model of one run. Its *verdict* says whether it is significantly "better" or "worse" on
the test set than a *reference* row, or else "unresolved". The column `scored` is a hash of a row's
held-out responses, and only rows with the same hash are compared.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ktray.errors import InputError, KtrayError
from ktray.results.gathered import Gathered, with_test_scores
from ktray.results.labels import column_titles, row_labels, row_names
from ktray.results.ranking import best_single
from ktray.results.scores import comparisons_table, paired_tests
from ktray.results.statistics import COMPARISON_COLUMNS, verdict
from ktray.training.metrics import AUC, Metric


def with_verdicts(
    gathered: Gathered, metric: Metric = AUC, against: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the gathered table with its verdicts, and the paired tests that they rest on.

    Rows are compared by the test predictions of their exported models. With `against`, the row that
    it names is the reference, and only pairs with that row are tested. Without it, all pairs are
    tested, and the reference is the best single model on validation.
    """
    table = gathered.table.assign(verdict=None)
    names = row_names(table)
    references = find_references(gathered, against) if against else {}
    comparisons = []
    for scored, ranking in table.groupby("scored", sort=False):
        predictions = _read_test_predictions(with_test_scores(ranking), gathered)
        tested = ranking[names[ranking.index].isin(list(predictions))]
        # The true answers are read from a run's folder, which predictions made elsewhere lack.
        has_stored_responses = tested["run"].notna().any()
        lacks_reference = bool(against) and references.get(scored) not in predictions
        if not has_stored_responses or lacks_reference:
            continue
        if against:
            reference = references[scored]
        else:
            best_row_index = best_single(tested).name
            reference = names[best_row_index]
        responses = gathered.responses(tested, "test")
        pairs = paired_tests(responses, predictions, metric, against=references.get(scored))
        verdicts: dict[str, str] = {
            name: verdict(name, reference, pairs, metric.direction) for name in predictions
        }
        verdicts[reference] = "reference" if against else "best"
        table.loc[tested.index, "verdict"] = names[tested.index].map(verdicts)
        comparisons.append(
            comparisons_table(pairs).assign(scored=scored, metric=metric.test_column)
        )
    if not comparisons:
        return table, pd.DataFrame(columns=[*COMPARISON_COLUMNS, "scored", "metric"])
    return table, pd.concat(comparisons, ignore_index=True)


def find_references(gathered: Gathered, against: str) -> Mapping[str, str]:
    """Return the RUN/MODEL name of the row that --against means, for each hash in `scored`.

    `against` is tried as a label, such as "dkt (dropout=0.0)", then as RUN/MODEL, and then as a
    model's name. All its matches must have one label, so that every data set has the same model as
    its reference. A data set without a match gets a note in `gathered.notes`.
    """
    rows = gathered.comparable()
    rows = rows.assign(label=row_labels(rows), name=row_names(rows))
    for column in ("label", "name", "model"):
        matches = rows[rows[column] == against]
        if not matches.empty:
            break
    if matches.empty:
        choices = "; ".join(rows["label"].unique())
        raise InputError(f"--against {against} names no tested model. Choose from {choices}.")
    if matches["label"].nunique() > 1:
        choices = "; ".join(matches["label"].unique())
        raise InputError(f"--against {against} names several rows. Choose from {choices}.")

    references = dict(zip(matches["scored"], matches["name"], strict=True))
    for scored, title in column_titles(rows, gathered.records).items():
        if scored not in references:
            gathered.notes.append(f"{title} has no row {against}, so nothing is tested there.")
    return references


def _read_test_predictions(rows: pd.DataFrame, gathered: Gathered) -> dict[str, list[np.ndarray]]:
    """Read each row's test predictions, by RUN/MODEL. An unreadable row is left out, with a note.

    Each array is wrapped in a list, because `paired_tests` takes several for each model.
    """
    predictions = {}
    for name, row in zip(row_names(rows), rows.itertuples(), strict=True):
        try:
            predictions[name] = [gathered.test_predictions(row)]
        except KtrayError as error:
            gathered.notes.append(f"{name} is left out of the paired tests. {error}")
    return predictions
