"""Fused `reference.trait_scan`: the Bayesian filter of the model `irt`.

`ktray.kernels.trait_filter` has the equations and the vocabulary. A *cell* is one trait of one
response, and the arrays [responses, width] are indexed by cell. Every step depends on the one
before it and has only a dozen cells, so these kernels work on single numbers and not on vectors.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ktray.kernels.cpu.compiling import Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.operands import empty, require_shape, zeros
from ktray.kernels.cpu.threads import parallel_over_histories
from ktray.kernels.trait_filter import Belief, FilterInputs
from ktray.sequences.packing import Packing

_PI_OVER_8 = math.pi / 8


@subroutine
def _recall(means: Floats, variances: Floats, cell: int, cells_back: int) -> tuple[float, float]:
    """Return the mean and the variance with which a cell's trait was last left."""
    if cells_back == 0:
        return 0.0, 1.0
    return float(means[cell - cells_back]), float(variances[cell - cells_back])


@subroutine
def _fade(mean: float, variance: float, keep: float, is_lasting: int) -> tuple[float, float]:
    stays = is_lasting != 0 and mean <= 0
    return mean if stays else mean * keep, 1 - (1 - variance) * keep * keep


@subroutine
def _fade_backward(
    mean: float, variance: float, keep: float, is_lasting: int, d_mean: float, d_variance: float
) -> tuple[float, float, float]:
    """Turn the gradients of `_fade`'s results into those of its mean, variance and keep."""
    d_keep = -2 * (1 - variance) * keep * d_variance
    if is_lasting != 0 and mean <= 0:
        return d_mean, d_variance * keep * keep, d_keep
    return d_mean * keep, d_variance * keep * keep, d_keep + d_mean * mean


@subroutine
def _belief_about_z(
    easiness: float,
    loading: Floats,
    keep: Floats,
    is_lasting: Integers,
    cells_back: Integers,
    means: Floats,
    variances: Floats,
    first_cell: int,
    width: int,
) -> tuple[float, float]:
    """Return the mean and the variance of one response's z, after its traits fade by `keep`."""
    z_mean = float(easiness)
    z_variance = 0.0
    for trait in range(width):
        cell = first_cell + trait
        mean, variance = _recall(means, variances, cell, cells_back[cell])
        mean, variance = _fade(mean, variance, keep[cell], is_lasting[trait])
        z_mean += loading[cell] * mean
        z_variance += variance * loading[cell] * loading[cell]
    return z_mean, z_variance


@subroutine
def _expected_logit(z_mean: float, z_variance: float) -> float:
    return z_mean / math.sqrt(1 + _PI_OVER_8 * z_variance)


@subroutine
def _expected_logit_backward(
    z_mean: float, z_variance: float, d_logit: float
) -> tuple[float, float]:
    """Return the gradients of the mean and the variance of z."""
    spread = 1 + _PI_OVER_8 * z_variance
    d_z_mean = d_logit / math.sqrt(spread)
    return d_z_mean, -d_z_mean * z_mean * _PI_OVER_8 / (2 * spread)


@subroutine
def _weigh_answer(z_mean: float, z_variance: float) -> tuple[float, float, float]:
    """Return the `probability`, `information` and `damping` of `trait_filter.update`."""
    probability = 1 / (1 + math.exp(-_expected_logit(z_mean, z_variance)))
    information = probability * (1 - probability)
    return probability, information, 1 + information * z_variance


