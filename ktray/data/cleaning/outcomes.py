"""From words and scores to right and wrong."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log, without_unused
from ktray.data.readers.layouts import MOODLE_SCORES, MOODLE_UNGRADED
from ktray.data.readers.sample import EMPTY
from ktray.errors import InputError

_RIGHT = "true t yes y correct right pass passed wahr ja vrai oui verdadero sí"
_WRONG = "false f no n incorrect wrong fail failed hint falsch nein faux non falso"
# Infinite scores, so that a word means the same under any pass mark.
_WORDS = dict.fromkeys(_RIGHT.split(), math.inf) | dict.fromkeys(_WRONG.split(), -math.inf)
_WORDS |= MOODLE_SCORES
_PERHAPS_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_LARGEST_CODE = 9
_OTHER_SCALE = 5  # Scores this many times below a pass mark may be out of 1 or 10, not of 100.
_MOST_SHOWN = 6
_MOST_REMEMBERED = 100


def outcomes(log: Log) -> np.ndarray:
    """Mark each row right or wrong, as [rows] int8. Moodle's ungraded rows are dropped first."""
    _drop_ungraded(log)
    log.frame["correct"] = without_unused(log.frame["correct"].array)
    texts = log.frame["correct"].cat.categories.tolist()
    scores = np.array([_score(text) for text in texts])
    _choose_rule(log, texts, scores)
    if log.reading.correct_values:
        is_right = _by_correct_values(log, texts)
    else:
        _refuse(
            log,
            np.isnan(scores),
            "is neither a number nor a word such as true or false. Name the right outcomes with "
            "--correct-values, check --correct-column, or empty such cells to drop their rows.",
        )
        _check_that_some_pass(log, scores.max())
        if log.reading.pass_mark is None:
            is_right = _by_full_credit(log, texts, scores)
        else:
            is_right = _by_pass_mark(log, texts, scores, log.reading.pass_mark)
    if log.reading.correct_values or log.reading.pass_mark is not None:
        wrong = [texts[at] for at in np.argsort(scores, kind="stable") if not is_right[at]]
        log.sets = replace(log.sets, wrong_outcomes=tuple(wrong[:_MOST_REMEMBERED]))
    return is_right.astype(np.int8)[log.codes("correct")]


def are_among(texts: Iterable[str], values: Iterable[str]) -> np.ndarray:
    """Mark the outcomes that are among `values`. Case does not matter, and 1.0 is 1."""
    wanted = set(map(_comparable, values))
    return np.array([_comparable(text) in wanted for text in texts], dtype=bool)


def mark_choices(log: Log) -> None:
    """Turn the answers that were chosen into outcomes, by the key."""
    if "key" not in log.frame:
        raise InputError(
            f"{log.source} has the answers that were chosen, in {log.columns['correct']!r}, but "
            "not the right ones. Name the table of questions with --items."
        )
    chosen, keys = (_plain(log.frame[role].cat.categories) for role in ("correct", "key"))
    texts = keys.dropna().unique()
    # An empty cell is −2, and a choice that is no item's key is −1.
    choice, key = (
        np.append(np.where(names.isna(), -2, texts.get_indexer(names)), -2)[log.codes(role)]
        for role, names in (("correct", chosen), ("key", keys))
    )
    is_open = key == -2
    if not log.parts[0].records.layout.empty_choice_is_wrong:
        is_open |= choice == -2
    marks = np.where(is_open, -1, choice == key).astype(np.int8)
    log.frame["correct"] = pd.Categorical.from_codes(marks, pd.Index(["0", "1"], dtype="str"))
    del log.frame["key"]


def _plain(choices: pd.Index) -> pd.Index:
    """60.0 is 60, in a column that pandas has saved with gaps."""
    choices = choices.str.lower().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return choices.where(~choices.isin(EMPTY))


