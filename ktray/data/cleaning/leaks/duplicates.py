"""Copies of one answer that no answer id marks. The first would give away the others.

Two rows of one question may also be two real answers. Merging those that happen to agree would
leave only those that differ, which is a leak too. So rows are paired by a pattern that ignores
outcomes, and all the pairs of a pattern are judged together:

- If they nearly all agree, they are copies, and are merged.
- If they agree far more than real answers do, some are copies. All stay as history, unscored.
- Otherwise they are real answers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import pandas as pd

from ktray.data.cleaning.leaks import copy_patterns
from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.clock import date_seconds, is_fine_clock
from ktray.data.cleaning.leaks.coded_rows import coded_rows, sample_of_students, tied
from ktray.data.cleaning.leaks.skill_pairs import merge_skill_pairs
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import OTHER_SKILL, merge_rows

Finder = Callable[[pd.DataFrame, list[str]], pd.Series]

_SAMPLE = 60_000  # rows; a pattern that these do not show is not looked for in the rest
_LARGER_SAMPLE = 400_000
# Correlations from which pairs are not scored. That of real retries stays below 0.5.
_MOSTLY_COPIES = 0.75
_PARTLY_COPIES = 0.25  # if the second rows are no better than the first
_PARTLY_COPIES_BY_SKILL = 0.4  # A student's answers on one skill are alike anyway.
_MOST_REPEATED = 0.5  # If more of the rows repeat a question, the course is made that way.


class Verdict(Enum):
    REAL = auto()
    DOUBTFUL = auto()
    COPIES = auto()


@dataclass(frozen=True)
class Pattern:
    name: str  # stored with a run, so that a log to be scored is read alike
    find: Finder
    find_clear_cases: Finder | None = None
    is_convincing: bool = False  # even where there are too few pairs to prove it
    ignores_times: bool = False
    needs_time: bool = False
    needs_seconds: bool = False
    may_be_mixed: bool = True  # with real answers, at a lower correlation
    is_remembered: bool = True  # False where a small log would show the pattern by chance


def merge_copies(log: Log) -> None:
    """Merge the copies in a sorted log, and leave unscored the rows that may be copies."""
    if "item" not in log.frame:
        merge_skill_pairs(log)
        if "time" in log.frame:  # Each copy may have been stamped when it was written.
            merge_skill_pairs(log, ignores_times=True)
    rows = _Rows(log)
    for pattern in _patterns(log):
        verdict = _verdict(log, pattern, rows)
        if verdict == Verdict.COPIES:
            originals = pattern.find(rows.of(pattern), ["correct"])
            merge_rows(log, originals.index.to_numpy(), originals.to_numpy(), OTHER_SKILL)
            rows = _Rows(log)
            if pattern.is_remembered:
                log.sets = replace(log.sets, copy_patterns=(*log.sets.copy_patterns, pattern.name))
        if verdict != Verdict.REAL:
            log.leave_unscored(pattern.find(rows.of(pattern), []).index.to_numpy())
    log.note_unscored(
        "repeat an earlier one's outcome so often that some must be copies",
        "If all are real answers, give --no-merge-repeats.",
    )


class _Rows:
    """A log's coded rows, in the forms that the patterns ask for."""

    def __init__(self, log: Log) -> None:
        self.frame = log.frame
        self.all = coded_rows(log.frame)
        self.in_ties = tied(self.all)

    def of(self, pattern: Pattern, most: int = 2**62) -> pd.DataFrame:
        if pattern.ignores_times:
            rows = sample_of_students(self.all, most)
            if pattern.needs_seconds:
                rows = rows.assign(seconds=date_seconds(self.frame["time"].to_numpy()[rows.index]))
            return rows.assign(moment=rows["student"])
        rows = sample_of_students(self.in_ties, most)
        return rows[rows["is_timed"]] if pattern.needs_time else rows


def _patterns(log: Log) -> list[Pattern]:
    """List the patterns that this log's columns can show, the surest first."""
    has_items = "item" in log.frame
    has_times = "time" in log.frame
    patterns = []
    if is_fine_clock(log.frame):
        patterns.append(
            Pattern("same time", copy_patterns.same_question, is_convincing=True, needs_time=True)
        )
        if not has_items:
            patterns.append(Pattern("same time, other skill", _any_skill, needs_time=True))
    if log.sets.has_dates:  # Two exports may have written the times differently.
        patterns += [
            Pattern("other zone", copy_patterns.other_zone, ignores_times=True, needs_seconds=True),
            Pattern("cut time", copy_patterns.cut_time, ignores_times=True, needs_seconds=True),
        ]
    patterns += [
        Pattern("overlap", copy_patterns.overlap, may_be_mixed=False),
        Pattern(
            "whole moment",
            copy_patterns.whole_moment,
            copy_patterns.whole_moment_once,
            may_be_mixed=False,
        ),
        Pattern("next row", copy_patterns.same_as_previous),
    ]
    same_question = Pattern("same question", copy_patterns.same_question)
    if not has_items:
        alike_skills = Pattern("alike skills", copy_patterns.alike_skills, is_remembered=False)
        return [*patterns, alike_skills, same_question]

    other_skill = Pattern("other skill", copy_patterns.other_skill, copy_patterns.other_skill_once)
    patterns += [
        Pattern("other skill, next row", copy_patterns.other_skill_next, is_convincing=True),
        replace(other_skill, is_convincing=has_times),
        same_question,
    ]
    if has_times:  # Each copy may have been stamped when it was written.
        patterns += [
            replace(other_skill, name="other skill, other time", ignores_times=True),
            Pattern("next row, other time", copy_patterns.same_as_previous, ignores_times=True),
        ]
    return patterns


def _any_skill(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    return copy_patterns.other_skill(rows.assign(item=0), match)


def _verdict(log: Log, pattern: Pattern, rows: _Rows) -> Verdict:
    sample = rows.of(pattern, _SAMPLE)
    if sample.empty:
        return Verdict.REAL
    follows = log.reading.follows
    if follows is not None and pattern.name in follows.copy_patterns:
        return Verdict.COPIES
    originals = pattern.find(sample, [])
    if originals.empty:
        return Verdict.REAL

    agreement = Agreement.of(sample, originals)
    if agreement.is_total and not agreement.is_proven:  # More pairs may settle it.
        sample = rows.of(pattern, _LARGER_SAMPLE)
        agreement = Agreement.of(sample, pattern.find(sample, []))
    if agreement.is_proven or (pattern.is_convincing and agreement.is_total):
        return Verdict.COPIES
    if pattern.find_clear_cases is not None:
        clear_cases = Agreement.of(sample, pattern.find_clear_cases(sample, []))
        if clear_cases.is_proven and agreement.exceeds(_PARTLY_COPIES):
            return Verdict.COPIES

    has_items = "item" in log.frame
    is_course_of_repeats = len(originals) > _MOST_REPEATED * len(sample)
    may_be_practice = is_course_of_repeats and not has_items and agreement.shows_learning
    if agreement.exceeds(_MOSTLY_COPIES) and not may_be_practice:
        return Verdict.DOUBTFUL
    may_be_mixed = pattern.may_be_mixed and not pattern.ignores_times
    if not may_be_mixed or is_course_of_repeats or agreement.shows_learning:
        return Verdict.REAL
    partly_copies = _PARTLY_COPIES if has_items else _PARTLY_COPIES_BY_SKILL
    return Verdict.DOUBTFUL if agreement.exceeds(partly_copies) else Verdict.REAL
