"""How sure an AUC is, and whether two models differ: a paired bootstrap over students."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numba
import numpy as np
from scipy import special

ALPHA = 0.05
# Below either count a bootstrap's spread is itself too uncertain to report.
FEWEST_STUDENTS = 10
FEWEST_EFFECTIVE_STUDENTS = 5

_Z = float(special.ndtri(1 - ALPHA / 2))
_DRAWS_AT_ONCE = 64  # one student's counts fill one cache line

Verdict = Literal["best", "worse", "better", "unresolved"]


@dataclass(frozen=True)
class Comparison:
    """AUC of `model_a` less AUC of `model_b`. What the draws cannot tell is NaN."""

    model_a: str
    model_b: str
    difference: float
    low: float
    high: float
    p_value: float
    p_holm: float


COMPARISON_COLUMNS = tuple(field.name for field in fields(Comparison))


def bootstrap_aucs(
    correct: np.ndarray,  # [responses]
    probabilities: Sequence[np.ndarray],  # [responses] for each model
    students: np.ndarray,  # [responses] integer codes
    rng: np.random.Generator,
    draws: int = 2000,
) -> np.ndarray:
    """[models, draws]: exact AUCs on resampled students, the same ones for every model.

    NaN marks a draw of one class, a model with a probability that is not finite, and every draw
    when there are too few students.
    """
    if any(array.shape != correct.shape for array in (students, *probabilities)):
        raise ValueError(f"Expected a student and a probability for all {len(correct)} responses.")
    aucs = np.full((len(probabilities), draws), np.nan)
    codes, lengths = np.unique(students, return_counts=True)
    size = _resample_size(lengths)
    if size is None:
        return aucs
    students = codes.searchsorted(students).astype(np.uint32)
    is_right = correct.astype(bool, copy=False)
    # Each model replays the draws from one seed, so that neither they nor rankings pile up.
    seed = int(rng.integers(2**63))
    for model, probability in enumerate(probabilities):
        if np.isfinite(probability).all():
            ranking = _rank(is_right, probability, students)
            blocks = _resample(len(codes), size, draws, np.random.default_rng(seed))
            aucs[model] = np.concatenate([_weighted_aucs(counts, *ranking) for counts in blocks])
    return aucs


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of one model's draws; NaN if too many of them are undefined."""
    defined = _defined(draws)
    if defined is None:
        return math.nan, math.nan
    # At rank p · (draws + 1). NumPy's default lies further in, and so covers less than 95%.
    low, high = np.quantile(defined, [ALPHA / 2, 1 - ALPHA / 2], method="weibull")
    return float(low), float(high)


def compare(
    names: Sequence[str],
    aucs: Sequence[float] | np.ndarray,  # [models], on all the students
    draws: np.ndarray,  # [models, draws]
) -> list[Comparison]:
    """Every pair once, in the order of `names`, with Holm's correction over the pairs."""
    if not len(set(names)) == len(names) == len(aucs) == len(draws):
        raise ValueError(f"Expected distinct names, each with an AUC and draws, but got {names}.")
    pairs = list(itertools.combinations(range(len(names)), 2))
    tests = [_test(float(aucs[a] - aucs[b]), draws[a] - draws[b]) for a, b in pairs]
    corrected = _holm(np.array([p_value for *_, p_value in tests]))
    return [
        Comparison(names[a], names[b], *test, float(p_holm))
        for (a, b), test, p_holm in zip(pairs, tests, corrected, strict=True)
    ]


def verdict(model: str, reference: str, comparisons: Sequence[Comparison]) -> Verdict:
    """How `model` stands against `reference`, which is itself the `best`."""
    if model == reference:
        return "best"
    for pair in comparisons:
        if {pair.model_a, pair.model_b} == {model, reference} and pair.p_holm < ALPHA:
            lead = pair.difference if pair.model_a == model else -pair.difference
            return "better" if lead > 0 else "worse"
    return "unresolved"


