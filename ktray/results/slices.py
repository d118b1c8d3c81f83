"""Build slices.csv: each model's scores on the hard parts of the test, and on each group of --by.

A *slice* is a mask over the scored test responses. `--by school` makes a *group* of each value in
the log's column `school`. A group is a slice that is also compared with the other groups.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.natural_order import natural_key
from ktray.data.split import FINAL_FOLD, TEST
from ktray.results.first_attempts import is_retry
from ktray.results.scores import student_codes
from ktray.results.statistics import FEWEST_STUDENTS, bootstrap_aucs, group_gaps, interval
from ktray.sequences.encoded import EncodedDataset
from ktray.training import metrics

COLUMNS = (
    "model", "slice", "responses", "auc", "auc_low", "auc_high", "log_loss", "students",
    "calibration_error", "overprediction", "groups", "gap", "gap_low", "gap_high", "p_holm",
)  # fmt: skip
_RARE_BELOW = 10  # training responses of an item
_FEWEST_RESPONSES = 100  # of a group that gets its own row
_MOST_GROUPS = 50
_DRAWS = 1000
_UNKNOWN_ITEM = 0


class _Group(NamedTuple):
    """One value of the --by column, or all of its rare values pooled."""

    mask: np.ndarray  # [responses]
    value_count: int


def hard_slices(data: EncodedDataset) -> dict[str, np.ndarray]:
    """Mask the kinds of test response that are hard to predict, by the name of each slice.

    What is new to a student is decided by the ids in the log, and not by the model's indices, in
    which all the ids that it never trained on look alike.
    """
    # The masks are made on whole histories, and cut down to the scored responses at the end.
    windows = data.scored_windows(TEST)
    log = data.dataset.interactions.table.iloc[windows.rows()].reset_index(drop=True)
    slices = {
        "first five responses": log.groupby("student", observed=True).cumcount() < 5,
        "first response on a skill": _is_first_on_a_skill(log),
    }
    if "item" in log:
        trained_items = data.training.histories.item[data.training.split(FINAL_FOLD).train.rows()]
        counts = np.bincount(trained_items, minlength=data.histories.item_count)
        counts[_UNKNOWN_ITEM] = 0  # Every unseen item has this index, so it must count as unseen.
        times_trained = counts[data.histories.item[windows.rows()]]
        slices["rare items"] = (times_trained > 0) & (times_trained < _RARE_BELOW)
        slices["unseen items"] = log["item"].notna() & (times_trained == 0)
        slices["repeats of an item"] = is_retry(log)
    is_scored = windows.scored_mask()
    return {name: np.asarray(mask)[is_scored] for name, mask in slices.items()}


def retries_in_test(data: EncodedDataset) -> np.ndarray:
    """Mask the scored test responses whose item the student has answered before.

    An earlier attempt counts even if it is not scored, such as one before --test-after.
    """
    windows = data.scored_windows(TEST)
    log = data.dataset.interactions.table.iloc[windows.rows()]
    return is_retry(log)[windows.scored_mask()]


def score_slices(
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    slices: Mapping[str, np.ndarray],
    groups: pd.Series | None = None,
) -> pd.DataFrame:
    """Build a row for each model and each slice or group that has responses.

    `groups` has each response's value in the --by column, and is named after that column.
    """
    correct = responses["correct"].to_numpy()
    students = student_codes(responses)
    named_groups = {} if groups is None else _split_into_groups(groups, students)
    masks = {name: mask for name, mask in slices.items() if mask.any()}
    masks |= {name: group.mask for name, group in named_groups.items()}

    rng = np.random.default_rng(0)
    # By model and then by slice: its row of the table, and its AUC in each bootstrap draw
    rows: dict[str, dict[str, dict[str, Any]]] = {model: {} for model in probabilities}
    draws: dict[str, dict[str, np.ndarray]] = {model: {} for model in probabilities}
    for name, mask in masks.items():
        answers = correct[mask]
        student_count = len(np.unique(students[mask]))
        predictions = {model: probability[mask] for model, probability in probabilities.items()}
        aucs = bootstrap_aucs(answers, list(predictions.values()), students[mask], rng, _DRAWS)
        for model, model_draws in zip(predictions, aucs, strict=True):
            scores = _slice_scores(answers, predictions[model], model_draws)
            rows[model][name] = {"model": model, "slice": name, "students": student_count, **scores}
            draws[model][name] = model_draws

    lengths = [_history_lengths(students[group.mask]) for group in named_groups.values()]
    table_rows: list[dict[str, Any]] = []
    for model in probabilities:
        _add_gaps(rows[model], draws[model], named_groups, lengths)
        table_rows.extend(rows[model].values())
    return pd.DataFrame(table_rows, columns=COLUMNS).astype({"groups": "Int64"})


def _is_first_on_a_skill(log: pd.DataFrame) -> np.ndarray:
    """Mask the responses that have at least one skill that is new to the student."""
    # A cell may list several skills, and `explode` gives each a row with the response's index.
    # A student's repeated cells are dropped first, because splitting the text is slow.
    firsts = log.drop_duplicates(["student", "skill"])[["student", "skill"]]
    skill_lists = firsts["skill"].astype("str").str.split(SKILL_SEPARATOR)
    first_rows = firsts.assign(skill=skill_lists).explode("skill").drop_duplicates().index
    return log.index.isin(first_rows)


def _split_into_groups(column: pd.Series, students: np.ndarray) -> dict[str, _Group]:
    """Make a group of each common value of the column, and pool the others into one.

    `column` and `students` are [responses]. Only a large group is named, so that no row of the
    table describes a handful of students.
    """
    codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
    sizes = pd.Series(students).groupby(codes).agg(responses="size", students="nunique")
    is_large = (sizes["responses"] >= _FEWEST_RESPONSES) & (sizes["students"] >= FEWEST_STUDENTS)
    largest = sizes[is_large].nlargest(_MOST_GROUPS, "responses")
    large_codes = sorted(
        largest.index, key=lambda code: (pd.isna(values[code]), natural_key(str(values[code])))
    )
    groups = {}
    for code in large_codes:
        condition = "is empty" if pd.isna(values[code]) else f"= {values[code]}"
        groups[f"{column.name} {condition}"] = _Group(codes == code, value_count=1)
    small_count = len(values) - len(large_codes)
    if small_count:
        noun = "group" if small_count == 1 else "groups"
        name = f"{column.name}: {small_count:,} small {noun}, pooled"
        groups[name] = _Group(~np.isin(codes, large_codes), small_count)
    return groups


def _slice_scores(
    correct: np.ndarray, probability: np.ndarray, auc_draws: np.ndarray
) -> dict[str, float]:
    """Score one slice's responses. `auc_draws` is its AUC in each bootstrap draw."""
    low, high = interval(auc_draws)
    return {
        "responses": len(correct),
        "auc": metrics.auc(correct, probability),
        "auc_low": low,
        "auc_high": high,
        "log_loss": metrics.log_loss(correct, probability),
        "calibration_error": metrics.calibration_error(correct, probability),
        "overprediction": float(probability.mean(dtype=np.float64) - correct.mean()),
    }


def _history_lengths(students: np.ndarray) -> np.ndarray:
    """Count the responses of each student, given the student of each response."""
    _, lengths = np.unique(students, return_counts=True)
    return lengths


def _add_gaps(
    rows: Mapping[str, dict[str, Any]],
    auc_draws: Mapping[str, np.ndarray],
    groups: Mapping[str, _Group],
    lengths: Sequence[np.ndarray],
) -> None:
    """Add to the row of each group how far its AUC lies from that of the other groups.

    `rows` (changed in place) and the bootstrap's `auc_draws` are those of one model, by slice.
    `lengths` has an array for each group, in order, with each of its students' number of responses.
    """
    aucs = np.array([rows[name]["auc"] for name in groups])
    draws = np.array([auc_draws[name] for name in groups])
    for name, gap in zip(groups, group_gaps(aucs, lengths, draws), strict=True):
        rows[name].update(
            groups=groups[name].value_count,  # more than 1 if small groups were pooled
            gap=gap.difference,
            gap_low=gap.low,
            gap_high=gap.high,
            p_holm=gap.p_value,  # `group_gaps` has applied Holm's correction.
        )
