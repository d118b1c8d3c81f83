"""The ways in which one answer comes to be stored more than once.

Each function takes rows from `coded_rows`, and returns a series that leads from the index of each
suspected copy to the index of its original. With `match=[]` it does not look at outcomes, so they
can be used to judge it. With `match=["correct"]` it pairs only rows of equal outcome, to be merged.
"""

import numpy as np
import pandas as pd

from ktray.data.cleaning.leaks.coded_rows import as_previous, row_hashes

_QUESTION = ["moment", "item", "skill"]
_QUARTER_HOUR = 900  # seconds
_LARGEST_OFFSET = 14 * 3600
_CUT_TO = (1, 60, 86_400)
_SHORTEST_OVERLAPS = (4, 16)  # rows; the longer one serves where few questions come again and again


def same_question(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find rows that repeat a question within one moment."""
    return _originals(rows, [*_QUESTION, *match])


def same_as_previous(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find rows that repeat the question of the row before them."""
    begins_run = ~as_previous(rows, _QUESTION)
    return _originals(rows.assign(run=np.cumsum(begins_run)), ["run", *match])


def other_skill(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find a row for each skill of an item.

    The second row of one skill goes with the second of another, so retries stay apart.
    """
    rows = rows[rows["item"] >= 0]
    answer = ["moment", "item", *match]
    attempt = rows.groupby([*answer, "skill"], sort=False).cumcount()
    return _originals(rows.assign(attempt=attempt), [*answer, "attempt"])


def other_skill_once(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find the copies of `other_skill` that no retry can be mistaken for."""
    attempts = rows.groupby(_QUESTION, sort=False)["correct"].transform("size")
    return other_skill(rows[attempts == 1], match)


def other_skill_next(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find the copies of `other_skill` that stand together."""
    begins_run = ~as_previous(rows, ["moment", "item"])
    return other_skill(rows.assign(moment=np.cumsum(begins_run)), match)


def whole_moment(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find moments in which every question stands twice, or three times, in any order."""
    counts = rows.groupby(_QUESTION, sort=False)["correct"].transform("size").to_numpy()
    starts = np.flatnonzero(~as_previous(rows, ["moment"]))
    lengths = np.diff(starts, append=len(rows))
    layers = np.repeat(np.gcd.reduceat(counts, starts), lengths)
    has_several_questions = counts < np.repeat(lengths, lengths)
    rows = rows.assign(layers=layers)[(layers > 1) & has_several_questions]

    attempt = rows.groupby([*_QUESTION, *match], sort=False).cumcount() // rows["layers"]
    return _originals(rows.assign(attempt=attempt), [*_QUESTION, *match, "attempt"])


def whole_moment_once(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find the copies of `whole_moment` that no retry can be mistaken for."""
    originals = whole_moment(rows, match)
    question = rows.groupby(_QUESTION, sort=False).ngroup()
    retried = question[originals.unique()].duplicated(keep=False)
    return originals[~retried[originals].to_numpy()]


def overlap(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find a stretch of questions that comes again at once, as where two exports overlap."""
    questions = row_hashes(rows, _QUESTION)
    original = np.arange(len(rows))
    for start, length in _repeated_stretches(questions):
        original[start : start + length] = original[start - length : start]

    is_copy = original != np.arange(len(rows))
    for column in match:
        values = rows[column].to_numpy()
        is_copy &= values == values[original]
    return pd.Series(rows.index[original[is_copy]], rows.index[is_copy])


def alike_skills(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find skills that occur at just the same moments, equally often. They stand in for an item."""
    fingerprints = pd.Series(row_hashes(rows, ["moment"]), rows.index).groupby(rows["skill"])
    families, _ = pd.factorize(fingerprints.transform("sum"))
    return other_skill(rows.assign(item=families), match)


def other_zone(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find questions that come again after one exact offset, as between two time zones.

    This and `cut_time` need the column `seconds`.
    """
    question = ["student", "item", "skill"]
    lags = rows.groupby(question, sort=False)["seconds"].diff()
    offsets = lags[(lags > 0) & (lags <= _LARGEST_OFFSET) & (lags % _QUARTER_HOUR == 0)]
    if offsets.empty:
        return _no_pairs()
    earlier = rows.assign(seconds=rows["seconds"] - offsets.mode().iloc[0])
    return _pairs(earlier, rows, [*question, "seconds", *match])


def cut_time(rows: pd.DataFrame, match: list[str]) -> pd.Series:
    """Find questions that stand once with an exact time, and once with that time cut short."""
    seconds = rows["seconds"].to_numpy()
    pairs_by_unit = [_no_pairs()]
    for unit in _CUT_TO:
        cut_seconds = np.floor(seconds / unit) * unit
        is_cut = seconds == cut_seconds
        if is_cut.any() and not is_cut.all():
            exact = rows.assign(seconds=cut_seconds)[~is_cut]
            pairs_by_unit.append(
                _pairs(rows[is_cut], exact, ["student", "item", "skill", "seconds", *match])
            )
    return max(pairs_by_unit, key=len)


def _pairs(copies: pd.DataFrame, originals: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Lead from each of `copies` to its own one of `originals` that is equal in these columns."""
    # Few rows have a match, and numbering them all would be slow.
    hashes = pd.Index(row_hashes(originals, ["item", "seconds"]))
    originals = originals[hashes.isin(row_hashes(copies, ["item", "seconds"]))]
    pairs = _numbered(copies, columns).merge(_numbered(originals, columns), on=[*columns, "turn"])
    pairs = pairs[~pairs["row_y"].isin(pairs["row_x"])]  # An original is no copy itself.
    return pd.Series(pairs["row_y"].to_numpy(), pairs["row_x"].to_numpy())


def _numbered(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Keep these columns, and add `row` and `turn`, which counts the equal rows before it."""
    rows = rows[columns].dropna()
    return rows.assign(turn=rows.groupby(columns, sort=False).cumcount(), row=rows.index)


def _no_pairs() -> pd.Series:
    return pd.Series([], index=pd.Index([], dtype=int), dtype=int)


def _originals(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Lead from each row to the first that equals it in these columns, if that is another."""
    first = rows.assign(row=rows.index).groupby(columns, sort=False)["row"].transform("first")
    return first[first != first.index]


def _repeated_stretches(values: np.ndarray) -> list[tuple[int, int]]:
    """List the start and length of each stretch that equals the stretch just before it."""
    positions = pd.Series(np.arange(len(values)))
    suspects: set[tuple[int, int]] = set()
    for width in _SHORTEST_OVERLAPS:
        if len(values) < 2 * width:
            continue
        windows = np.lib.stride_tricks.sliding_window_view(values, width)
        fingerprints = windows @ pd.util.hash_array(np.arange(1, width + 1))
        distances = positions[: len(windows)].groupby(fingerprints).diff().fillna(0).to_numpy(int)
        is_suspect = (distances >= width) & (windows != windows[:, :1]).any(axis=1)
        # Within a repeated stretch the distance stays the same, so only every period is checked.
        begins = np.append(True, distances[1:] != distances[:-1])
        since = np.arange(len(windows)) - np.flatnonzero(begins)[np.cumsum(begins) - 1]
        is_suspect &= since % np.maximum(distances, 1) == 0
        starts = np.flatnonzero(is_suspect)
        suspects.update(zip(starts.tolist(), distances[starts].tolist(), strict=True))

    stretches = []
    end = 0
    for start, length in sorted(suspects):
        stretch = values[start : start + length]
        if start >= end and np.array_equal(stretch, values[start - length : start]):
            stretches.append((start, length))
            end = start + length
    return stretches
