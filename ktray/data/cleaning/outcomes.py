"""Turn the column `correct`, which may hold words, scores or choices, into 1 (right) and 0 (wrong).

One of three rules applies:

- With `--correct-values`, the outcomes that it names are right.
- With `--pass-mark`, the scores that reach it are right.
- Otherwise scores must lie between 0 and 1, and only full credit is right.

A rule looks at the column's distinct `texts` and their numeric `scores`, and not at each row. A
word such as "yes" has the score inf, one such as "no" has −inf, and unknown text has NaN.

A log *for a trained model* is one that a model will predict or be evaluated on.
`reading.inferred_in_training` then holds what was inferred from that model's training data, and is
otherwise None. In such a log, either flag may be *remembered* from training instead of given by the
user. A remembered flag is dropped if it does not fit the log.

`reading.is_format_2` marks a log for a run that an earlier ktray stored (run format 1 or 2). It is
read by that version's rules, so that the run's results stay the same.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ktray.data.cleaning.log import Log, without_unused_categories
from ktray.data.readers.layouts import MOODLE_SCORES, MOODLE_UNGRADED
from ktray.data.readers.sample import EMPTY_CELL_SPELLINGS
from ktray.errors import InputError

_RIGHT_WORDS = "true t yes y correct right pass passed wahr ja vrai oui verdadero sí"
_WRONG_WORDS = "false f no n incorrect wrong fail failed hint falsch nein faux non falso"
# The scores are infinite, so that a word means the same under any pass mark.
_SCORE_OF_WORD = {
    **dict.fromkeys(_RIGHT_WORDS.split(), math.inf),
    **dict.fromkeys(_WRONG_WORDS.split(), -math.inf),
    **MOODLE_SCORES,
}
_BINARY_SCORES = (0, 1, math.inf, -math.inf)
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")  # 1,200 is either 1.2 or 1200.
_LARGEST_CODE = 9  # Two whole numbers up to this size may be codes, and not scores.
_OTHER_SCALE_RATIO = 5  # Scores this many times below a pass mark may be out of 10, not of 100.
_MAX_OUTCOMES_SHOWN = 6
_MAX_CHARACTERS_SHOWN = 30
_MAX_OUTCOMES_REMEMBERED = 100
_EMPTY_CHOICE = -2  # differs from −1, which `get_indexer` gives to a choice that is not found


def binary_outcomes(log: Log) -> np.ndarray:
    """Return [rows] int8: 1 for each right answer, and 0 for each wrong one.

    Moodle's ungraded rows are first dropped from the log.
    """
    _drop_ungraded_moodle_rows(log)
    log.frame["correct"] = without_unused_categories(log.frame["correct"].array)
    texts = log.frame["correct"].cat.categories.tolist()
    scores = np.array([_parse_score(text) for text in texts])

    _require_at_most_one_flag(log)
    _forget_correct_values_that_do_not_fit(log, texts, scores)
    if log.reading.correct_values:
        is_right = _grade_by_correct_values(log, texts)
    else:
        is_right = _grade_by_score(log, texts, scores)

    if log.reading.correct_values or log.reading.pass_mark is not None:
        # The model stores the wrong outcomes, to tell later whether a log is coded in the same way.
        lowest_first = np.argsort(scores, kind="stable")
        wrong_texts = [texts[index] for index in lowest_first if not is_right[index]]
        log.inferred_options = replace(
            log.inferred_options, wrong_outcomes=tuple(wrong_texts[:_MAX_OUTCOMES_REMEMBERED])
        )
    return is_right.astype(np.int8)[log.codes("correct")]


def match_outcomes(texts: Iterable[str], values: Iterable[str]) -> np.ndarray:
    """Mark the outcomes in `texts` that equal one of `values`. Case is ignored, and 1.0 is 1."""
    wanted = {_comparison_key(value) for value in values}
    return np.array([_comparison_key(text) in wanted for text in texts], dtype=bool)


def grade_choices(log: Log) -> None:
    """Replace the option that a student chose by "1" if it is the item's answer key, else by "0".

    The choices are in the column `correct`, and the keys in `key`, which is removed. A row without
    a key gets no outcome. Nor does a row without a choice, unless this kind of export counts a
    skipped question as wrong.
    """
    if "key" not in log.frame:
        raise InputError(
            f"{log.source} has the answers that were chosen, in {log.columns['correct']!r}, but "
            "not the right ones. Name the table of questions with --items."
        )
    distinct_keys = _normalise_choices(log.frame["key"].cat.categories).dropna().unique()
    choices = _encode_choices(log, "correct", distinct_keys)
    keys = _encode_choices(log, "key", distinct_keys)

    has_no_outcome = keys == _EMPTY_CHOICE
    if not log.first_file.layout.empty_choice_is_wrong:
        has_no_outcome |= choices == _EMPTY_CHOICE
    codes = (choices == keys).astype(np.int8)
    codes[has_no_outcome] = -1  # pandas' code for a missing value
    log.frame["correct"] = pd.Categorical.from_codes(codes, pd.Index(["0", "1"], dtype="str"))
    del log.frame["key"]


def _encode_choices(log: Log, role: str, distinct_keys: pd.Index) -> np.ndarray:
    """For each row, return the position in `distinct_keys` of its cell in the column `role`.

    A cell that is no item's answer key gets −1, and an empty cell `_EMPTY_CHOICE`.
    """
    texts = _normalise_choices(log.frame[role].cat.categories)
    position_of_text = np.where(texts.isna(), _EMPTY_CHOICE, distinct_keys.get_indexer(texts))
    return np.append(position_of_text, _EMPTY_CHOICE)[log.codes(role)]


def _normalise_choices(choices: pd.Index) -> pd.Index:
    """Lower the case of the choices, turn 60.0 into 60, and make placeholders such as NA missing.

    pandas writes 60.0 when it saves whole numbers in a column that has empty cells.
    """
    choices = choices.str.lower().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return choices.where(~choices.isin(EMPTY_CELL_SPELLINGS))


def _drop_ungraded_moodle_rows(log: Log) -> None:
    """Drop the rows with a state such as "todo" or "complete", if the log has Moodle's grades.

    In other logs, such a word may itself be a grade.
    """
    words = log.frame["correct"].cat.categories.str.lower()
    if words.isin(MOODLE_SCORES).any():
        is_ungraded = words.isin(MOODLE_UNGRADED) & ~match_outcomes(
            words, log.reading.correct_values
        )
        log.drop({"not graded": log.rows_with_category("correct", is_ungraded)})
        log.refuse_if_empty()


def _require_at_most_one_flag(log: Log) -> None:
    """Refuse a user who gives both --correct-values and --pass-mark.

    If one of them is only remembered, it is dropped, and the user's flag holds.
    """
    if log.reading.correct_values and log.reading.pass_mark is not None:
        log.reading = log.reading.without_remembered("correct_values", "pass_mark")
        if log.reading.correct_values and log.reading.pass_mark is not None:
            raise InputError("Give --correct-values or --pass-mark, and not both.")


def _forget_correct_values_that_do_not_fit(
    log: Log, texts: Sequence[str], scores: np.ndarray
) -> None:
    """Drop a remembered --correct-values if the outcomes are plain 0 and 1, unlike training's.

    A model may be trained on a log in which 2 means right, and then be given the 0s and 1s that
    `ktray data convert` writes.
    """
    if "correct_values" not in log.reading.remembered:
        return
    are_binary = np.isin(scores, _BINARY_SCORES).all()
    if are_binary and not _outcomes_are_coded_as_in_training(log, texts):
        log.reading = log.reading.without_remembered("correct_values")


def _outcomes_are_coded_as_in_training(log: Log, texts: Sequence[str]) -> bool:
    """Tell whether the outcomes come from the same column as in training, with the same values."""
    reading = log.reading
    # None for a file without a header, such as one that has three lines for each student.
    column = log.first_file.columns.get("correct")
    training = reading.inferred_in_training
    if training is None:
        # Only the flags are remembered, so the values cannot be compared. The column is taken to be
        # the same if there is no header, or if --correct-column names it. But a column called
        # "correct" may have been written by `ktray data convert`, which recodes it as 0 and 1.
        is_same_column = column is None or reading.correct_column is not None
        return is_same_column and column != "correct"
    if training.outcome_column != column:
        return False
    training_outcomes = (*reading.correct_values, *training.wrong_outcomes)
    return bool(match_outcomes(texts, training_outcomes).all())


def _grade_by_correct_values(log: Log, texts: Sequence[str]) -> np.ndarray:
    """Mark the distinct outcomes that --correct-values names. Refuse a flag that names none."""
    is_right = match_outcomes(texts, log.reading.correct_values)
    if not is_right.any() and not _may_have_no_right_answer(log, texts):
        raise InputError(
            f"--correct-values is {','.join(log.reading.correct_values)}, but the outcomes in "
            f"{log.source} are {_format_outcomes(texts)}. Name those that count as right."
        )
    _note_right_and_wrong(log, texts, is_right)
    return is_right


def _may_have_no_right_answer(log: Log, texts: Sequence[str]) -> bool:
    """Tell whether it is believable that --correct-values matches no outcome of this log.

    A few rows for a trained model may well all be wrong. That is believed if training saw the same
    wrong outcomes, or if the user has given the flag again.
    """
    training = log.reading.inferred_in_training
    if training is None:
        return False
    flag_was_given_again = "correct_values" not in log.reading.remembered
    return flag_was_given_again or bool(match_outcomes(texts, training.wrong_outcomes).all())


def _grade_by_score(log: Log, texts: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Mark the distinct outcomes that reach --pass-mark, or without that flag full credit."""
    _refuse_outcomes(
        log,
        np.isnan(scores),
        "is neither a number nor a word such as true or false. Name the right outcomes with "
        "--correct-values, check --correct-column, or empty such cells to drop their rows.",
    )
    _check_pass_mark_is_reached(log, scores.max())
    if log.reading.pass_mark is None:
        return _grade_by_full_credit(log, texts, scores)
    return _grade_by_pass_mark(log, texts, scores, log.reading.pass_mark)


