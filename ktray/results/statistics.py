"""How sure an AUC is, and whether two models differ: a paired bootstrap over students."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from joblib import Parallel, delayed
from scipy import special

from ktray.results.weighted_auc import weighted_aucs

ALPHA = 0.05
# Below either count a bootstrap's spread is itself too uncertain to report.
FEWEST_STUDENTS = 10
FEWEST_EFFECTIVE_STUDENTS = 5

_Z = float(special.ndtri(1 - ALPHA / 2))
_DRAWS_AT_ONCE = 256
_MOST_KEPT = 50_000_000  # bytes of draws. Beyond this, each model draws them again.

Verdict = Literal["best", "worse", "better", "unresolved"]


@dataclass(frozen=True)
class Comparison:
    """The score of `model_a` less that of `model_b`. What the draws cannot tell is NaN."""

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
    codes, students, lengths = np.unique(students, return_inverse=True, return_counts=True)
    size = _resample_size(lengths)
    if size is None:
        return np.full((len(probabilities), draws), np.nan)
    blocks: Iterable[np.ndarray] = _Draws(len(codes), size, draws, int(rng.integers(2**63)))
    if len(codes) * draws <= _MOST_KEPT:
        blocks = list(blocks)
    shared = correct.astype(bool, copy=False), students.astype(np.uint32), blocks
    jobs = [delayed(weighted_aucs)(probability, *shared) for probability in probabilities]
    aucs = Parallel(require="sharedmem")(jobs)
    return np.reshape(aucs, (len(probabilities), draws))


def bootstrap_means(
    terms: Sequence[np.ndarray],  # [responses] for each model
    bins: Sequence[np.ndarray],  # likewise, the bin that each term is added to
    students: np.ndarray,
    rng: np.random.Generator,
    draws: int = 2000,
) -> Iterator[np.ndarray]:
    """For each model [draws, bins]: a bin's sum over the number of responses in the draw."""
    codes, students, lengths = np.unique(students, return_inverse=True, return_counts=True)
    size, seed = _resample_size(lengths), int(rng.integers(2**63))
    for own, places in zip(terms, bins, strict=True):
        if size is None:
            yield np.full((draws, 1), np.nan)
            continue
        totals = np.zeros((len(codes), places.max() + 1))
        np.add.at(totals, (students, places), own)
        blocks = _Draws(len(codes), size, draws, seed)
        yield np.concatenate([c.T @ totals / (c.T @ lengths)[:, None] for c in blocks])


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
    against: str | None = None,
) -> list[Comparison]:
    """Every pair once, or each other model with `against`. Holm's correction is over those."""
    if not len(set(names)) == len(names) == len(aucs) == len(draws):
        raise ValueError(f"Expected distinct names, each with an AUC and draws, but got {names}.")
    pairs = list(itertools.combinations(range(len(names)), 2))
    if against is not None:
        pairs = [(a, names.index(against)) for a, name in enumerate(names) if name != against]
    tests = [_test(float(aucs[a] - aucs[b]), draws[a] - draws[b]) for a, b in pairs]
    corrected = _holm(np.array([p_value for *_, p_value in tests]))
    return [
        Comparison(names[a], names[b], *test, float(p_holm))
        for (a, b), test, p_holm in zip(pairs, tests, corrected, strict=True)
    ]


def gaps(aucs: np.ndarray, lengths: Sequence[np.ndarray], draws: np.ndarray) -> np.ndarray:
    """[groups, 4]: a group's AUC less the others' mean by size, its interval, and Holm's p-value.

    The AUC of the others taken together would not do: it also rewards telling an able group from
    a weak one. A group without an interval has no gap, and counts in no other's.
    `lengths` has, for each group, its students' numbers of responses.
    """
    found, sizes = np.full((len(aucs), 4), np.nan), np.array([own.sum() for own in lengths])
    freedom = np.array([_effective(own) - 1 for own in lengths])
    usable = np.flatnonzero([_defined(own) is not None for own in draws])
    for group in usable if len(usable) > 1 else ():
        others = usable[usable != group]
        shares = sizes[others] / sizes[others].sum()
        found[group] = _test(
            aucs[group] - shares @ aucs[others], draws[group] - shares @ draws[others]
        )
        found[group, 3] = _with_tails_of_t(found[group, 3], freedom[group])
    if len(usable) > 2:  # Two groups make one test.
        found[:, 3] = _holm(found[:, 3])
    return found


