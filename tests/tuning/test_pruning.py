import math

from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.training.curves import Epoch, best_auc
from ktray.tuning.pruning import is_hopeless


def curve(aucs):
    return [
        Epoch(epoch=e, train_loss=0, train_auc=0, valid_loss=0, valid_auc=auc, seconds=0)
        for e, auc in enumerate(aucs, 1)
    ]


def rising(to, epochs_to_learn):
    return curve(to - (to - 0.6) * math.exp(-e / epochs_to_learn) for e in range(1, 60))


def pruned_at(own, peers):
    bar = max(map(best_auc, peers))
    return next((e for e in range(1, len(own)) if is_hopeless(own[:e], peers, bar)), None)


def test_a_slow_starter_that_ends_higher_is_kept():
    assert pruned_at(rising(0.83, 8), [rising(0.82, 1)] * 5) is None


def test_a_trial_that_levels_off_low_goes_early():
    assert pruned_at(rising(0.79, 2), [rising(0.82, 2)]) <= 8


def test_nothing_is_pruned_before_a_trial_has_completed():
    assert not is_hopeless(curve([0.5] * 10), [], -math.inf)


@settings(derandomize=True, max_examples=200)
@given(*[st.lists(st.floats(0, 1), min_size=1, max_size=12).map(curve)] * 2)
def test_a_pruned_trial_is_never_the_best(own, peer):
    assert not is_hopeless(own, [peer], best_auc(peer)) or best_auc(own) < best_auc(peer)
