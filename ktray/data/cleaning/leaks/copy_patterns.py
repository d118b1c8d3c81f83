"""Pair each row that may be a copy with its original. There is a function for each way of copying.

Here an export wrote one row for each skill of an item:

    row  student  time   item  skill     correct
    0    ann      10:00  q1    area      1
    1    ann      10:00  q1    decimals  1        a copy of row 0
    2    ann      10:03  q2    slope     0

A model would "predict" row 1 by reading row 0. `other_skill` returns `pd.Series({1: 0})`.

Every public function takes `rows` from `coded_rows`, and returns such a series, which maps the
index label of each suspected copy to that of its original. The functions only suspect:
`duplicates.py` decides, by how often the pairs' outcomes agree. `also_equal` lists further columns
in which a pair must be equal. It is `IGNORE_OUTCOME` when the pairs are to be judged, so that
their outcomes are fair evidence, and `SAME_OUTCOME` when they are to be merged.

A *question* is an item together with a skill. A *moment* is one student's rows of one time. A
*retry* is a real second attempt at a question, which must not be taken for a copy.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import equals_previous_row, row_hashes

IGNORE_OUTCOME: list[str] = []
SAME_OUTCOME = ["correct"]

_QUESTION_IN_MOMENT = ["moment", "item", "skill"]
_QUESTION_OF_STUDENT = ["student", "item", "skill"]
# Time zones differ by whole quarter hours, and lie up to 14 hours from UTC.
_ZONE_STEP_SECONDS = 900
_MAX_ZONE_OFFSET_SECONDS = 14 * 3600
_TRUNCATION_SECONDS = (1, 60, 86_400)  # An export may keep only the second, minute or day.
# Overlaps are spotted by windows of this many rows. The wider one serves where a course has so few
# questions that narrow windows recur by chance.
_OVERLAP_WINDOWS = (4, 16)


def same_question(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair each row with the first row of its moment that has the same item and skill."""
    return _pair_with_first_equal(rows, [*_QUESTION_IN_MOMENT, *also_equal])