def lead_p_values(leads: np.ndarray, draws: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give each lead a two-sided p-value from the same paired `draws`; 1 where it is no lead.

    `lengths` has the students' numbers of responses. All are NaN if the students are too few.
    """
    freedom = _effective(lengths) - 1
    p_values = [_test(max(lead, 0), draws)[-1] for lead in leads]
    return np.array([_with_tails_of_t(p_value, freedom) for p_value in p_values])


def simes(p_values: np.ndarray) -> float:
    """Combine the p-values of tests that tend to agree into one, for "none of them is real"."""
    ranks = np.arange(1, len(p_values) + 1)
    return float(np.min(np.sort(p_values) * len(p_values) / ranks))


def verdict(
    model: str, reference: str, comparisons: Sequence[Comparison], direction: int = 1
) -> Verdict:
    """How `model` stands against `reference`, the `best`. With direction −1, lower is better."""
    if model == reference:
        return "best"
    for pair in comparisons:
        if {pair.model_a, pair.model_b} == {model, reference} and pair.p_holm < ALPHA:
            lead = pair.difference if pair.model_a == model else -pair.difference
            return "better" if direction * lead > 0 else "worse"
    return "unresolved"


def _resample_size(lengths: np.ndarray) -> int | None:
    """How many students a draw takes; None if there are too few to draw from.

    Drawing n of n understates the spread when students are few, or a few long histories dominate.
    Drawing fewer widens it: as Student's t would, on Kish's effective number of students, and by
    the variance that is lost because a long history pulls the pooled AUC towards its own.
    """
    if len(lengths) < FEWEST_STUDENTS:
        return None
    shares, effective = lengths / lengths.sum(), _effective(lengths)
    if effective < FEWEST_EFFECTIVE_STUDENTS:
        return None
    kept = 1 - 2 * effective * (shares**3).sum() + 1 / effective  # (n − 1) / n for equal lengths
    return round(len(lengths) * kept * (_Z / special.stdtrit(effective - 1, 1 - ALPHA / 2)) ** 2)


def _effective(lengths: np.ndarray) -> float:
    """Kish's count of students."""
    return float(1 / np.square(lengths / lengths.sum()).sum())


def _with_tails_of_t(p_value: float, freedom: float) -> float:
    """The draws match Student's t at 5% only. Among many small groups, Holm looks further out."""
    widened = special.stdtrit(freedom, 1 - ALPHA / 2) / _Z
    return float(2 * special.stdtr(freedom, special.ndtri(p_value / 2) * widened))


@dataclass(frozen=True)
class _Draws:
    """Blocks [students, some draws] of how often each student is drawn, the same at each pass."""

    students: int
    size: int
    draws: int
    seed: int

    def __iter__(self) -> Iterator[np.ndarray]:
        students, rng = self.students, np.random.default_rng(self.seed)
        for start in range(0, self.draws, _DRAWS_AT_ONCE):
            counts = np.empty((min(_DRAWS_AT_ONCE, self.draws - start), students), np.uint8)
            for rows in np.array_split(counts, min(1 + students // 64, len(counts))):
                drawn = rng.integers(students, size=(len(rows), self.size))
                drawn += students * np.arange(len(rows))[:, None]
                rows[:] = np.bincount(drawn.ravel(), minlength=rows.size).reshape(rows.shape)
            yield np.ascontiguousarray(counts.T)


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