def _drop_ungraded(log: Log) -> None:
    """Drop Moodle's steps without a grade. Elsewhere, a word such as "complete" may be a grade."""
    words = log.frame["correct"].cat.categories.str.lower()
    if words.isin(MOODLE_SCORES).any():
        is_ungraded = words.isin(MOODLE_UNGRADED) & ~are_among(words, log.reading.correct_values)
        log.drop({"not graded": log.where("correct", is_ungraded)})


def _choose_rule(log: Log, texts: Sequence[str], scores: np.ndarray) -> None:
    """Leave one of --correct-values and --pass-mark: a flag, or a remembered one that fits."""
    if log.reading.correct_values and log.reading.pass_mark is not None:
        log.reading = log.reading.forgetting("correct_values", "pass_mark")
    reading = log.reading
    if reading.correct_values and reading.pass_mark is not None:
        raise InputError("Give --correct-values or --pass-mark, and not both.")
    if "correct_values" not in reading.remembered:
        return
    column = log.parts[0].records.columns.get("correct")
    is_plain = np.isin(scores, [0, 1, math.inf, -math.inf]).all()
    if reading.follows is None:
        is_same_column = column is None or reading.correct_column is not None
        are_as_in_training = is_same_column and column != "correct"
    else:
        trained = (*reading.correct_values, *reading.follows.wrong_outcomes)
        is_same_column = reading.follows.outcome_column == column
        are_as_in_training = is_same_column and bool(are_among(texts, trained).all())
    if is_plain and not are_as_in_training:
        log.reading = reading.forgetting("correct_values")


def _by_correct_values(log: Log, texts: Sequence[str]) -> np.ndarray:
    reading = log.reading
    is_right = are_among(texts, reading.correct_values)
    # A few rows to be scored may well all be wrong, in the ways that training saw.
    were_wrong = are_among(texts, reading.follows.wrong_outcomes if reading.follows else ())
    is_confirmed = reading.follows is not None and "correct_values" not in reading.remembered
    if not (is_right.any() or were_wrong.all() or is_confirmed):
        raise InputError(
            f"--correct-values is {','.join(reading.correct_values)}, but the outcomes in "
            f"{log.source} are {_shown(texts)}. Name those that count as right."
        )
    _note_right_and_wrong(log, texts, is_right)
    return is_right


def _by_full_credit(log: Log, texts: Sequence[str], scores: np.ndarray) -> np.ndarray:
    is_outside = np.isfinite(scores) & ((scores < 0) | (scores > 1))
    if (scores[is_outside] == -1).all():
        _refuse_minus_one(log, is_outside)
    # No pass mark is advised for two codes: where 1 is right and 2 wrong, any would invert them.
    are_codes = len(set(scores)) <= 2 and np.isin(abs(scores), range(_LARGEST_CODE + 1)).all()
    advice = f"The outcomes are {_shown(texts)}. Name the right ones with --correct-values"
    if not are_codes:
        advice += ". Or, if a higher score is better, give the lowest right one with --pass-mark"
    _refuse(log, is_outside, f"is not between 0 and 1. {advice}.")

    is_partial = (scores > 0) & (scores < 1)
    is_right = scores >= 1
    if not (is_right.any() or log.reading.follows is not None or log.reading.is_format_2):
        _refuse(
            log,
            is_partial,
            "is partial credit, and no answer has full credit. Give the lowest right score with "
            "--pass-mark, or name the right outcomes with --correct-values.",
        )
    partial_rows = np.count_nonzero(log.where("correct", is_partial))
    if partial_rows:
        log.notes.append(
            f"{partial_rows:,} rows have partial credit, which counts as wrong. --pass-mark "
            "changes that."
        )
    return is_right


