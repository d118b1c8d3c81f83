"""Merge the copies in a log that has a row for each skill of an answer, but no item column.

    student  skill     correct
    ann      area      0
    ann      decimals  0        a copy, if "area, then decimals" nearly always agrees
    ann      slope     1
    bob      area      1
    bob      decimals  1        likewise

A model would "predict" each `decimals` row from the `area` row before it. Without items, only the
outcomes can show that the two rows are one answer. So adjacent rows are grouped by their ordered
pair of skills, and each group is judged as a whole, as `duplicates.py` judges a pattern.

An ordered pair of skills is coded as the one number `first * skill_count + second`.

A pair of skills is *copied* if its two rows nearly always agree, and *doubtful* if they only
correlate strongly. An *unscored* row stays in the history that a model reads, but is left out of
the loss and the metrics. A *moment* is one student's rows of one time.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.coded_rows import (
    coded_rows,
    equals_previous_row,
    rows_in_ties,
    sample_of_students,
)
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import COPY_FOR_ANOTHER_SKILL, merge_with_previous, without_retries

_SAMPLE_ROWS = 500_000
_MIN_AGREEMENTS_OF_A_RARE_PAIR = 4  # enough once another pair of skills is proven to be copied
_DOUBTFUL_CORRELATION = 0.5
_MIN_SUSPECT_SHARE = 0.08  # of the rows. The steps of one problem in STATICS reach 0.035.


def merge_skill_pairs(log: Log, *, across_times: bool = False) -> None:
    """Merge adjacent rows whose pair of skills is proven to be one answer stored twice.

    If a pair of skills is only doubtful, because it correlates strongly without proof, its second
    rows are left unscored. Adjacent rows must have the same time, unless `across_times` is set.
    """
    rows = coded_rows(log.frame)
    # Pairs are looked for within a moment. To ignore times, each whole history becomes one moment.
    rows = rows.assign(moment=rows["student"]) if across_times else rows_in_ties(rows)
    skill_ids = log.frame["skill"].cat.categories
    sample = sample_of_students(rows, _SAMPLE_ROWS)
    copied_pairs, doubtful_pairs = _judge_skill_pairs(sample, len(skill_ids))
    if across_times:
        # Rows with different times are usually real answers. So neither a mere correlation nor a
        # finding from a model's training data is reason enough to change them.
        doubtful_pairs = []
    else:
        copied_pairs += _pairs_copied_in_training(log, skill_ids)
    if not copied_pairs and not doubtful_pairs:
        return
    _record_copied_pairs(log, copied_pairs, skill_ids)

    pair_of_row = _skill_pair_codes(rows, len(skill_ids))
    is_suspect = np.zeros(len(log.frame), dtype=bool)  # the second rows of copied pairs
    is_suspect[pair_of_row.index[pair_of_row.isin(copied_pairs)]] = True
    is_suspect = without_retries(is_suspect, log.codes("skill"))
    same_outcome = equals_previous_row(log.frame, ["correct"])
    log.leave_unscored(pair_of_row.index[pair_of_row.isin(doubtful_pairs)].to_numpy())
    # A suspect whose outcome differs from the row before cannot be merged into it.
    log.leave_unscored(np.flatnonzero(is_suspect & ~same_outcome))
    merge_with_previous(
        log, np.arange(len(log.frame)), is_suspect & same_outcome, COPY_FOR_ANOTHER_SKILL
    )


def _pairs_copied_in_training(log: Log, skill_ids: pd.Index) -> list[int]:
    """List the codes of the skill pairs that were merged in a model's training data.

    The list is empty unless the log is one that a trained model will score. `skill_ids` holds this
    log's skills in the order of their codes.
    """
    training_log = log.reading.inferred_in_training
    if training_log is None:
        return []
    return [
        skill_ids.get_loc(first) * len(skill_ids) + skill_ids.get_loc(second)
        for first, second in training_log.copied_skills
        if first in skill_ids and second in skill_ids
    ]


def _record_copied_pairs(log: Log, pair_codes: list[int], skill_ids: pd.Index) -> None:
    """Store the copied pairs by their skills' ids, so that later logs can be merged alike."""
    copied_skills = set(log.inferred_options.copied_skills)
    for pair_code in pair_codes:
        first, second = divmod(pair_code, len(skill_ids))
        copied_skills.add((skill_ids[first], skill_ids[second]))
    log.inferred_options = replace(log.inferred_options, copied_skills=tuple(sorted(copied_skills)))


def _skill_pair_codes(rows: pd.DataFrame, skill_count: int) -> pd.Series:
    """Map each row that follows another skill in its moment to the code of that pair of skills."""
    second_rows = np.flatnonzero(
        equals_previous_row(rows, ["moment"]) & ~equals_previous_row(rows, ["skill"])
    )
    skill = rows["skill"].to_numpy()
    pair_codes = skill[second_rows - 1].astype(np.int64) * skill_count + skill[second_rows]
    return pd.Series(pair_codes, index=rows.index[second_rows])


def _judge_skill_pairs(rows: pd.DataFrame, skill_count: int) -> tuple[list[int], list[int]]:
    """Return two lists of pair codes: the copied pairs of skills, and the doubtful ones.

    In a copied pair, all second rows are taken for copies. In a doubtful pair, the outcomes are so
    alike that many second rows must be copies, but it cannot be told which.
    """
    pair_of_row = _skill_pair_codes(rows, skill_count)
    if pair_of_row.empty:
        return [], []
    groups, pair_codes = pd.factorize(pair_of_row)
    previous_rows = pd.Series(pair_of_row.index - 1, index=pair_of_row.index)
    agreement = Agreement.of_pairs(rows, previous_rows, groups)

    is_copied = agreement.proves_copies
    if is_copied.any():  # The export is known to write a row per skill, so less evidence will do.
        has_enough_pairs = agreement.rarer_agreements >= _MIN_AGREEMENTS_OF_A_RARE_PAIR
        is_copied |= agreement.nearly_all_agree & has_enough_pairs
    is_doubtful = (
        agreement.correlates_at_least(_DOUBTFUL_CORRELATION)
        & ~agreement.shows_learning
        & ~is_copied
    )
    # If only a few rows are this alike, they may be the steps of one problem, which are real.
    suspect_rows = agreement.pair_count[is_copied | is_doubtful].sum()
    if suspect_rows < _MIN_SUSPECT_SHARE * len(rows):
        is_doubtful[:] = False
    return pair_codes[is_copied].tolist(), pair_codes[is_doubtful].tolist()