def _grade_by_full_credit(log: Log, texts: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Mark the distinct outcomes that have full credit. Partial credit counts as wrong."""
    _refuse_scores_outside_0_to_1(log, texts, scores)
    is_right = scores >= 1
    is_partial = (scores > 0) & (scores < 1)

    # Training data must have a right answer, but a small log to be scored may have none.
    needs_a_right_answer = not log.is_for_trained_model and not log.reading.is_format_2
    if needs_a_right_answer and not is_right.any():
        _refuse_outcomes(
            log,
            is_partial,
            "is partial credit, and no answer has full credit. Give the lowest right score with "
            "--pass-mark, or name the right outcomes with --correct-values.",
        )
    partial_row_count = np.count_nonzero(log.rows_with_category("correct", is_partial))
    if partial_row_count:
        log.notes.append(
            f"{partial_row_count:,} rows have partial credit, which counts as wrong. --pass-mark "
            "changes that."
        )
    return is_right


def _refuse_scores_outside_0_to_1(log: Log, texts: Sequence[str], scores: np.ndarray) -> None:
    """Refuse a score below 0 or above 1, and advise the flag that would suit the outcomes."""
    is_outside = np.isfinite(scores) & ((scores < 0) | (scores > 1))
    if not is_outside.any():
        return
    if (scores[is_outside] == -1).all():  # It may mean no response, which needs other advice.
        _refuse_minus_one(log, scores)

    advice = (
        f"The outcomes are {_format_outcomes(texts)}. Name the right ones with --correct-values"
    )
    # No pass mark is advised for two codes: where 1 is right and 2 wrong, any would invert them.
    are_small_whole_numbers = np.isin(abs(scores), range(_LARGEST_CODE + 1)).all()
    may_be_codes = are_small_whole_numbers and len(set(scores)) <= 2
    if not may_be_codes:
        advice += ". Or, if a higher score is better, give the lowest right one with --pass-mark"
    _refuse_outcomes(log, is_outside, f"is not between 0 and 1. {advice}.")


def _grade_by_pass_mark(
    log: Log, texts: Sequence[str], scores: np.ndarray, pass_mark: float
) -> np.ndarray:
    """Mark the distinct outcomes that reach `pass_mark`. Refuse those whose meaning is in doubt."""
    has_ambiguous_comma = np.array([bool(_AMBIGUOUS_COMMA.fullmatch(text)) for text in texts])
    # "1,200" was parsed as 1.2. If its comma separates thousands, it is 1000 times that.
    passes_only_as_thousands = (scores < pass_mark) & (scores * 1000 >= pass_mark)
    _refuse_outcomes(
        log,
        has_ambiguous_comma & passes_only_as_thousands,
        "passes if its comma separates thousands, and fails if it is a decimal comma. "
        "Write the scores without commas.",
    )
    if pass_mark > 0 and _minus_one_may_mean_no_response(log, scores):
        _refuse_minus_one(log, scores)

    is_right = scores >= pass_mark
    # A long list of scores is worth showing only if none of them passes.
    if len(texts) <= _MAX_OUTCOMES_SHOWN or not is_right.any():
        _note_right_and_wrong(log, texts, is_right)
    return is_right


def _minus_one_may_mean_no_response(log: Log, scores: np.ndarray) -> bool:
    """Tell whether −1 may be a code for no response, and not the lowest score of a scale.

    It is taken for a score if there are other negative scores, or if it is the only way to be
    wrong, as in a log of −1 and 1. Beside 0 and 1, it may be a code.
    """
    training = log.reading.inferred_in_training
    was_a_score_in_training = (
        training is not None and match_outcomes(training.wrong_outcomes, ["-1"]).any()
    )
    if was_a_score_in_training or log.reading.is_format_2:
        return False
    is_the_only_negative = set(scores[scores < 0]) == {-1}
    other_scores = set(scores[scores >= 0])
    others_include_a_wrong_score = 0 in other_scores or len(other_scores) > 1
    return is_the_only_negative and others_include_a_wrong_score


def _check_pass_mark_is_reached(log: Log, highest_score: float) -> None:
    """Refuse a pass mark above 1 that no score reaches, since every answer would count as wrong.

    There are two exceptions, both in a log for a trained model. Scores from the column that it was
    trained on may really all fail. And for other scores of at most 1, a remembered pass mark does
    not apply, and is dropped.
    """
    reading = log.reading
    pass_mark = reading.pass_mark
    if pass_mark is None or pass_mark <= max(1, highest_score):
        return
    fault = (
        f"--pass-mark is {pass_mark:g}, but the highest score in {log.source} is "
        f"{highest_score:g}, so every answer would count as wrong. Name the right outcomes with "
        "--correct-values, or give another pass mark."
    )
    is_remembered = "pass_mark" in reading.remembered
    column = log.first_file.columns.get("correct")
    is_column_of_training = (
        reading.inferred_in_training is not None
        and reading.inferred_in_training.outcome_column == column
    )
    # `ktray data convert` writes a column "correct" that is already graded as 0 and 1.
    may_be_from_convert = column == "correct" and highest_score <= 1

    if is_column_of_training and not may_be_from_convert:
        # All the answers may really be wrong, so the log is accepted. But scores far below a
        # remembered pass mark may be out of 10 and not of 100, so the user must confirm the mark.
        may_be_another_scale = 0 < highest_score < pass_mark / _OTHER_SCALE_RATIO
        if is_remembered and may_be_another_scale and not reading.is_format_2:
            raise InputError(f"{fault} If all are wrong, give --pass-mark {pass_mark:g}.")
    elif is_remembered and highest_score <= 1:
        log.reading = reading.without_remembered("pass_mark")
    else:
        raise InputError(f"{fault} A score such as 80% counts as 0.8.")


def _parse_score(text: str) -> float:
    """Read an outcome as a number: "0,5" is 0.5, "80%" is 0.8, "yes" is inf, and "abc" is NaN."""
    word = text.casefold()
    if word in _SCORE_OF_WORD:
        return _SCORE_OF_WORD[word]
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return math.nan
    if not math.isfinite(number):
        return math.nan
    return number / 100 if text.endswith("%") else number


def _comparison_key(text: str) -> float | str:
    """Return an outcome's number if it is written as one, and else its text in lower case."""
    word = text.strip().casefold()
    score = _parse_score(word)
    is_number = math.isfinite(score) and word not in _SCORE_OF_WORD
    return score if is_number else word


def _refuse_outcomes(log: Log, is_faulty: np.ndarray, fault: str) -> None:
    """Raise an InputError for the first row with a faulty outcome, if there is such a row.

    `is_faulty` is a mask over the distinct outcomes. `fault` completes "the outcome 'x' ...".
    """
    faulty_rows = np.flatnonzero(log.rows_with_category("correct", is_faulty))
    if faulty_rows.size:
        row = faulty_rows[0]
        outcome = log.frame["correct"].iloc[row]
        raise InputError(f"{log.locate_row(row)}: the outcome {outcome!r} {fault}")


def _refuse_minus_one(log: Log, scores: np.ndarray) -> None:
    """Refuse the first row with the score −1, which may mean either no response or a wrong one."""
    _refuse_outcomes(
        log,
        scores == -1,
        "may mean no response, as in pyBKT. If so, empty such cells to drop their rows. If it "
        "means a wrong answer, name the right outcomes with --correct-values, or write 0 for it.",
    )


def _note_right_and_wrong(log: Log, texts: Sequence[str], is_right: np.ndarray) -> None:
    """Tell the user which of the distinct outcomes count as right, and which as wrong."""
    outcomes = np.array(texts, dtype=object)
    right = _format_outcomes(outcomes[is_right].tolist())
    wrong = _format_outcomes(outcomes[~is_right].tolist())
    log.notes.append(f"Outcomes that count as right: {right}. As wrong: {wrong}.")


def _format_outcomes(texts: Sequence[str]) -> str:
    """List the first few outcomes for a message, and count the rest."""
    if not texts:
        return "none"
    shown = ", ".join(repr(text[:_MAX_CHARACTERS_SHOWN]) for text in texts[:_MAX_OUTCOMES_SHOWN])
    if len(texts) > _MAX_OUTCOMES_SHOWN:
        return f"{shown} and {len(texts) - _MAX_OUTCOMES_SHOWN:,} more"
    return shown
