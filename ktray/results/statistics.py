"""Give confidence intervals and p-values for scores, by a paired bootstrap over students.

A student's responses are correlated, so a draw resamples whole students, with replacement. All
models are scored on the same draws, which pairs them. `lengths` always holds the number of
responses of each student.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import special

from ktray.results.weighted_auc import weighted_aucs

ALPHA = 0.05
# Below either count a bootstrap's spread is itself too uncertain to report.
FEWEST_STUDENTS = 10
FEWEST_EFFECTIVE_STUDENTS = 5

_CRITICAL_Z = float(special.ndtri(1 - ALPHA / 2))  # 1.96
_DRAWS_A_BLOCK = 256
_MOST_KEPT_BYTES = 50_000_000  # Draws that need more memory are made again for each model.

Verdict = Literal["best", "worse", "better", "unresolved"]


@dataclass(frozen=True)
class Comparison:
    """The score of `model_a` minus that of `model_b`, with its 95% interval and p-value.

    A field is NaN if the draws cannot tell it.
    """

    model_a: str
    model_b: str
    difference: float
    low: float
    high: float
    p_value: float
    p_holm: float  # after Holm's correction for testing several pairs


COMPARISON_COLUMNS = tuple(field.name for field in fields(Comparison))


class DifferenceTest(NamedTuple):
    """A difference in score, with its 95% interval and two-sided p-value."""

    difference: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


def bootstrap_aucs(
    correct: np.ndarray,  # [responses]
    probabilities: Sequence[np.ndarray],  # [responses] for each model
    students: np.ndarray,  # [responses] integer codes
    rng: np.random.Generator,
    draws: int = 2000,
) -> np.ndarray:
    """Return exact AUCs [models, draws] on resampled students, the same ones for every model.

    An AUC is NaN if its draw has only one outcome, if its model has a probability that is not
    finite, or if there are too few students.
    """
    if any(array.shape != correct.shape for array in (students, *probabilities)):
        raise ValueError(f"Expected a student and a probability for all {len(correct)} responses.")
    _, students, lengths = np.unique(students, return_inverse=True, return_counts=True)
    size = _resample_size(lengths)
    if size is None:
        return np.full((len(probabilities), draws), np.nan)
    # How often each student is drawn, one byte for each student and draw. If that fits in memory
    # it is computed once, and otherwise again for each model, from the same seed.
    blocks: Iterable[np.ndarray] = _Draws(len(lengths), size, draws, int(rng.integers(2**63)))
    if len(lengths) * draws <= _MOST_KEPT_BYTES:
        blocks = list(blocks)
    is_right = correct.astype(bool, copy=False)
    students = students.astype(np.uint32)
    jobs = [
        delayed(weighted_aucs)(probability, is_right, students, blocks)
        for probability in probabilities
    ]
    aucs = Parallel(require="sharedmem")(jobs)
    return np.reshape(aucs, (len(probabilities), draws))


def bootstrap_means(
    terms: Sequence[np.ndarray],  # [responses] for each model, such as squared errors
    bins: Sequence[np.ndarray],  # [responses] for each model: the bin that each term is added to
    students: np.ndarray,  # [responses] integer codes
    rng: np.random.Generator,
    draws: int = 2000,
) -> Iterator[np.ndarray]:
    """Bootstrap the mean of each model's `terms`, and yield it split by bin, as [draws, bins].

    An entry is the sum of the drawn terms in that bin, divided by the number of all drawn
    responses. So a row adds up to that draw's mean. It is NaN if there are too few students.
    """
    _, students, lengths = np.unique(students, return_inverse=True, return_counts=True)
    size = _resample_size(lengths)
    seed = int(rng.integers(2**63))
    for model_terms, model_bins in zip(terms, bins, strict=True):
        if size is None:
            yield np.full((draws, 1), np.nan)
            continue
        sums = np.zeros((len(lengths), model_bins.max() + 1))  # [students, bins]
        np.add.at(sums, (students, model_bins), model_terms)
        means = []
        for times_drawn in _Draws(len(lengths), size, draws, seed):  # [students, some draws]
            response_counts = times_drawn.T @ lengths
            means.append(times_drawn.T @ sums / response_counts[:, None])
        yield np.concatenate(means)


def interval(draws: np.ndarray) -> tuple[float, float]:
    """Return the central 95% of one model's draws, or NaN if too many of them are undefined."""
    finite = _finite_draws(draws)
    if finite is None:
        return math.nan, math.nan
    # "weibull" takes the quantile p at rank p · (draws + 1). NumPy's default method lies nearer
    # the middle, and so covers less than 95%.
    low, high = np.quantile(finite, [ALPHA / 2, 1 - ALPHA / 2], method="weibull")
    return float(low), float(high)


