"""A row for each skill of an answer, in a log without items.

There, only the outcomes show that a row of one skill is a copy of the row of another before it. So
each pair of skills is judged as `duplicates.py` judges a pattern.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.agreement import Agreement
from ktray.data.cleaning.leaks.coded_rows import as_previous, coded_rows, sample_of_students, tied
from ktray.data.cleaning.log import Log
from ktray.data.cleaning.merging import OTHER_SKILL, merge_with_previous, without_retries

_SAMPLE = 500_000  # rows
_FEWEST_AGREEMENTS = 4  # of a rare pair, once another pair is proven
_DOUBTFUL_CORRELATION = 0.5
_FEWEST_DOUBTFUL = 0.08  # as a share of the rows; steps of one problem in STATICS reach 0.035


def merge_skill_pairs(log: Log, *, ignores_times: bool = False) -> None:
    """Merge the rows of pairs that always agree. Leave unscored those that nearly always do."""
    rows = coded_rows(log.frame)
    rows = rows.assign(moment=rows["student"]) if ignores_times else tied(rows)
    copied, doubtful = _judge(log, sample_of_students(rows, _SAMPLE))
    names = log.frame["skill"].cat.categories
    if ignores_times:  # Rows of different times are merged only on this log's own proof.
        doubtful = []
    elif log.reading.follows is not None:
        for first, second in log.reading.follows.copied_skills:
            if first in names and second in names:
                copied.append(names.get_loc(first) * len(names) + names.get_loc(second))
    if not copied and not doubtful:
        return
    pairs = {(names[pair // len(names)], names[pair % len(names)]) for pair in copied}
    log.sets = replace(log.sets, copied_skills=tuple(sorted({*log.sets.copied_skills, *pairs})))

    pair_of_row = _pairs(rows, len(names))
    is_suspect = np.zeros(len(log.frame), dtype=bool)
    is_suspect[pair_of_row.index[pair_of_row.isin(copied)]] = True
    is_suspect = without_retries(is_suspect, log.codes("skill"))
    is_copy = is_suspect & as_previous(log.frame, ["correct"])
    log.leave_unscored(pair_of_row.index[pair_of_row.isin(doubtful)].to_numpy())
    log.leave_unscored(np.flatnonzero(is_suspect & ~is_copy))
    merge_with_previous(log, np.arange(len(is_copy)), is_copy, OTHER_SKILL)


def _pairs(rows: pd.DataFrame, skill_count: int) -> pd.Series:
    """Number the pair of skills of each row that follows one of another skill in its moment."""
    followers = np.flatnonzero(as_previous(rows, ["moment"]) & ~as_previous(rows, ["skill"]))
    skill = rows["skill"].to_numpy()
    pairs = skill[followers - 1].astype(np.int64) * skill_count + skill[followers]
    return pd.Series(pairs, rows.index[followers])


def _judge(log: Log, rows: pd.DataFrame) -> tuple[list[int], list[int]]:
    """List the pairs whose second rows are copies, and those of which many must be."""
    pair_of_row = _pairs(rows, len(log.frame["skill"].cat.categories))
    if pair_of_row.empty:
        return [], []
    kinds, pairs = pd.factorize(pair_of_row)
    agreement = Agreement.of(rows, pd.Series(pair_of_row.index - 1, pair_of_row.index), kinds)

    is_copied = agreement.is_proven
    if is_copied.any():
        agreements = np.minimum(agreement.both_wrong, agreement.both_right)
        is_copied |= agreement.is_total & (agreements >= _FEWEST_AGREEMENTS)
    is_doubtful = agreement.exceeds(_DOUBTFUL_CORRELATION) & ~agreement.shows_learning & ~is_copied
    # A few pairs that are much alike may be the steps of a problem.
    if agreement.pairs[is_copied | is_doubtful].sum() < _FEWEST_DOUBTFUL * len(rows):
        is_doubtful[:] = False
    return pairs[is_copied].tolist(), pairs[is_doubtful].tolist()
