"""Merge the rows that store one answer more than once, where no answer id marks them.

    student  time   item  correct
    ann      10:00  q1    0
    ann      10:00  q1    0        a copy, or a retry that failed too?
    bob      11:30  q7    1
    bob      11:30  q7    1        a copy, or a second right answer?

If the second rows are copies, a model can "predict" them from the first. But no single pair shows
which they are. Merging just the pairs that happen to agree would be a leak too: every pair that
remained would differ, so its first outcome would again give away the second.

So rows are paired by a *pattern* that ignores outcomes (see `copy_patterns.py`), and the outcomes
of all the pattern's pairs are judged together:

- If they nearly all agree, they are copies, and are merged.
- If they agree far more than real answers do, some are copies. The second rows stay, unscored.
- Otherwise they are real answers.

An *unscored* row stays in the history that a model reads, but is left out of the loss and the
metrics. A *retry* is a real second answer to the same question. A *moment* is all of one student's
rows with the same time, or their whole history if the log has no times.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import pandas as pd

from ktray.data.cleaning.leaks import copy_patterns
from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import is_fine_clock, unix_seconds
from ktray.data.cleaning.leaks.coded_rows import coded_rows, rows_in_ties, sample_of_students
from ktray.data.cleaning.leaks.copy_patterns import IGNORE_OUTCOME, SAME_OUTCOME
from ktray.data.cleaning.leaks.skill_pairs import merge_skill_pairs
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import COPY_FOR_ANOTHER_SKILL, merge_rows

# A function of `copy_patterns`, which maps each suspected copy to its original.
PairFinder = Callable[[pd.DataFrame, list[str]], pd.Series]

_SAMPLE_ROWS = 60_000  # A pattern that this sample does not show is not looked for in the rest.
_LARGER_SAMPLE_ROWS = 400_000
# From these correlations on, the second rows are left unscored. Real retries stay below 0.5.
_MOSTLY_COPIES_CORRELATION = 0.75
_PARTLY_COPIES_CORRELATION = 0.25  # It applies only if the second rows show no learning.
_PARTLY_COPIES_CORRELATION_WITHOUT_ITEMS = 0.4  # A student's answers on one skill agree anyway.
# If a pattern pairs more than this share of the rows, the course may ask each thing many times.
_REPETITIVE_COURSE_SHARE = 0.5


class Verdict(Enum):
    """What the pairs of a pattern turn out to be."""

    REAL_ANSWERS = auto()  # Nothing is done.
    SOME_COPIES = auto()  # The second rows are left unscored.
    COPIES = auto()  # The second rows are merged into the first.


@dataclass(frozen=True)
class Pattern:
    """One way in which rows get copied: how to find its pairs, and how to judge them."""

    # A run stores the names of the patterns that were merged, so a name must never change.
    name: str
    find_pairs: PairFinder
    # Finds the subset of the pairs that cannot be retries, and so gives cleaner evidence.
    find_pairs_without_retries: PairFinder | None = None
    # Real answers hardly ever form the pattern, so its pairs need only agree, however few they are.
    few_pairs_suffice: bool = False
    # A copy's time may differ from its original's, so each student's history is one moment.
    across_times: bool = False
    timed_rows_only: bool = False
    needs_seconds: bool = False  # The finder reads the column `seconds`.
    # The pairs may be a mixture of copies and real answers, so a lower correlation counts too.
    may_be_mixed: bool = True
    # If the training log had the pattern, it is merged without proof in logs for the trained model.
    # This is False where a small log would show the pattern by chance.
    is_remembered: bool = True


def merge_copies(log: Log) -> None:
    """Merge the copies in a sorted log, and leave unscored the rows that may be copies."""
    if "item" not in log.frame:
        merge_skill_pairs(log)
        if "time" in log.frame:  # A copy may have been saved with a later time than its original.
            merge_skill_pairs(log, across_times=True)

    candidates = _CandidateRows(log)
    for pattern in _patterns_to_check(log):
        verdict = _judge_pattern(log, pattern, candidates)
        if verdict == Verdict.REAL_ANSWERS:
            continue
        if verdict == Verdict.COPIES:
            _merge_pattern(log, pattern, candidates)
            candidates = _CandidateRows(log)  # Merging has renumbered the rows.
        # Both verdicts leave the second row of each pair unscored. After a merge, the only pairs
        # left are the few whose outcomes differ, where the first row would give the second away.
        originals = pattern.find_pairs(candidates.for_pattern(pattern), IGNORE_OUTCOME)
        log.leave_unscored(originals.index.to_numpy())
    log.note_unscored(
        "have the same outcome as an earlier one so often that some must be copies",
        "If all are real answers, give --no-merge-repeats.",
    )


class _CandidateRows:
    """A log's coded rows, from which each pattern takes those that it has to search."""

    def __init__(self, log: Log) -> None:
        self._frame = log.frame
        self._all_rows = coded_rows(log.frame)
        self._tied_rows = rows_in_ties(self._all_rows)

    def for_pattern(self, pattern: Pattern, max_rows: int = sys.maxsize) -> pd.DataFrame:
        """Return the rows to search, from a sample of students if there are over `max_rows`."""
        if pattern.across_times:
            rows = sample_of_students(self._all_rows, max_rows)
            if pattern.needs_seconds:
                rows = rows.assign(seconds=unix_seconds(self._frame["time"].to_numpy()[rows.index]))
            # Pairs are looked for within a moment, so make each whole history one moment.
            return rows.assign(moment=rows["student"])
        # A row that shares its time with no other row cannot be in a pair.
        rows = sample_of_students(self._tied_rows, max_rows)
        return rows[rows["is_timed"]] if pattern.timed_rows_only else rows