def _resample_size(lengths: np.ndarray) -> int | None:
    """How many students a draw takes; None if there are too few to draw from.

    Drawing n of n understates the spread when students are few, or a few long histories dominate.
    Drawing fewer widens it: as Student's t would, on Kish's effective number of students, and by
    the variance that is lost because a long history pulls the pooled AUC towards its own.
    """
    if len(lengths) < FEWEST_STUDENTS:
        return None
    shares = lengths / lengths.sum()
    effective = 1 / np.square(shares).sum()
    if effective < FEWEST_EFFECTIVE_STUDENTS:
        return None
    kept = 1 - 2 * effective * (shares**3).sum() + 1 / effective  # (n − 1) / n for equal lengths
    return round(len(lengths) * kept * (_Z / special.stdtrit(effective - 1, 1 - ALPHA / 2)) ** 2)


def _resample(
    students: int, size: int, draws: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Blocks [students, some draws] of how often each student is drawn."""
    for start in range(0, draws, _DRAWS_AT_ONCE):
        counts = np.empty((min(_DRAWS_AT_ONCE, draws - start), students), np.uint8)
        for row in counts:
            row[:] = np.bincount(rng.integers(students, size=size), minlength=students)
        yield np.ascontiguousarray(counts.T)


def _rank(
    is_right: np.ndarray, probability: np.ndarray, students: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The last four arguments of `_weighted_aucs`, which no draw changes."""
    order = probability.argsort()
    is_right, probability, students = is_right[order], probability[order], students[order]
    right, wrong = probability[is_right], probability[~is_right]
    below, not_above = wrong.searchsorted(right, "left"), wrong.searchsorted(right, "right")
    return students[is_right], students[~is_right], below, not_above


@numba.njit(nogil=True, error_model="numpy")
def _weighted_aucs(
    counts: np.ndarray,  # [students, draws]
    right: np.ndarray,  # [right answers]: the student, by rising probability
    wrong: np.ndarray,  # [wrong answers]: likewise
    below: np.ndarray,  # [right answers]: how many wrong ones have a lower probability
    not_above: np.ndarray,  # [right answers]: how many have a lower or the same
) -> np.ndarray:
    """[draws], in one pass. A wrong answer joins `beaten` twice: when tied, and when passed."""
    draws = counts.shape[1]
    beaten, wins = np.zeros(draws), np.zeros(draws)
    rights, wrongs = np.zeros(draws), np.zeros(draws)
    passed = reached = 0
    for i in range(len(right)):
        for student in wrong[reached : not_above[i]]:
            for d in range(draws):
                beaten[d] += counts[student, d]
        for student in wrong[passed : below[i]]:
            for d in range(draws):
                beaten[d] += counts[student, d]
        passed, reached = below[i], not_above[i]
        student = right[i]
        for d in range(draws):
            wins[d] += counts[student, d] * beaten[d]
            rights[d] += counts[student, d]
    for student in wrong:
        for d in range(draws):
            wrongs[d] += counts[student, d]
    for d in range(draws):
        wins[d] /= 2 * rights[d] * wrongs[d]
    return wins


def _defined(draws: np.ndarray) -> np.ndarray | None:
    """The finite draws; None if the others could fill a whole tail of the interval."""
    finite = draws[np.isfinite(draws)]
    return finite if len(finite) > max(1, len(draws) * (1 - ALPHA / 2)) else None


def _test(difference: float, draws: np.ndarray) -> tuple[float, float, float, float]:
    """Difference, low, high and two-sided p-value.

    The draws give a standard error and the normal curve the tail. Counting draws instead could
    give no p-value small enough to survive the correction among many models.
    """
    defined = _defined(draws)
    if defined is None or not math.isfinite(difference):
        return difference, math.nan, math.nan, math.nan
    if np.ptp(defined) == 0:  # no spread to scale by: claim no more than counting can
        return difference, difference, difference, 1 / (len(defined) + 1) if difference else 1.0
    error = float(defined.std(ddof=1))
    p_value = math.erfc(abs(difference) / error / math.sqrt(2))
    return difference, difference - _Z * error, difference + _Z * error, p_value


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. A NaN is no test: it stays, and does not count."""
    tests = np.count_nonzero(~np.isnan(p_values))
    order = p_values.argsort()[:tests]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(corrected, 1)
