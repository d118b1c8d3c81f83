"""Score a file of predictions from another toolkit, as a row for the leaderboard of all runs.

The runs may have different test sets, each known by a hash of its responses, called `scored`. The
file may hold several *fits*, which are trainings of one model on different folds or seeds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ktray.errors import InputError
from ktray.results.external_predictions import Aligned, OutsidePredictions
from ktray.results.first_attempts import stored_first_attempt_auc
from ktray.results.gathered import Gathered, responses_by_fold
from ktray.results.labels import column_titles
from ktray.results.scores import (
    mean_logit,
    score_by,
    score_models,
    spread_of_fits,
    validation_scores,
)
from ktray.training.metrics import AUC


def score_outside_predictions(
    outside: OutsidePredictions, rankings: Mapping[str, pd.DataFrame], gathered: Gathered
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the file's leaderboard row, and the test predictions of each of its fits.

    `rankings` has the runs' leaderboard rows, grouped by `scored`. The file must cover exactly one
    of those test sets, and its row gets that hash. Only validation scores decide a rank, so a file
    without validation predictions adds a note to `gathered.notes`.
    """
    tests = {
        scored: gathered.responses(rows, "test")
        for scored, rows in rankings.items()
        if rows["test_auc"].notna().any()
    }
    if not tests:
        raise InputError(
            f"No run has been tested yet, so {outside.file} has nothing to be compared with."
        )
    titles = column_titles(gathered.table, gathered.records)
    scored, aligned = _find_matching_test(outside, tests, titles)
    rows = rankings[scored]
    if outside.name in set(rows["model"]):
        raise InputError(f"{titles[scored]} already has a {outside.name}. Give it another NAME.")

    row = _test_columns(outside.name, tests[scored], aligned.fits) | {
        "model": outside.name,
        "status": "outside",
        "fits": len(aligned.fits),
        "scored": scored,
        "data": rows["data"].iloc[0],
    }
    if outside.has_validation:
        folds = responses_by_fold(gathered.responses(rows, "valid"), int(rows["valid_folds"].min()))
        answers = [fold["correct"].to_numpy() for fold in folds]
        row |= validation_scores(answers, outside.align_validation(folds))
    else:
        gathered.notes.append(f"{outside.name} has no validation predictions, so it ranks last.")
    return row, aligned.fits


def _find_matching_test(
    outside: OutsidePredictions, tests: Mapping[str, pd.DataFrame], titles: Mapping[str, str]
) -> tuple[str, Aligned]:
    """Return the key of the one test that the file fits, and the file aligned with that test.

    If it fits none, the error lists its faults against the test that it comes closest to.
    """
    alignments = {scored: outside.align_test(responses) for scored, responses in tests.items()}
    matches = [scored for scored, aligned in alignments.items() if not aligned.faults]
    if len(matches) > 1:
        raise InputError(
            f"{outside.file} fits the tests of {' and '.join(titles[key] for key in matches)}. "
            "Keep only the rows of the test that it was made for."
        )
    if not matches:
        closest = max(alignments, key=lambda scored: alignments[scored].closeness)
        raise outside.misfit_error(
            alignments[closest],
            f"the {len(tests[closest]):,} test responses of {titles[closest]}",
            "Every test response needs a row. `ktray data convert --split-seed` lists them.",
        )
    return matches[0], alignments[matches[0]]


def _test_columns(name: str, responses: pd.DataFrame, fits: list[np.ndarray]) -> dict[str, Any]:
    """Compute the leaderboard's test columns from each fit's predictions [responses].

    As for ktray's own models, the main scores are those of the fits' mean logit. The columns
    `fold_test_auc_*` have the mean and standard deviation of the single fits' AUCs.
    """
    probability = mean_logit(fits)
    # It is scored alone, so it is its own reference. Verdicts against other models come later.
    scores = score_models(responses, {name: probability}, reference=name)
    return {
        **scores.table.loc[name].to_dict(),
        **spread_of_fits("fold_test_auc", [score_by(AUC, responses, fit) for fit in fits]),
        "test_auc_first_attempts": stored_first_attempt_auc(responses, probability),
    }