def _merge_pattern(log: Log, pattern: Pattern, candidates: _CandidateRows) -> None:
    """Merge the pattern's pairs that have equal outcomes, and record the pattern with the log."""
    originals = pattern.find_pairs(candidates.for_pattern(pattern), SAME_OUTCOME)
    merge_rows(log, originals.index.to_numpy(), originals.to_numpy(), COPY_FOR_ANOTHER_SKILL)
    if pattern.is_remembered:  # The model stores it, so that the logs it scores are merged alike.
        log.inferred_options = replace(
            log.inferred_options, copy_patterns=(*log.inferred_options.copy_patterns, pattern.name)
        )


def _patterns_to_check(log: Log) -> list[Pattern]:
    """List the patterns that this log's columns can show, the surest first.

    The order matters, since each pattern is looked for in the rows that the earlier ones left.
    """
    patterns = _patterns_of_precise_times(log)
    patterns += [
        Pattern("overlap", copy_patterns.overlap, may_be_mixed=False),
        Pattern(
            "whole moment",
            copy_patterns.whole_moment,
            find_pairs_without_retries=copy_patterns.whole_moment_without_retries,
            may_be_mixed=False,
        ),
        Pattern("next row", copy_patterns.same_question_adjacent),
    ]
    same_question = Pattern("same question", copy_patterns.same_question)
    if "item" not in log.frame:
        alike = Pattern("alike skills", copy_patterns.co_occurring_skills, is_remembered=False)
        return [*patterns, alike, same_question]

    has_times = "time" in log.frame
    other_skill = Pattern(
        "other skill",
        copy_patterns.other_skill,
        find_pairs_without_retries=copy_patterns.other_skill_without_retries,
    )
    patterns += [
        Pattern(
            "other skill, next row", copy_patterns.other_skill_adjacent, few_pairs_suffice=True
        ),
        replace(other_skill, few_pairs_suffice=has_times),
        same_question,
    ]
    if has_times:  # A copy may have been saved with a later time than its original.
        patterns += [
            replace(other_skill, name="other skill, other time", across_times=True),
            Pattern(
                "next row, other time", copy_patterns.same_question_adjacent, across_times=True
            ),
        ]
    return patterns


def _patterns_of_precise_times(log: Log) -> list[Pattern]:
    """List the patterns that need real dates, or a fine clock.

    A clock is fine if it is so precise that answers given in turn seldom share a time.
    """
    patterns = []
    if is_fine_clock(log.frame):
        patterns.append(
            Pattern(
                "same time",
                copy_patterns.same_question,
                few_pairs_suffice=True,
                timed_rows_only=True,
            )
        )
        if "item" not in log.frame:
            patterns.append(
                Pattern(
                    "same time, other skill",
                    copy_patterns.other_skill_any_item,
                    timed_rows_only=True,
                )
            )
    if log.inferred_options.has_dates:  # Two exports may have written the same times differently.
        patterns += [
            Pattern(
                "other zone", copy_patterns.other_time_zone, across_times=True, needs_seconds=True
            ),
            Pattern(
                "cut time", copy_patterns.truncated_time, across_times=True, needs_seconds=True
            ),
        ]
    return patterns


