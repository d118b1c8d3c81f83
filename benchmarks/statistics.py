"""Check ktray's confidence intervals and significance tests on simulated test sets.

    python -m benchmarks.statistics

The simulated models are equally good, and their true AUC is known. So 95% of the intervals should
cover it, and at most 5% of the test sets should show a significant difference.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.markdown import print_header, print_row
from ktray.results.slices import score_slices
from ktray.results.statistics import ALPHA, bootstrap_aucs, compare, interval
from ktray.training.metrics import auc

# A model's score for a response is the sum of three normal terms, plus a shift if the answer is
# right. So its true AUC has a closed form. Two of the terms are drawn once for a student's wrong
# answers and once for the right ones, which makes the errors correlate within a student.
RIGHT_ANSWER_SHIFT = 1.0
STUDENT_SD = 0.5  # a student's term that all models share
MODEL_SD = 0.3  # a student's term that each model draws anew
RESPONSE_SD = 0.7
SCORE_VARIANCE = STUDENT_SD**2 + MODEL_SD**2 + RESPONSE_SD**2
TRUE_AUC = float(ndtr(RIGHT_ANSWER_SHIFT / math.sqrt(2 * SCORE_VARIANCE)))

PLANTED_NOISE = 0.4  # the share of one group's answers that become coin flips


class SimulatedTest(NamedTuple):
    """A test set with the predictions of some models. Each array has the shape [responses]."""

    correct: np.ndarray
    probabilities: list[np.ndarray]  # an array for each model
    students: np.ndarray


class Scenario(NamedTuple):
    students: int
    skew: float  # the standard deviation of the logarithm of a history's length
    models: int


class ErrorRates(NamedTuple):
    """How the tests did on many test sets. The last two count only sets with an interval."""

    without_interval: float  # the share of the sets that were too small for one
    covered: float  # the share of the intervals that hold the true AUC
    any_differs: float  # the share of the sets with a false verdict, after Holm's correction


SCENARIOS = (
    Scenario(students=10, skew=0.3, models=2),
    Scenario(students=20, skew=1.0, models=2),
    Scenario(students=50, skew=1.0, models=2),
    Scenario(students=20, skew=1.0, models=8),
    Scenario(students=200, skew=0.3, models=2),
    Scenario(students=200, skew=1.0, models=8),
    Scenario(students=800, skew=1.3, models=2),
)


def simulate(lengths: np.ndarray, models: int, rng: np.random.Generator) -> SimulatedTest:
    """Simulate students with these numbers of responses, and equally good models' predictions."""
    students = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    uniform_draws = rng.random(len(students), np.float32)
    success_rates = rng.beta(4, 2, len(lengths))
    correct = uniform_draws < success_rates[students]

    # [students, 2]: a student's mean score for a wrong answer, and for a right one
    shared_means = rng.normal(0, STUDENT_SD, (len(lengths), 2)) + np.array([0, RIGHT_ANSWER_SHIFT])
    probabilities = []
    for _ in range(models):
        means = (shared_means + rng.normal(0, MODEL_SD, shared_means.shape)).astype(np.float32)
        noise = RESPONSE_SD * rng.standard_normal(len(students), np.float32)
        scores = means[students, correct.astype(np.uint8)] + noise
        probabilities.append(ndtr(scores))
    return SimulatedTest(correct, probabilities, students)