def _by_pass_mark(
    log: Log, texts: Sequence[str], scores: np.ndarray, pass_mark: float
) -> np.ndarray:
    is_grouped = np.array([bool(_PERHAPS_THOUSANDS.fullmatch(text)) for text in texts])
    _refuse(
        log,
        is_grouped & (scores < pass_mark) & (scores * 1000 >= pass_mark),
        "passes if its comma separates thousands, and fails if it is a decimal comma. "
        "Write the scores without commas.",
    )
    if pass_mark > 0 and _minus_one_stands_apart(log, scores):
        _refuse_minus_one(log, scores == -1)
    is_right = scores >= pass_mark
    if len(texts) <= _MOST_SHOWN or not is_right.any():
        _note_right_and_wrong(log, texts, is_right)
    return is_right


def _minus_one_stands_apart(log: Log, scores: np.ndarray) -> bool:
    """Tell whether −1 may be a code for no response, and not the lowest score of a scale."""
    follows = log.reading.follows
    was_a_score = follows is not None and are_among(follows.wrong_outcomes, ["-1"]).any()
    if was_a_score or log.reading.is_format_2:
        return False
    is_only_negative = set(scores[scores < 0]) == {-1}
    other_scores = set(scores[scores >= 0])
    return is_only_negative and (0 in other_scores or len(other_scores) > 1)


def _check_that_some_pass(log: Log, highest: float) -> None:
    """Refuse a pass mark that no score reaches, unless it was given for rows to be scored."""
    reading = log.reading
    if reading.pass_mark is None or reading.pass_mark <= max(1, highest):
        return
    column = log.parts[0].records.columns.get("correct")
    is_converted = column == "correct" and highest <= 1
    is_remembered = "pass_mark" in reading.remembered
    is_trained_column = reading.follows is not None and reading.follows.outcome_column == column
    fault = (
        f"--pass-mark is {reading.pass_mark:g}, but the highest score in {log.source} is "
        f"{highest:g}, so every answer would count as wrong. Name the right outcomes with "
        "--correct-values, or give another pass mark."
    )
    if is_trained_column and not is_converted:
        may_be_another_scale = 0 < highest < reading.pass_mark / _OTHER_SCALE
        if is_remembered and may_be_another_scale and not reading.is_format_2:
            raise InputError(f"{fault} If all are wrong, give --pass-mark {reading.pass_mark:g}.")
    elif is_remembered and highest <= 1:
        log.reading = reading.forgetting("pass_mark")
    else:
        raise InputError(f"{fault} A score such as 80% counts as 0.8.")


def _score(text: str) -> float:
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return math.nan
    if not math.isfinite(number):
        return math.nan
    return number / 100 if text.endswith("%") else number


def _comparable(text: str) -> float | str:
    word = text.strip().casefold()
    score = _score(word)
    return score if math.isfinite(score) and word not in _WORDS else word


def _refuse(log: Log, is_faulty: np.ndarray, why: str) -> None:
    """Stop at the first row whose outcome is among the marked ones, if there is one."""
    rows = np.flatnonzero(log.where("correct", is_faulty))
    if rows.size:
        outcome = log.frame["correct"].iloc[rows[0]]
        raise InputError(f"{log.place(rows[0])}: the outcome {outcome!r} {why}")


def _refuse_minus_one(log: Log, is_minus_one: np.ndarray) -> None:
    _refuse(
        log,
        is_minus_one,
        "may mean no response, as in pyBKT. If so, empty such cells to drop their rows. If it "
        "means a wrong answer, name the right outcomes with --correct-values, or write 0 for it.",
    )


def _note_right_and_wrong(log: Log, texts: Sequence[str], is_right: np.ndarray) -> None:
    outcomes = np.array(texts, dtype=object)
    right = _shown(outcomes[is_right].tolist())
    wrong = _shown(outcomes[~is_right].tolist())
    log.notes.append(f"Outcomes that count as right: {right}. As wrong: {wrong}.")


def _shown(texts: Sequence[str]) -> str:
    shown = ", ".join(repr(text[:30]) for text in texts[:_MOST_SHOWN]) or "none"
    if len(texts) > _MOST_SHOWN:
        return f"{shown} and {len(texts) - _MOST_SHOWN:,} more"
    return shown
