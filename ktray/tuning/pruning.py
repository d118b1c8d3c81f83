"""Which trials to stop early.

Comparing trials at one epoch, as the usual pruners do, drops those that learn slowly and end high.
These models often rest at each exercise's mean for some epochs before they use the history, and
the shorter and fewer their steps, the longer they rest.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ktray.training.curves import Epoch, best_auc

_FIRST_EPOCH = 3
_NEARLY = 0.95  # of the way from chance to a trial's best AUC
_PACE_EPOCHS = 2
_LEAST_HORIZON = 10  # The pace is assumed to last as many epochs again as have passed, or this.
_SPEED_POWER = 0.75  # At 1 little time is saved, and at 0.5 slow starters are lost.


@dataclass(frozen=True)
class Runner:
    config: Mapping[str, Any]
    curve: Sequence[Epoch]

    @property
    def speed(self) -> float:
        """How far an epoch moves the weights, beside other trials on the same data."""
        return (self.config["learning_rate"] / self.config["batch_size"]) ** _SPEED_POWER


def is_hopeless(trial: Runner, peers: Sequence[Runner], bar: float) -> bool:
    """`peers` are the complete trials, and `bar` is the score to beat."""
    if len(trial.curve) < _FIRST_EPOCH or not peers:
        return False
    return (
        not _may_catch_up(trial, bar) and _has_had_time(trial, peers) and _is_behind(trial, peers)
    )


def _may_catch_up(trial: Runner, bar: float) -> bool:
    best = best_auc(trial.curve)
    pace = (best - best_auc(trial.curve[:-_PACE_EPOCHS])) / _PACE_EPOCHS
    return best + pace * max(len(trial.curve), _LEAST_HORIZON) >= bar


def _has_had_time(trial: Runner, peers: Sequence[Runner]) -> bool:
    """Whether the best peer had nearly reached its score after as many epochs."""
    leader = max((peer.curve for peer in peers), key=best_auc)
    return best_auc(leader[: len(trial.curve)]) - 0.5 >= _NEARLY * abs(best_auc(leader) - 0.5)


def _is_behind(trial: Runner, peers: Sequence[Runner]) -> bool:
    """Against a quicker peer, it is measured at the epoch in which that peer had come as far."""
    epochs = (int(len(trial.curve) * min(trial.speed / peer.speed, 1)) for peer in peers)
    scores = (best_auc(peer.curve[:epoch]) for peer, epoch in zip(peers, epochs, strict=True))
    return best_auc(trial.curve) < statistics.median(scores)