def _history_lengths(
    students: int, median: int, skew: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw each student's number of responses from a log-normal distribution."""
    return np.ceil(rng.lognormal(math.log(median), skew, students)).astype(int)


def error_rates(
    students: int, skew: float, models: int, repeats: int, draws: int, rng: np.random.Generator
) -> ErrorRates:
    """Simulate `repeats` test sets of a `Scenario`, and bootstrap each one `draws` times."""
    names = [str(model) for model in range(models)]
    coverages = []
    false_verdicts = []
    for _ in range(repeats):
        test = simulate(_history_lengths(students, median=12, skew=skew, rng=rng), models, rng)
        auc_draws = bootstrap_aucs(test.correct, test.probabilities, test.students, rng, draws)
        aucs = [auc(test.correct, probability) for probability in test.probabilities]
        pairs = compare(names, aucs, auc_draws)
        has_interval = not math.isnan(pairs[0].p_value)
        if not has_interval:
            continue
        intervals = [interval(model_draws) for model_draws in auc_draws]
        coverages.append(np.mean([low <= TRUE_AUC <= high for low, high in intervals]))
        false_verdicts.append(any(pair.p_holm < ALPHA for pair in pairs))
    return ErrorRates(
        without_interval=1 - len(coverages) / repeats,
        covered=float(np.mean(coverages)),
        any_differs=float(np.mean(false_verdicts)),
    )


def gap_rate(
    groups: int, students: int, noise: float, repeats: int, rng: np.random.Generator
) -> float:
    """Return the share of simulated test sets in which `--by` finds a significant gap in AUC.

    Each group has `students` students. With `noise` at 0, a gap in any group counts, and is false.
    Otherwise that share of group 0's answers are coin flips, and only a gap in group 0 counts.
    """
    sets_with_gap = 0
    for _ in range(repeats):
        is_significant = _p_values_of_gaps(groups, students, noise, rng) < ALPHA
        has_gap = is_significant.iloc[0] if noise else is_significant.any()
        if has_gap:
            sets_with_gap += 1
    return sets_with_gap / repeats


def _p_values_of_gaps(
    groups: int, students: int, noise: float, rng: np.random.Generator
) -> pd.Series:
    """Simulate one test set for `gap_rate`, and return each group's Holm-corrected p-value."""
    lengths = _history_lengths(groups * students, median=20, skew=0.7, rng=rng)
    test = simulate(lengths, 1, rng)
    responses = len(test.students)
    group = test.students % groups

    # The groups differ in ability: an abler one has fewer wrong answers and higher predictions.
    # Neither changes the AUC within the group, so it must not be taken for a gap.
    ability = rng.uniform(0, 0.4, groups)[group]
    is_kept = test.correct | (rng.random(responses) > ability)
    probability = test.probabilities[0] ** (1 - ability)

    is_coin_flip = (group == 0) & (rng.random(responses) < noise)
    correct = np.where(is_coin_flip, rng.random(responses) < 0.5, test.correct).astype(np.int8)
    table = pd.DataFrame({"student": test.students, "correct": correct})[is_kept]
    scores = score_slices(table, {"model": probability[is_kept]}, {}, pd.Series(group[is_kept]))
    return scores["p_holm"]


def print_error_rates(repeats: int, draws: int, rng: np.random.Generator) -> None:
    print_header(
        "Comparisons of equally good models.",
        ["students", "skew", "models", "no interval", "intervals that cover", "false verdict"],
    )
    for scenario in SCENARIOS:
        rates = error_rates(*scenario, repeats, draws, rng)
        print_row(*scenario, *(f"{rate:.1%}" for rate in rates))


def print_gap_rates(repeats: int, rng: np.random.Generator) -> None:
    print_header(
        "Gaps between groups.",
        ["groups", "test students in each", "sets with a false gap", "the planted gap is found"],
    )
    for groups, students in [(2, 100), (5, 40), (12, 12)]:
        false_rate = gap_rate(groups, students, 0, repeats, rng)
        detection_rate = gap_rate(groups, students, PLANTED_NOISE, repeats, rng)
        print_row(groups, students, f"{false_rate:.1%}", f"{detection_rate:.1%}")


def print_bootstrap_time(rng: np.random.Generator) -> None:
    tiny_test = simulate(np.full(20, 5), 1, rng)
    bootstrap_aucs(*tiny_test, rng, 2)  # This compiles the bootstrap.

    print_header("The bootstrap of one model.", ["responses", "students", "CPU seconds"])
    for students in (2_000, 20_000):
        test = simulate(np.full(students, 100), 1, rng)
        started = time.process_time()
        bootstrap_aucs(*test, rng)
        seconds = time.process_time() - started
        print_row(f"{len(test.correct):,}", f"{students:,}", f"{seconds:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000, help="test sets for each row")
    parser.add_argument("--draws", type=int, default=500, help="bootstrap draws on each test set")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_bootstrap_time(np.random.default_rng(options.seed))
    print_gap_rates(options.repeats, np.random.default_rng(options.seed))
    print_error_rates(options.repeats, options.draws, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