def compare(
    names: Sequence[str],
    scores: Sequence[float] | np.ndarray,  # [models], on all the students
    draws: np.ndarray,  # [models, draws]
    against: str | None = None,
) -> list[Comparison]:
    """Test every pair of models, or with `against`, each other model against that one.

    Holm's correction counts only the pairs that are tested.
    """
    are_distinct = len(set(names)) == len(names)
    if not are_distinct or len(scores) != len(names) or len(draws) != len(names):
        raise ValueError(f"Expected distinct names, each with a score and draws, but got {names}.")
    if against is None:
        pairs = list(itertools.combinations(range(len(names)), 2))
    else:
        reference = names.index(against)
        pairs = [(model, reference) for model in range(len(names)) if model != reference]
    tests = [_test_difference(float(scores[a] - scores[b]), draws[a] - draws[b]) for a, b in pairs]
    corrected = _holm(np.array([test.p_value for test in tests]))
    return [
        Comparison(names[a], names[b], *test, p_holm=float(p_holm))
        for (a, b), test, p_holm in zip(pairs, tests, corrected, strict=True)
    ]


def verdict(
    model: str, reference: str, comparisons: Sequence[Comparison], direction: int = 1
) -> Verdict:
    """Say whether `model` is significantly "better" or "worse" than `reference`, or "unresolved".

    The reference itself gets "best", as it is normally the best model on validation. `direction` is
    1 if a higher score is better, and −1 if a lower one is.
    """
    if model == reference:
        return "best"
    for pair in comparisons:
        if {pair.model_a, pair.model_b} == {model, reference} and pair.p_holm < ALPHA:
            lead = pair.difference if pair.model_a == model else -pair.difference
            return "better" if direction * lead > 0 else "worse"
    return "unresolved"


def group_gaps(
    aucs: np.ndarray,  # [groups]
    lengths: Sequence[np.ndarray],  # [students] for each group
    draws: np.ndarray,  # [groups, draws]
) -> list[DifferenceTest]:
    """Test each group's AUC minus the mean AUC of the other groups, weighted by responses.

    A group is a part of the test set, such as one school. One AUC over all the other groups'
    responses would not do, because it also rewards telling an able group from a weak one.

    A group with too few finite draws gets NaN, and is left out of the others' means. The p-values
    have Holm's correction.
    """
    gaps = [DifferenceTest(math.nan)] * len(aucs)
    usable = np.flatnonzero([_finite_draws(group_draws) is not None for group_draws in draws])
    if len(usable) < 2:
        return gaps
    sizes = np.array([group_lengths.sum() for group_lengths in lengths])
    p_values = np.full(len(aucs), np.nan)
    for group in usable.tolist():
        others = usable[usable != group]
        shares = sizes[others] / sizes[others].sum()
        gaps[group] = _test_difference(
            aucs[group] - shares @ aucs[others], draws[group] - shares @ draws[others]
        )
        p_values[group] = _with_tails_of_t(gaps[group].p_value, lengths[group])
    if len(usable) > 2:  # With two groups, A − B and B − A are one test, which needs no correction.
        p_values = _holm(p_values)
    return [gap._replace(p_value=p_value) for gap, p_value in zip(gaps, p_values, strict=True)]


