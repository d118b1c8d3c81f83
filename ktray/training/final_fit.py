"""A final fit trains a model's best trial again, on the training and validation data together.

No data is left for early stopping, so it runs for the number of epochs that validation chose. Nor
is any left to score it, so it is checked against the learning curve of the trial that it replaces.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ktray.data.interactions import Interactions
from ktray.data.split import FINAL_FOLD, comes_with_validation
from ktray.training.curves import Epoch

if TYPE_CHECKING:  # `learner` imports this module.
    from ktray.training.learner import FitPlan

DATA_GROWTH = 1.25  # A final fit trains on five folds, and a trial on four.
FINAL_FIT_FAILED_WARNING = (
    "Its final fit failed or learned too little, so the export is the validated fit."
)
_AUC_MARGIN = 0.005  # A final fit's AUC may be this much below its trial's, plus sampling noise.
_MAX_LOSS_RATIO = 1.05  # of a final fit's validation loss to its trial's


def wants_final_fit(asked: bool | None, folds: int, interactions: Interactions) -> bool:
    """Decide whether a search makes final fits. `asked` is `--final-fit`, or None without the flag.

    By default there are none with cross-validation, whose export averages the folds' fits. Nor are
    there any if the data has its own validation set, so that scores on that split stay comparable.
    """
    if asked is not None:
        return asked
    return folds == 1 and not comes_with_validation(interactions)


def plan_final_fit(
    trial: FitPlan, trial_curve: Sequence[Epoch], best_epochs: Sequence[int], seed: int
) -> FitPlan:
    """Plan a trial's final fit, which holds out no fold.

    `best_epochs` has the best epoch of each run of these hyperparameters that had validation data.
    The final fit runs for their mean.
    """
    return replace(
        trial,
        fold=FINAL_FOLD,
        seed=seed,
        max_epochs=round(statistics.fmean(best_epochs)),
        is_repeat=True,
        trial_curve=tuple(trial_curve),
    )


def has_enough_epochs(plan: FitPlan, curve: Sequence[Epoch]) -> bool:
    """Tell whether a final fit that a deadline has ended took at least as many steps as its trial.

    `plan.max_epochs` is how many epochs the trial needed. A final fit has `DATA_GROWTH` times the
    data, and so that many times the steps in each epoch.
    """
    return len(curve) * DATA_GROWTH >= plan.max_epochs


def is_far_behind_trial(plan: FitPlan, curve: Sequence[Epoch], validation_responses: int) -> bool:
    """Tell whether a final fit scores far worse than its trial did within as many epochs.

    That happens when it has diverged, or has learned no more than each item's mean. `curve` is the
    final fit's. Its "validation" scores are on the usual validation responses, which it trains on.
    """
    final = curve[-1]
    trial = plan.objective.best_epoch(plan.trial_curve[: len(curve)])
    margin = _AUC_MARGIN + 1 / math.sqrt(validation_responses)  # Small logs' scores are noisy.

    # It has trained on the validation responses, so it should do at least as well on them.
    has_lower_auc = final.valid_auc < trial.valid_auc - margin
    has_higher_loss = final.valid_loss > trial.valid_loss * _MAX_LOSS_RATIO

    # Memorising each item's mean may be enough to pass that, so check the training AUC too. If the
    # trial overfitted, more data rightly lowers it, so expect only the lower of the trial's AUCs.
    expected_train_auc = min(trial.train_auc, trial.valid_auc)
    lags_in_training = final.train_auc < expected_train_auc - margin
    return has_lower_auc or has_higher_loss or lags_in_training
