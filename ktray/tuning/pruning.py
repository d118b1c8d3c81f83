"""Which trials to stop early.

Comparing trials at one epoch, as the usual pruners do, drops those that learn slowly and end high.
So a trial goes only if it is behind and could not catch up even at its present pace.
"""

import statistics
from collections.abc import Sequence

from ktray.training.curves import Epoch, best_auc

_FIRST_EPOCH = 3
_PACE_EPOCHS = 2
_LEAST_HORIZON = 10  # The pace is assumed to last as many epochs again as have passed, or this.


def is_hopeless(curve: Sequence[Epoch], peers: Sequence[Sequence[Epoch]], bar: float) -> bool:
    """`peers` are the curves of complete trials, and `bar` is the score to beat."""
    epochs = len(curve)
    if epochs < _FIRST_EPOCH or not peers:
        return False
    best = best_auc(curve)
    pace = (best - best_auc(curve[:-_PACE_EPOCHS])) / _PACE_EPOCHS
    if best + pace * max(epochs, _LEAST_HORIZON) >= bar:
        return False
    return best < statistics.median(best_auc(peer[:epochs]) for peer in peers)
