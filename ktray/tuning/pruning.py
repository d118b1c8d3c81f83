"""Which trials to stop early.

Comparing trials at one epoch, as the usual pruners do, drops those that learn slowly and end high.
These models often rest at each exercise's mean for some epochs before they use the history, and
the shorter and fewer their steps, the longer they rest.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ktray.training.curves import Epoch
from ktray.training.metrics import AUC, Metric

_FIRST_EPOCH = 3
_NEARLY = 0.95  # of the way from chance to a trial's best score
_GAIN_EPOCHS = 2
_LEAST_HORIZON = 10  # The gain is assumed to last as many epochs again as have passed, or this.
_PACE_POWER = 0.75  # At 1 little time is saved, and at 0.5 slow starters are lost.

_Merit = Callable[[Sequence[Epoch]], float]


@dataclass(frozen=True)
class TrialCurve:
    pace: float  # how far an epoch takes it, beside other trials on the same data
    curve: Sequence[Epoch]


def is_hopeless(
    trial: TrialCurve, peers: Sequence[TrialCurve], bar: float, objective: Metric = AUC
) -> bool:
    """`peers` are the complete trials, and `bar` is the merit to beat."""
    if len(trial.curve) < _FIRST_EPOCH or not peers:
        return False
    best, chance = objective.best_merit, objective.merit(objective.chance)
    return (
        not _may_catch_up(trial, bar, best)
        and _has_had_time(trial, peers, best, chance)
        and _is_behind(trial, peers, best)
    )


def _may_catch_up(trial: TrialCurve, bar: float, best: _Merit) -> bool:
    gain = (best(trial.curve) - best(trial.curve[:-_GAIN_EPOCHS])) / _GAIN_EPOCHS
    return best(trial.curve) + gain * max(len(trial.curve), _LEAST_HORIZON) >= bar


def _has_had_time(
    trial: TrialCurve, peers: Sequence[TrialCurve], best: _Merit, chance: float
) -> bool:
    """Whether the best peer had nearly reached its score after as many epochs."""
    leader = max((peer.curve for peer in peers), key=best)
    return best(leader[: len(trial.curve)]) - chance >= _NEARLY * abs(best(leader) - chance)


def _is_behind(trial: TrialCurve, peers: Sequence[TrialCurve], best: _Merit) -> bool:
    """Against a quicker peer, it is measured at the epoch in which that peer had come as far."""
    ratios = (trial.pace**_PACE_POWER / peer.pace**_PACE_POWER for peer in peers)
    epochs = (int(len(trial.curve) * min(ratio, 1)) for ratio in ratios)
    scores = (best(peer.curve[:epoch]) for peer, epoch in zip(peers, epochs, strict=True))
    return best(trial.curve) < statistics.median(scores)
