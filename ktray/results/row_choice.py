"""Find the rows of a table that the flags --rows and --against name.

`rows` always has a leaderboard row for each model of each run, with two further columns: the
`label` of its row in the table, such as "dkt (dropout=0.0)", and its `name`, which is RUN/MODEL.
"""

import re

import pandas as pd

from ktray.data.natural_order import natural_key
from ktray.errors import InputError
from ktray.models.registry import BASELINE, ENSEMBLE, row_name


def labels_in_order(rows: pd.DataFrame) -> list[str]:
    """List the labels: the baseline, then the single models by name, and then the ensembles."""
    baselines = set(rows.loc[rows["model"] == BASELINE, "label"])
    ensembles = set(rows.loc[rows["model"] == ENSEMBLE, "label"])
    singles = set(rows["label"]) - baselines - ensembles
    labels = []
    for group in (baselines, singles, ensembles):
        labels += sorted(sorted(group), key=natural_key)
    return labels


def choose_labels(rows: pd.DataFrame, names: str) -> list[str]:
    """List the labels that --rows names, in its order. A model's name gives all of its labels."""
    labels = []
    # A label may hold commas itself, so the longest run of pieces that names a row is taken.
    pieces = names.split(",")
    while pieces:
        for length in range(len(pieces), 0, -1):
            matches = find_rows(rows, ",".join(pieces[:length]))
            if not matches.empty:
                break
        if matches.empty:
            # The unknown name ends at the first comma outside brackets.
            unknown, *_ = re.split(r",(?![^(]*\))", ",".join(pieces))
            raise unknown_row_error(rows, "--rows", unknown)
        labels += labels_in_order(matches)
        pieces = pieces[length:]
    return list(dict.fromkeys(labels))


def find_rows(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows that `name` means: as a label, or else as RUN/MODEL, or else as a model.

    A model may also be written as --model takes it, such as `DKT` or `pykt:dkt+`.
    """
    typed = name.strip()
    with_row_names = re.sub(r"[^\s/,]+", lambda word: row_name(word[0]), typed)
    for spelling in (typed, with_row_names, with_row_names.lower()):
        for column in ("label", "name", "model"):
            is_match = rows[column].map(_tight_commas) == _tight_commas(spelling)
            if is_match.any():
                return rows[is_match]
    return rows[:0]


def unknown_row_error(rows: pd.DataFrame, flag: str, name: str) -> InputError:
    """Build the error for a name that means none of the rows, which lists those that there are."""
    choices = "; ".join(labels_in_order(rows))
    shown_name = name.strip() or '""'
    return InputError(f"{flag} {shown_name} names no tested model. Choose from {choices}.")


def _tight_commas(text: str) -> str:
    return text.replace(", ", ",")
