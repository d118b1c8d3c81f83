"""Decide which trials to prune, that is, to stop early because they cannot win.

Comparing trials at one epoch, as the usual pruners do, drops those that learn slowly and end high.
Knowledge-tracing models often rest at each item's mean for some epochs before they use the history,
and the smaller and fewer their optimiser steps, the longer they rest. Replayed on stored curves,
Optuna's median and Hyperband pruners saved about twice as much training as this one, but where
plateaus were long they ended two to five times as far from the best trial.

Scores are compared as merits: the metric, with the sign that makes higher better. A trial's *peers*
are the complete trials of the same model.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ktray.training.curves import Epoch
from ktray.training.metrics import AUC, Metric

_FIRST_PRUNED_EPOCH = 3
_NEARLY_CONVERGED = 0.95  # of the way from chance to a trial's best score
_RECENT_EPOCHS = 2  # over which a trial's rate of improvement is measured
_LEAST_HORIZON_EPOCHS = 10
_PACE_POWER = 0.75  # At 1 little time is saved, and at 0.5 slow starters are lost.


@dataclass(frozen=True)
class TrialCurve:
    """A trial's learning curve, and how fast its hyperparameters let it learn."""

    pace: float  # grows with the learning rate, and falls with the batch size
    curve: Sequence[Epoch]


def is_hopeless(
    trial: TrialCurve, peers: Sequence[TrialCurve], merit_to_beat: float, objective: Metric = AUC
) -> bool:
    """Tell whether to prune a running trial, which is of use only if it reaches `merit_to_beat`."""
    if len(trial.curve) < _FIRST_PRUNED_EPOCH or not peers:
        return False
    if _may_catch_up(trial, merit_to_beat, objective):
        return False
    if not _has_had_enough_epochs(trial, peers, objective):
        return False
    return _is_below_median(trial, peers, objective)


def _may_catch_up(trial: TrialCurve, merit_to_beat: float, objective: Metric) -> bool:
    """Tell whether the trial would reach `merit_to_beat` if it kept up its recent rate of gain.

    The gain is extrapolated over as many epochs again as the trial has had, and over at least ten.
    """
    merit = objective.best_merit(trial.curve)
    earlier_merit = objective.best_merit(trial.curve[:-_RECENT_EPOCHS])
    gain_per_epoch = (merit - earlier_merit) / _RECENT_EPOCHS
    horizon = max(len(trial.curve), _LEAST_HORIZON_EPOCHS)
    return merit + gain_per_epoch * horizon >= merit_to_beat


def _has_had_enough_epochs(
    trial: TrialCurve, peers: Sequence[TrialCurve], objective: Metric
) -> bool:
    """Tell whether the best peer had nearly converged after as many epochs as the trial has had.

    Before that epoch even a winning trial may look poor, so it is too early to judge.
    """
    best_curve = max((peer.curve for peer in peers), key=objective.best_merit)
    chance = objective.merit(objective.chance)
    lead_by_then = objective.best_merit(best_curve[: len(trial.curve)]) - chance
    # With `abs`, the answer is no if even the best peer ends below chance.
    final_lead = abs(objective.best_merit(best_curve) - chance)
    return lead_by_then >= _NEARLY_CONVERGED * final_lead


def _is_below_median(trial: TrialCurve, peers: Sequence[TrialCurve], objective: Metric) -> bool:
    """Tell whether the trial is worse than the median of its peers at the same stage of learning.

    A peer with a higher pace (a larger learning rate, or smaller batches) gets to that stage in
    fewer epochs, so it is taken at an earlier one. Any other peer is taken at the trial's epoch.
    """
    peer_merits = []
    for peer in peers:
        relative_pace = trial.pace**_PACE_POWER / peer.pace**_PACE_POWER
        matching_epochs = int(len(trial.curve) * min(relative_pace, 1))
        peer_merits.append(objective.best_merit(peer.curve[:matching_epochs]))
    return objective.best_merit(trial.curve) < statistics.median(peer_merits)
