"""The final fit: a winner, trained again on the training and validation data together.

No data is left to stop it early, so it runs for the epochs that validation chose. Nor is any left
to score it, so it is checked against the trial that it is to replace.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from ktray.data.interactions import Interactions
from ktray.data.split import FINAL_FOLD, comes_with_validation
from ktray.training.curves import Epoch
from ktray.training.learner import FitPlan

DATA_GROWTH = 1.25  # A final fit trains on five folds, and a trial on four.
WENT_WRONG = "Its final fit failed or learned too little, so the export is the validated fit."
_AUC_MARGIN = 0.005
_LOSS_MARGIN = 1.05  # as a factor


def wants_final_fit(asked: bool | None, folds: int, interactions: Interactions) -> bool:
    """Follow the flag. Without it, keep a given split as it is, and leave folds to their mean."""
    if asked is not None:
        return asked
    return folds == 1 and not comes_with_validation(interactions)


def plan_final_fit(
    trial: FitPlan, trial_curve: Sequence[Epoch], best_epochs: Sequence[int], seed: int
) -> FitPlan:
    """Plan a trial's final fit. `best_epochs` has the best epoch of each validated fit."""
    return replace(
        trial,
        fold=FINAL_FOLD,
        seed=seed,
        max_epochs=round(statistics.fmean(best_epochs)),
        is_repeat=True,
        trial_curve=tuple(trial_curve),
    )


def has_enough_epochs(plan: FitPlan, curve: Sequence[Epoch]) -> bool:
    """Tell whether a final fit that a deadline has ended took as many steps as its trial."""
    return len(curve) * DATA_GROWTH >= plan.max_epochs


def went_wrong(plan: FitPlan, curve: Sequence[Epoch], validation_responses: int) -> bool:
    """Tell whether a final fit has diverged or stayed on its plateau."""
    final = curve[-1]
    trial = plan.objective.best_epoch(plan.trial_curve[: len(curve)])
    margin = _AUC_MARGIN + 1 / math.sqrt(validation_responses)  # Small logs' scores are noisy.

    # It has trained on the validation responses, so it should do at least as well on them.
    ranks_worse = final.valid_auc < trial.valid_auc - margin
    loses_more = final.valid_loss > trial.valid_loss * _LOSS_MARGIN

    # A model that has only memorised each item's mean may pass that, but it lags in training.
    # More data lowers the training AUC of a trial that overfits, though not below its validation.
    expected_auc = min(trial.train_auc, trial.valid_auc)
    lags_in_training = final.train_auc < expected_auc - margin
    return ranks_worse or loses_more or lags_in_training