def lead_p_values(leads: np.ndarray, draws: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a two-sided p-value for each of several estimates, `leads`, of one model's lead.

    `draws` [draws] has the model's lead over its rival in each bootstrap draw, and gives all the
    estimates their standard error. A lead of 0 or less gets 1. All are NaN with too few students.
    """
    tests = [_test_difference(max(lead, 0), draws) for lead in leads]
    return np.array([_with_tails_of_t(test.p_value, lengths) for test in tests])


def simes(p_values: np.ndarray) -> float:
    """Combine correlated p-values into one for "none of these effects is real" (Simes, 1986)."""
    ranks = np.arange(1, len(p_values) + 1)
    return float(np.min(np.sort(p_values) * len(p_values) / ranks))


@dataclass(frozen=True)
class _Draws:
    """The bootstrap's draws, as blocks [students, some draws] of how often each student is drawn.

    Every iteration gives the same blocks, so that they need not all be kept in memory.
    """

    students: int
    size: int  # students in one draw
    draws: int
    seed: int

    def __iter__(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        for start in range(0, self.draws, _DRAWS_A_BLOCK):
            block_draws = min(_DRAWS_A_BLOCK, self.draws - start)
            times_drawn = np.empty((block_draws, self.students), np.uint8)
            # A few draws at a time, so that the temporary 64-bit arrays stay small.
            part_count = min(1 + self.students // 64, block_draws)
            for part in np.array_split(times_drawn, part_count):
                drawn = rng.integers(self.students, size=(len(part), self.size))
                # With an offset for each draw, one bincount counts them all.
                drawn += self.students * np.arange(len(part))[:, None]
                part[:] = np.bincount(drawn.ravel(), minlength=part.size).reshape(part.shape)
            yield np.ascontiguousarray(times_drawn.T)


def _resample_size(lengths: np.ndarray) -> int | None:
    """Return the number of students that one draw takes, or None if there are too few to draw.

    Drawing n of n understates the spread when students are few, or a few long histories dominate.
    The variance of a draw's score is about proportional to 1 / size, so n is scaled down by two
    factors. `variance_kept` is the share of the true variance that the plain bootstrap sees, since
    a long history pulls the overall score towards its own. (z / t)² widens a normal 95% interval
    to that of Student's t.
    """
    if len(lengths) < FEWEST_STUDENTS:
        return None
    effective = _effective_students(lengths)
    if effective < FEWEST_EFFECTIVE_STUDENTS:
        return None
    shares = lengths / lengths.sum()
    # For equal lengths this is (n − 1) / n.
    variance_kept = 1 - 2 * effective * (shares**3).sum() + 1 / effective
    critical_t = special.stdtrit(effective - 1, 1 - ALPHA / 2)
    return round(len(lengths) * variance_kept * (_CRITICAL_Z / critical_t) ** 2)


def _effective_students(lengths: np.ndarray) -> float:
    """Return Kish's effective sample size: fewer than the students, if their lengths differ."""
    return float(1 / np.square(lengths / lengths.sum()).sum())


def _with_tails_of_t(p_value: float, lengths: np.ndarray) -> float:
    """Make a p-value from the normal curve more cautious far out in the tail, as Student's t is.

    The draws are already widened, so that the normal curve gives the same answer as t at p = 0.05.
    A correction for many tests needs much smaller p-values, where t is heavier still if the
    students are few. So the p-value is turned back into a z-score, the widening is undone, and the
    result is looked up in t. A p-value of 0.05 stays 0.05.
    """
    degrees_of_freedom = _effective_students(lengths) - 1
    widening = special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2) / _CRITICAL_Z
    z_score = special.ndtri(p_value / 2)
    return float(2 * special.stdtr(degrees_of_freedom, z_score * widening))


def _finite_draws(draws: np.ndarray) -> np.ndarray | None:
    """Return the finite draws, or None if 2.5% or more are NaN: a whole tail of the interval."""
    finite = draws[np.isfinite(draws)]
    has_enough = len(finite) > max(1, len(draws) * (1 - ALPHA / 2))
    return finite if has_enough else None


def _test_difference(difference: float, draws: np.ndarray) -> DifferenceTest:
    """Test a difference in score against 0, given the same difference in each draw.

    The draws give a standard error, and the normal curve gives the p-value. The share of draws
    beyond 0 is not used, because it cannot resolve a p-value below 1 / draws, and Holm's correction
    among many models needs smaller ones.
    """
    finite = _finite_draws(draws)
    if finite is None or not math.isfinite(difference):
        return DifferenceTest(difference)
    # If all draws are equal, the standard error is 0 and the normal curve would give p = 0. Use the
    # smallest p-value that so many draws can support instead.
    if np.ptp(finite) == 0:
        p_value = 1 / (len(finite) + 1) if difference else 1.0
        return DifferenceTest(difference, difference, difference, p_value)
    standard_error = float(finite.std(ddof=1))
    margin = _CRITICAL_Z * standard_error
    p_value = math.erfc(abs(difference) / standard_error / math.sqrt(2))
    return DifferenceTest(difference, difference - margin, difference + margin, p_value)


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's step-down correction. A NaN stays NaN, and does not count as a test."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order = p_values.argsort()[:tests]  # NaN sorts last.
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(corrected, 1)