@Kernel
def _forward(
    easiness: Floats,  # [responses]
    correct: Floats,  # [responses]
    loading: Floats,  # [responses, width], as are the next three
    keep_until_asked: Floats,
    keep_until_answered: Floats,
    gain: Floats,
    drift: Floats,  # [width]
    is_lasting: Integers,  # [width]
    cells_back: Integers,  # [responses, width]
    logits: Floats,  # written: [responses]
    means: Floats,  # written: [responses, width], after each response
    variances: Floats,  # written: the same
    offsets: Integers,  # [histories + 1]
    width: int,
    start: int,  # this thread's histories
    stop: int,
) -> None:
    """Predict each response, and then update the beliefs with its answer."""
    for row in range(offsets[start], offsets[stop]):
        first_cell = row * width
        beliefs = (is_lasting, cells_back, means, variances, first_cell, width)
        z_mean, z_variance = _belief_about_z(easiness[row], loading, keep_until_asked, *beliefs)
        logits[row] = _expected_logit(z_mean, z_variance)

        z_mean, z_variance = _belief_about_z(easiness[row], loading, keep_until_answered, *beliefs)
        probability, information, damping = _weigh_answer(z_mean, z_variance)
        mean_step = (correct[row] - probability) / damping
        variance_step = information / damping
        for trait in range(width):
            cell = first_cell + trait
            mean, variance = _recall(means, variances, cell, cells_back[cell])
            mean, variance = _fade(mean, variance, keep_until_answered[cell], is_lasting[trait])
            covariance = loading[cell] * variance
            means[cell] = mean + covariance * mean_step + gain[cell]
            variances[cell] = variance - covariance * covariance * variance_step + drift[trait]


@Kernel
def _backward(
    easiness: Floats,
    correct: Floats,
    loading: Floats,
    keep_until_asked: Floats,
    keep_until_answered: Floats,
    is_lasting: Integers,
    cells_back: Integers,
    means: Floats,
    variances: Floats,
    d_logits: Floats,
    d_easiness: Floats,  # written, as are the next three
    d_loading: Floats,
    d_keep_until_asked: Floats,
    d_keep_until_answered: Floats,
    d_means: Floats,  # zeros, and added to. A cell's is complete when its response is reached.
    d_variances: Floats,  # the same
    offsets: Integers,
    width: int,
    start: int,
    stop: int,
) -> None:
    """Go through `_forward` in reverse. Its arguments have the same names and shapes."""
    for row in range(offsets[stop] - 1, offsets[start] - 1, -1):
        first_cell = row * width
        beliefs = (is_lasting, cells_back, means, variances, first_cell, width)

        # The prediction: from the logit to z.
        z_mean, z_variance = _belief_about_z(easiness[row], loading, keep_until_asked, *beliefs)
        d_asked_mean, d_asked_variance = _expected_logit_backward(z_mean, z_variance, d_logits[row])

        # The update: from the new beliefs to the two steps that all traits share, and on to z.
        z_mean, z_variance = _belief_about_z(easiness[row], loading, keep_until_answered, *beliefs)
        probability, information, damping = _weigh_answer(z_mean, z_variance)
        mean_step = (correct[row] - probability) / damping
        variance_step = information / damping
        d_mean_step = 0.0
        d_variance_step = 0.0
        for trait in range(width):
            cell = first_cell + trait
            mean, variance = _recall(means, variances, cell, cells_back[cell])
            _, variance = _fade(mean, variance, keep_until_answered[cell], is_lasting[trait])
            covariance = loading[cell] * variance
            d_mean_step += d_means[cell] * covariance
            d_variance_step -= d_variances[cell] * covariance * covariance
        d_damping = -(d_mean_step * mean_step + d_variance_step * variance_step) / damping
        d_information = d_variance_step / damping + d_damping * z_variance
        d_probability = d_information * (1 - 2 * probability) - d_mean_step / damping
        d_z_mean, d_z_variance = _expected_logit_backward(
            z_mean, z_variance, d_probability * information
        )
        d_z_variance += d_damping * information
        d_easiness[row] = d_asked_mean + d_z_mean

        # Each trait: from both to its loading, its two keeps and the cell that it was read from.
        for trait in range(width):
            cell = first_cell + trait
            weight = loading[cell]
            last_mean, last_variance = _recall(means, variances, cell, cells_back[cell])

            asked = (last_mean, last_variance, keep_until_asked[cell], is_lasting[trait])
            mean, variance = _fade(*asked)
            d_weight = d_asked_mean * mean + 2 * d_asked_variance * weight * variance
            d_last_mean, d_last_variance, d_keep = _fade_backward(
                *asked, d_asked_mean * weight, d_asked_variance * weight * weight
            )
            d_keep_until_asked[cell] = d_keep

            answered = (last_mean, last_variance, keep_until_answered[cell], is_lasting[trait])
            mean, variance = _fade(*answered)
            covariance = weight * variance
            d_covariance = d_means[cell] * mean_step
            d_covariance -= 2 * covariance * variance_step * d_variances[cell]
            d_weight += d_covariance * variance + d_z_mean * mean + 2 * d_z_variance * covariance
            d_mean, d_variance, d_keep = _fade_backward(
                *answered,
                d_means[cell] + d_z_mean * weight,
                d_variances[cell] + (d_covariance + d_z_variance * weight) * weight,
            )
            d_keep_until_answered[cell] = d_keep
            d_loading[cell] = d_weight

            if cells_back[cell] > 0:
                d_means[cell - cells_back[cell]] += d_last_mean + d_mean
                d_variances[cell - cells_back[cell]] += d_last_variance + d_variance