def same_question_adjacent(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair each row with the first of a run of adjacent rows with one moment, item and skill."""
    begins_run = ~equals_previous_row(rows, _QUESTION_IN_MOMENT)
    return _pair_with_first_equal(rows.assign(run=np.cumsum(begins_run)), ["run", *also_equal])


def other_skill(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair rows of one moment and item that differ in skill, as in a log with a row per skill.

    The nth row of one skill is paired with the nth row of another, so that two attempts at an item
    stay two answers.
    """
    rows = rows[rows["item"] >= 0]  # An empty item cell has the code −1.
    answer_columns = ["moment", "item", *also_equal]
    attempt = rows.groupby([*answer_columns, "skill"], sort=False).cumcount()
    return _pair_with_first_equal(rows.assign(attempt=attempt), [*answer_columns, "attempt"])


def other_skill_without_retries(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair rows as `other_skill` does, but only those whose question occurs once in the moment.

    No retry can be mistaken for a copy among these pairs.
    """
    return other_skill(rows[_occurrences_in_moment(rows) == 1], also_equal)


def other_skill_adjacent(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair rows as `other_skill` does, but only within a run of adjacent rows of one item."""
    begins_run = ~equals_previous_row(rows, ["moment", "item"])
    return other_skill(rows.assign(moment=np.cumsum(begins_run)), also_equal)


def other_skill_any_item(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair rows of one moment that differ in skill, as if they all had the same item."""
    return other_skill(rows.assign(item=0), also_equal)


def co_occurring_skills(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair the rows of skills that always occur together, in a log without items.

    Skills that occur in exactly the same moments, equally often, are taken to be the skills of one
    item.
    """
    moment_hashes = pd.Series(row_hashes(rows, ["moment"]), index=rows.index)
    # The sum is a fingerprint of all the moments in which the row's skill occurs.
    skill_fingerprints = moment_hashes.groupby(rows["skill"]).transform("sum")
    implied_items, _ = pd.factorize(skill_fingerprints)
    return other_skill(rows.assign(item=implied_items), also_equal)


def whole_moment(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair the rows of moments that were stored two or more times over, in any order.

    In the moment `A B A C B C`, every question occurs a multiple of two times, so it seems to be
    stored twice. A moment with only one question does not count, since `A A` may be a retry.
    """
    occurrences = _occurrences_in_moment(rows).to_numpy()
    moment_starts = np.flatnonzero(~equals_previous_row(rows, ["moment"]))
    moment_lengths = np.diff(moment_starts, append=len(rows))
    # How often a moment was stored is the greatest common divisor of its questions' counts.
    times_stored = np.repeat(np.gcd.reduceat(occurrences, moment_starts), moment_lengths)
    has_several_questions = occurrences < np.repeat(moment_lengths, moment_lengths)
    rows = rows.assign(times_stored=times_stored)[(times_stored > 1) & has_several_questions]

    # In a moment that is stored twice, four rows of one question are two attempts with a copy each.
    question_columns = [*_QUESTION_IN_MOMENT, *also_equal]
    attempt = rows.groupby(question_columns, sort=False).cumcount() // rows["times_stored"]
    return _pair_with_first_equal(rows.assign(attempt=attempt), [*question_columns, "attempt"])


def whole_moment_without_retries(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair rows as `whole_moment` does, but leave out questions with more than one attempt.

    No retry can be mistaken for a copy among these pairs.
    """
    originals = whole_moment(rows, also_equal)
    question_ids = rows.groupby(_QUESTION_IN_MOMENT, sort=False).ngroup()
    # Each attempt has one original, so a question that was retried has several.
    is_retried = question_ids.loc[originals.unique()].duplicated(keep=False)
    return originals[~is_retried.loc[originals].to_numpy()]


def overlap(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair a stretch of questions with the same stretch just before it, within a moment.

    Two exports that overlap leave this pattern: `A B C D E` followed by `B C D E F`.
    """
    positions = np.arange(len(rows))
    # A row that is not a copy points to itself.
    original_positions = positions.copy()
    for start, length in _doubled_stretches(row_hashes(rows, _QUESTION_IN_MOMENT)):
        original_positions[start : start + length] = original_positions[start - length : start]

    is_copy = original_positions != positions
    for column in also_equal:
        values = rows[column].to_numpy()
        is_copy &= values == values[original_positions]
    return pd.Series(rows.index[original_positions[is_copy]], index=rows.index[is_copy])


def other_time_zone(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair a student's rows of one question that lie exactly one time-zone offset apart.

    The offset is the most common gap between such rows that could be one, for instance 3,600
    seconds. The later row counts as the copy. `rows` needs the column `seconds`.
    """
    gaps = rows.groupby(_QUESTION_OF_STUDENT, sort=False)["seconds"].diff()
    could_be_offset = (
        (gaps > 0) & (gaps <= _MAX_ZONE_OFFSET_SECONDS) & (gaps % _ZONE_STEP_SECONDS == 0)
    )
    if not could_be_offset.any():
        return _no_pairs()
    offset = gaps[could_be_offset].mode().iloc[0]
    shifted_back = rows.assign(seconds=rows["seconds"] - offset)
    return _pair_one_to_one(shifted_back, rows, [*_QUESTION_OF_STUDENT, "seconds", *also_equal])


def truncated_time(rows: pd.DataFrame, also_equal: list[str]) -> pd.Series:
    """Pair a row whose time was truncated (10:04:00) with its exact original (10:04:31).

    Truncation to the second, the minute and the day are tried, and the one that gives the most
    pairs is used. `rows` needs the column `seconds`.
    """
    seconds = rows["seconds"].to_numpy()
    columns = [*_QUESTION_OF_STUDENT, "seconds", *also_equal]
    pairings = [_no_pairs()]
    for unit in _TRUNCATION_SECONDS:
        truncated_seconds = np.floor(seconds / unit) * unit
        is_truncated = seconds == truncated_seconds
        if is_truncated.any() and not is_truncated.all():
            exact_rows = rows.assign(seconds=truncated_seconds)[~is_truncated]
            pairings.append(_pair_one_to_one(rows[is_truncated], exact_rows, columns))
    return max(pairings, key=len)


def _occurrences_in_moment(rows: pd.DataFrame) -> pd.Series:
    """Count, for each row, the rows of its moment with the same item and skill, itself included."""
    return rows.groupby(_QUESTION_IN_MOMENT, sort=False)["correct"].transform("size")


def _no_pairs() -> pd.Series:
    return pd.Series([], index=pd.Index([], dtype=int), dtype=int)


def _pair_with_first_equal(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Map each row to the first row that equals it in `columns`, leaving out those first rows."""
    first = rows.assign(row=rows.index).groupby(columns, sort=False)["row"].transform("first")
    return first[first != first.index]


def _pair_one_to_one(
    copies: pd.DataFrame, originals: pd.DataFrame, columns: list[str]
) -> pd.Series:
    """Map rows of `copies` to rows of `originals` that are equal in `columns`, using each once.

    Among equal rows, the nth copy gets the nth original. `columns` must include `item` and
    `seconds`. The result maps index labels of `copies` to those of `originals`.
    """
    # Few rows have a match, and numbering them all would be slow, so filter by hash first.
    original_hashes = pd.Index(row_hashes(originals, ["item", "seconds"]))
    originals = originals[original_hashes.isin(row_hashes(copies, ["item", "seconds"]))]
    pairs = _number_occurrences(copies, columns).merge(
        _number_occurrences(originals, columns),
        on=[*columns, "occurrence"],
        suffixes=("_of_copy", "_of_original"),
    )
    original_is_a_copy_itself = pairs["row_of_original"].isin(pairs["row_of_copy"])
    pairs = pairs[~original_is_a_copy_itself]
    return pd.Series(pairs["row_of_original"].to_numpy(), index=pairs["row_of_copy"].to_numpy())


def _number_occurrences(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Keep `columns`, and add `row` (the index) and `occurrence` (the equal rows before it)."""
    rows = rows[columns].dropna()
    return rows.assign(occurrence=rows.groupby(columns, sort=False).cumcount(), row=rows.index)


def _doubled_stretches(values: np.ndarray) -> list[tuple[int, int]]:
    """List the (start, length) of each stretch of `values` that equals the stretch just before it.

    The stretches do not overlap. For `A B C D E B C D E F`, the result is `[(5, 4)]`. Candidates
    are found cheaply, by short windows of values that recur, and are then compared in full.
    """
    candidates: set[tuple[int, int]] = set()
    for width in _OVERLAP_WINDOWS:
        if len(values) >= 2 * width:
            candidates.update(_candidate_stretches(values, width))

    stretches = []
    end_of_last = 0
    for start, length in sorted(candidates):
        stretch = values[start : start + length]
        if start >= end_of_last and np.array_equal(stretch, values[start - length : start]):
            stretches.append((start, length))
            end_of_last = start + length
    return stretches


def _candidate_stretches(values: np.ndarray, width: int) -> list[tuple[int, int]]:
    """List the (start, length) of stretches that may be doubled, judging by `width` values.

    If the window of `width` values at `start` last occurred `length` places earlier, a doubled
    stretch of that length may begin there.
    """
    windows = np.lib.stride_tricks.sliding_window_view(values, width)  # [windows, width]
    # `values` are uint64 hashes, so their sum with pseudo-random weights is a hash of the window.
    window_hashes = windows @ pd.util.hash_array(np.arange(1, width + 1))
    positions = np.arange(len(windows))
    # How far back the same window last occurred, or 0 if it never did.
    distances = pd.Series(positions).groupby(window_hashes).diff().fillna(0).to_numpy(int)
    has_several_values = (windows != windows[:, :1]).any(axis=1)  # `A A A A` may be retries.
    is_candidate = (distances >= width) & has_several_values

    # All the windows within a doubled stretch have the same distance. So in a run of equal
    # distances, a stretch can only begin at the first window, or a whole number of lengths later.
    begins_run = np.append(True, distances[1:] != distances[:-1])
    run_starts = np.flatnonzero(begins_run)[np.cumsum(begins_run) - 1]
    is_candidate &= (positions - run_starts) % np.maximum(distances, 1) == 0

    starts = np.flatnonzero(is_candidate)
    return list(zip(starts.tolist(), distances[starts].tolist(), strict=True))
