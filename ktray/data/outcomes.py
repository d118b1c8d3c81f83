"""From words and scores to right and wrong."""

import math
import re

import numpy as np

from ktray.data.log import Log
from ktray.errors import InputError

EMPTY = ("na", "n/a", "nan", "nat", "null", "none", "#n/a", "\\n", ".", "-")
_RIGHT = "true t yes y correct right pass passed wahr ja vrai oui verdadero sí"
_WRONG = "false f no n incorrect wrong fail failed hint falsch nein faux non falso"
# Infinite scores, so that a word means the same under any pass mark.
_WORDS = dict.fromkeys(_RIGHT.split(), math.inf) | dict.fromkeys(_WRONG.split(), -math.inf)
_PERHAPS_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def outcomes(log: Log, pass_mark: float | None) -> np.ndarray:
    """[rows] int8, for a log whose rows all have an outcome."""
    texts, codes = log.frame["correct"].cat.categories.tolist(), log.codes("correct")
    scores = np.array([_score(text) for text in texts])

    def refuse(faulty: np.ndarray, why: str) -> None:
        for row in np.flatnonzero(log.where("correct", faulty))[:1]:
            raise InputError(f"{log.place(row)}: the outcome {texts[codes[row]]!r} {why}")

    refuse(
        np.isnan(scores),
        "is neither a number nor a word such as true or false. Check --correct-column, or empty "
        "such cells to drop their rows.",
    )
    if pass_mark is None:
        refuse(
            np.isfinite(scores) & ((scores < 0) | (scores > 1)),
            "is not between 0 and 1. Give the lowest score that counts as correct with "
            "--pass-mark, or check --correct-column.",
        )
        _note_partial_credit(log, (scores > 0) & (scores < 1))
    else:
        is_grouped = np.array([bool(_PERHAPS_THOUSANDS.fullmatch(text)) for text in texts])
        refuse(
            is_grouped & (scores < pass_mark) & (scores * 1000 >= pass_mark),
            "passes if its comma separates thousands, and fails if it is a decimal comma. "
            "Write the scores without commas.",
        )
        if not pass_mark <= max(1, np.nanmax(scores)):
            _doubt_pass_mark(log, pass_mark, np.nanmax(scores))
    return (scores >= (1 if pass_mark is None else pass_mark)).astype(np.int8)[codes]


def _doubt_pass_mark(log: Log, pass_mark: float, highest: float) -> None:
    """Nobody passes: a mistake in a whole log, but not in a few rows that are to be scored."""
    doubt = f"--pass-mark is {pass_mark:g}, but the highest score in {log.source} is {highest:g}."
    column = log.parts[0].records.columns.get("correct")
    is_converted = column == "correct" and highest <= 1
    if log.follows is None or log.follows.outcome_column != column or is_converted:
        raise InputError(f"{doubt} A score such as 80% counts as 0.8.")
    log.warnings.append(f"{doubt} Every answer counts as wrong.")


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


def _note_partial_credit(log: Log, is_partial: np.ndarray) -> None:
    if rows := np.count_nonzero(log.where("correct", is_partial)):
        log.warnings.append(
            f"{rows:,} rows have partial credit, which counts as wrong. --pass-mark changes that."
        )
