"""The Bayesian filter of the model `irt`, in TorchScript's subset of Python.

A *trait* is a hidden number about a student, such as an ability or their grasp of one skill. The
*belief* about it is a normal distribution, whose prior has the mean 0 and the variance 1. Beliefs
are kept independent of each other. A question draws on `width` traits, each with a *loading*:

    z = easiness + Σ loading · trait        P(correct) = sigmoid(z)

Loadings are never negative, so an answer moves every mean in its own direction.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Belief(NamedTuple):
    """The belief about each trait that a question draws on. Both fields are [..., width]."""

    mean: Tensor
    variance: Tensor


class FilterInputs(NamedTuple):
    """All that the filter needs to know of some responses, apart from the beliefs."""

    easiness: Tensor  # [...]
    correct: Tensor  # [...], 0.0 or 1.0
    loading: Tensor  # [..., width]
    # [..., width]: the share of a trait that is left since the student last used it. A prediction
    # may not know the exact time of its answer, while the update after it does.
    keep_until_asked: Tensor
    keep_until_answered: Tensor
    gain: Tensor  # [..., width]: what this practice adds to the mean
    drift: Tensor  # [width]: what it adds to the variance
    is_lasting: Tensor  # [width] bool: whether fading may only lower the trait


def fade(belief: Belief, keep: Tensor, is_lasting: Tensor) -> Belief:
    """Move beliefs towards the prior, except for a lasting trait's mean that lies below it.

    A faded trait is `keep` times the old one, plus noise that makes the prior's variance up to 1.
    """
    stays = is_lasting & (belief.mean <= 0)
    mean = torch.where(stays, belief.mean, belief.mean * keep)
    return Belief(mean, 1 - keep * keep * (1 - belief.variance))


def belief_about_z(easiness: Tensor, loading: Tensor, belief: Belief) -> Belief:
    """Return the mean and the variance [...] of z, a question's logit if the traits were known."""
    mean = easiness + (loading * belief.mean).sum(-1)
    return Belief(mean, (loading * loading * belief.variance).sum(-1))


def expected_logit(z: Belief) -> Tensor:
    """Return the logit of E[sigmoid(z)], by MacKay's approximation."""
    return z.mean / torch.sqrt(1 + math.pi / 8 * z.variance)


def predict(inputs: FilterInputs, belief: Belief) -> Tensor:
    """Return the logits [...] of responses, from the beliefs as each trait was last left."""
    belief = fade(belief, inputs.keep_until_asked, inputs.is_lasting)
    return expected_logit(belief_about_z(inputs.easiness, inputs.loading, belief))


def update(inputs: FilterInputs, belief: Belief) -> Belief:
    """Take in the answers by a step of an extended Kalman filter, and then add the practice."""
    belief = fade(belief, inputs.keep_until_answered, inputs.is_lasting)
    z = belief_about_z(inputs.easiness, inputs.loading, belief)
    probability = torch.sigmoid(expected_logit(z))
    information = probability * (1 - probability)
    damping = 1 + information * z.variance

    covariance = inputs.loading * belief.variance  # of each trait with z
    evidence = covariance * ((inputs.correct - probability) / damping).unsqueeze(-1)
    explained = inputs.loading * covariance * (information / damping).unsqueeze(-1)
    return Belief(
        belief.mean + evidence + inputs.gain, belief.variance * (1 - explained) + inputs.drift
    )


def scan(inputs: FilterInputs, cells_back: Tensor) -> tuple[Tensor, Belief]:
    """Filter padded histories. Return the logits [batch, time], and the beliefs after each step.

    A *cell* is one trait of one response. `cells_back` [batch, time, width] says how many cells
    earlier, in the flattened history, the same trait was last used. It is 0 for a first use.
    """
    shape = cells_back.shape
    # A first use reads its own cell, which has not been written yet and so holds the prior.
    after = Belief(inputs.loading.new_zeros(shape), inputs.loading.new_ones(shape))
    sources = torch.arange(cells_back.numel(), device=cells_back.device).view(shape) - cells_back

    easiness = inputs.easiness.unbind(1)
    correct = inputs.correct.unbind(1)
    loading = inputs.loading.unbind(1)
    keep = inputs.keep_until_answered.unbind(1)
    gain = inputs.gain.unbind(1)
    for t, source in enumerate(sources.transpose(0, 1).contiguous().unbind(0)):
        step = FilterInputs(
            easiness=easiness[t],
            correct=correct[t],
            loading=loading[t],
            keep_until_asked=keep[t],  # `update` does not read it.
            keep_until_answered=keep[t],
            gain=gain[t],
            drift=inputs.drift,
            is_lasting=inputs.is_lasting,
        )
        updated = update(step, Belief(_take(after.mean, source), _take(after.variance, source)))
        after.mean[:, t] = updated.mean
        after.variance[:, t] = updated.variance
    return predict(inputs, recall(after, sources, cells_back > 0)), after


def recall(after: Belief, cells: Tensor, is_met: Tensor) -> Belief:
    """Look up beliefs by their flattened `cells`, and give the prior where `is_met` is false."""
    mean = _take(after.mean, cells).masked_fill(~is_met, 0.0)
    return Belief(mean, _take(after.variance, cells).masked_fill(~is_met, 1.0))


def _take(values: Tensor, cells: Tensor) -> Tensor:
    """Return `values.take(cells)`. Autograd would refuse that once `values` is written to again."""
    return values.view(-1).index_select(0, cells.flatten()).view(cells.shape)