def _judge_pattern(log: Log, pattern: Pattern, candidates: _CandidateRows) -> Verdict:
    """Decide from a sample of students whether the pattern's pairs are copies or real answers."""
    sample = candidates.for_pattern(pattern, _SAMPLE_ROWS)
    if sample.empty:
        return Verdict.REAL_ANSWERS
    # A log that a trained model will score may be too small to prove a pattern, so one that was
    # merged in the model's training data needs no proof.
    training_log = log.reading.inferred_in_training  # None if this log is training data
    if training_log is not None and pattern.name in training_log.copy_patterns:
        return Verdict.COPIES
    originals = pattern.find_pairs(sample, IGNORE_OUTCOME)
    if originals.empty:
        return Verdict.REAL_ANSWERS

    agreement = Agreement.of_pairs(sample, originals)
    if agreement.nearly_all_agree and not agreement.proves_copies:
        # The pairs agree, but are too few to rule out chance. A larger sample may have enough.
        sample = candidates.for_pattern(pattern, _LARGER_SAMPLE_ROWS)
        originals = pattern.find_pairs(sample, IGNORE_OUTCOME)
        agreement = Agreement.of_pairs(sample, originals)
    if _are_all_copies(pattern, sample, agreement):
        return Verdict.COPIES

    # A course that asks each thing many times makes most rows look like copies.
    is_repetitive = len(originals) > _REPETITIVE_COURSE_SHARE * len(sample)
    has_items = "item" in log.frame
    if _are_partly_copies(pattern, agreement, is_repetitive=is_repetitive, has_items=has_items):
        return Verdict.SOME_COPIES
    return Verdict.REAL_ANSWERS


def _are_all_copies(pattern: Pattern, sample: pd.DataFrame, agreement: Agreement) -> bool:
    """Tell whether the pairs that `pattern` finds in `sample` agree well enough to be merged."""
    if agreement.proves_copies:
        return True
    if pattern.few_pairs_suffice and agreement.nearly_all_agree:
        return True
    if pattern.find_pairs_without_retries is None:
        return False
    # Retries can be paired with the wrong attempt, which makes true copies seem to conflict. So it
    # is enough that the pairs without retries are proven, and that the whole set still correlates.
    pairs_without_retries = pattern.find_pairs_without_retries(sample, IGNORE_OUTCOME)
    if not Agreement.of_pairs(sample, pairs_without_retries).proves_copies:
        return False
    return bool(agreement.correlates_at_least(_PARTLY_COPIES_CORRELATION))


def _are_partly_copies(
    pattern: Pattern, agreement: Agreement, *, is_repetitive: bool, has_items: bool
) -> bool:
    """Tell whether a pattern's pairs correlate too strongly for all of them to be real answers.

    `is_repetitive` says that the pattern pairs most rows, as in a course that asks one thing many
    times over. Real answers correlate more in such a course.
    """
    # Without items, a pair may be two questions on one skill. If most rows are in pairs, and the
    # second rows are better than the first, even a strong correlation may come from real practice.
    is_practice_of_one_skill = is_repetitive and not has_items and agreement.shows_learning
    if agreement.correlates_at_least(_MOSTLY_COPIES_CORRELATION) and not is_practice_of_one_skill:
        return True

    # A weaker correlation counts only where real answers cannot explain it. They can if the pairs
    # may lie at different times, if the course is repetitive, or if the second rows are better.
    if not pattern.may_be_mixed or pattern.across_times:
        return False
    if is_repetitive or agreement.shows_learning:
        return False
    if has_items:
        return bool(agreement.correlates_at_least(_PARTLY_COPIES_CORRELATION))
    return bool(agreement.correlates_at_least(_PARTLY_COPIES_CORRELATION_WITHOUT_ITEMS))
