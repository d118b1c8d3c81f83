"""Score a file of predictions from another toolkit, as a row for the leaderboard of all runs.

The runs may have different test sets, each known by a hash of its responses, called `scored`. The
file may hold several *fits*, which are trainings of one model on different folds or seeds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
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
from ktray.sequences.encoded import Repeat
from ktray.training.metrics import AUC


@dataclass(frozen=True)
class OutsideModel:
    """A file's predictions, in the order of the responses of the runs that it is ranked with.

    A prediction is NaN for a student's first response, if the file may leave that out and does.
    """

    name: str
    scored: str
    data_name: str
    test: pd.DataFrame  # the runs' test responses
    fits: list[np.ndarray]  # [test responses] for each fit
    folds: list[pd.DataFrame]  # the runs' validation responses, or [] if the file has none
    validation: dict[Repeat, np.ndarray]  # [the fold's responses] by (fold, seed)

    @property
    def first_validated_position(self) -> int:
        """1 if the validation predictions lack a student's first response, and else 0."""
        return int(any(np.isnan(fit).any() for fit in self.validation.values()))

    def leaderboard_row(self, first_position: int) -> dict[str, Any]:
        """Score the model. Its validation scores leave out responses before `first_position`."""
        row = _test_columns(self.name, self.test, self.fits) | {
            "model": self.name,
            "status": "outside",
            "fits": len(self.fits),
            "scored": self.scored,
            "data": self.data_name,
            "train_share": 1.0,
        }
        if not self.folds:
            return row
        masks = [fold["position"].to_numpy() >= first_position for fold in self.folds]
        answers = [
            fold["correct"].to_numpy()[mask] for fold, mask in zip(self.folds, masks, strict=True)
        ]
        fits = {(fold, seed): fit[masks[fold]] for (fold, seed), fit in self.validation.items()}
        return row | validation_scores(answers, fits)


def match_outside_predictions(outside: OutsidePredictions, gathered: Gathered) -> OutsideModel:
    """Align a file with the one test set that it covers, and with that set's validation folds.

    The file's model is taken to have trained on all training students, so it never joins a run with
    --train-share. Only validation scores decide a rank, so a file without validation predictions
    adds a note to `gathered.notes`.
    """
    table = gathered.table[gathered.table["train_share"] == 1]
    tests = {
        str(scored): gathered.responses(rows, "test")
        for scored, rows in table.groupby("scored", sort=False)
        if rows["test_auc"].notna().any()
    }
    if not tests:
        raise InputError(
            f"No run that trained on all training students has been tested yet, so {outside.file} "
            "has nothing to be compared with."
        )
    scored, aligned = _find_matching_test(outside, tests, column_titles(table, gathered.records))
    rows = table[table["scored"] == scored]
    folds = []
    if outside.has_validation:
        folds = responses_by_fold(gathered.responses(rows, "valid"), int(rows["valid_folds"].min()))
    else:
        gathered.notes.append(f"{outside.name} has no validation predictions, so it ranks last.")
    return OutsideModel(
        name=outside.name,
        scored=scored,
        data_name=rows["data"].iloc[0],
        test=tests[scored],
        fits=aligned.fits,
        folds=folds,
        validation=outside.align_validation(folds),
    )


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
