import math

from hypothesis import given, settings
from hypothesis import strategies as st

from ktray.training.curves import Epoch, best_auc
from ktray.tuning.pruning import TrialCurve, is_hopeless


def trial(aucs, learning_rate=0.018, batch_size=32):
    curve = [
        Epoch(epoch=e, train_loss=0, train_auc=0, valid_loss=0, valid_auc=auc, seconds=0)
        for e, auc in enumerate(aucs, 1)
    ]
    return TrialCurve(learning_rate / batch_size, curve)


def resting(epochs, to, **config):
    """It stays at 0.70 for so many epochs."""
    return trial([0.70] * epochs + [to] * 5, **config)


def rising(to, epochs_to_learn):
    return trial(to - (to - 0.6) * math.exp(-e / epochs_to_learn) for e in range(1, 60))


def pruned_at(candidate, peers):
    bar = max(best_auc(peer.curve) for peer in peers)
    so_far = (
        TrialCurve(candidate.pace, candidate.curve[:e]) for e in range(1, len(candidate.curve))
    )
    return next((len(part.curve) for part in so_far if is_hopeless(part, peers, bar)), None)


def test_a_slow_starter_that_ends_higher_is_kept():
    assert pruned_at(rising(0.83, 8), [rising(0.82, 1)] * 5) is None


def test_a_plateau_is_forgiven_for_as_long_as_short_steps_explain_it():
    peers = [resting(2, 0.77)]
    assert pruned_at(resting(12, 0.78, learning_rate=0.006, batch_size=128), peers) is None
    assert pruned_at(resting(12, 0.78), peers) == 3
    assert pruned_at(resting(60, 0.78, learning_rate=0.006, batch_size=128), peers) == 20


def test_a_trial_gets_the_epochs_that_the_best_one_needed():
    peers = [resting(8, 0.77), *[trial([0.72] * 9)] * 2]
    assert pruned_at(resting(8, 0.78), peers) is None
    assert pruned_at(resting(20, 0.78), peers) == 9


def test_a_trial_that_levels_off_low_goes_early():
    assert pruned_at(rising(0.79, 2), [rising(0.82, 2)]) <= 8


def test_nothing_is_pruned_before_a_trial_has_completed():
    assert not is_hopeless(trial([0.5] * 10), [], -math.inf)


@settings(derandomize=True, max_examples=200)
@given(*[st.lists(st.floats(0, 1), min_size=1, max_size=12).map(trial)] * 2)
def test_a_pruned_trial_is_never_the_best(candidate, peer):
    bar = best_auc(peer.curve)
    assert not is_hopeless(candidate, [peer], bar) or best_auc(candidate.curve) < bar