def _run(kernel: Kernel, packing: Packing, width: int, tensors: dict[str, Tensor]) -> None:
    """Share the histories among the threads. No two histories write to the same cell."""

    def run_share(start: int, stop: int) -> None:
        kernel(**tensors, offsets=packing.offsets, width=width, start=start, stop=stop)

    parallel_over_histories(run_share, packing.lengths * width * len(tensors))


class _TraitScan(torch.autograd.Function):
    """Takes the packing, `cells_back` and the fields of `FilterInputs`, already checked."""

    @staticmethod
    def forward(
        ctx: Any, packing: Packing, cells_back: Tensor, *fields: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        responses, width = cells_back.shape
        logits = empty(responses)
        means = empty(responses, width)
        variances = empty(responses, width)
        tensors = FilterInputs(*fields)._asdict()
        tensors |= {"cells_back": cells_back, "means": means, "variances": variances}
        _run(_forward, packing, width, tensors | {"logits": logits})

        del tensors["gain"], tensors["drift"]
        ctx.names = list(tensors)
        ctx.save_for_backward(*tensors.values())
        ctx.packing = packing
        ctx.mark_non_differentiable(means, variances)
        ctx.set_materialize_grads(False)
        return logits, means, variances

    @staticmethod
    def backward(ctx: Any, d_logits: Tensor, *_d_beliefs: None) -> tuple[Tensor | None, ...]:
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        responses, width = tensors["cells_back"].shape
        gradients = {
            "d_logits": d_logits.contiguous(),
            "d_easiness": empty(responses),
            "d_loading": empty(responses, width),
            "d_keep_until_asked": empty(responses, width),
            "d_keep_until_answered": empty(responses, width),
            "d_means": zeros(responses, width),
            "d_variances": zeros(responses, width),
        }
        _run(_backward, ctx.packing, width, tensors | gradients)
        # The gain is added to the mean, and the drift to the variance.
        gradients["d_gain"] = gradients["d_means"]
        gradients["d_drift"] = gradients["d_variances"].sum(0)
        return None, None, *(gradients.get(f"d_{name}") for name in FilterInputs._fields)


def trait_scan(inputs: FilterInputs, cells_back: Tensor, packing: Packing) -> tuple[Tensor, Belief]:
    """Return the logits [responses], and the beliefs [responses, width] after each response."""
    responses = packing.responses
    width = len(inputs.drift)
    cells_back = require_shape(cells_back, responses, width)
    _check_cells_back(cells_back, packing)
    checked = FilterInputs(
        easiness=require_shape(inputs.easiness, responses),
        correct=require_shape(inputs.correct, responses),
        loading=require_shape(inputs.loading, responses, width),
        keep_until_asked=require_shape(inputs.keep_until_asked, responses, width),
        keep_until_answered=require_shape(inputs.keep_until_answered, responses, width),
        gain=require_shape(inputs.gain, responses, width),
        drift=require_shape(inputs.drift, width),
        is_lasting=require_shape(inputs.is_lasting, width).long(),
    )
    logits, means, variances = _TraitScan.apply(packing, cells_back, *checked)
    return logits, Belief(means, variances)


def _check_cells_back(cells_back: Tensor, packing: Packing) -> None:
    """Refuse a cell that points forwards, or to before the start of its history."""
    width = cells_back.size(1)
    earlier_cells = packing.position.numpy()[:, None] * width + torch.arange(width).numpy()
    # Read as unsigned, a negative number is a huge one, so one comparison checks both ends.
    if (cells_back.numpy().view("uint64") > earlier_cells.view("uint64")).any():
        raise IndexError("A trait's previous cell lies outside its history.")
