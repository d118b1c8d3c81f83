"""slices.csv: each model's scores on the hard parts of the test, and on each group of `--by`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.interactions import SKILL_SEPARATOR
from ktray.data.split import TEST
from ktray.results.first_attempts import is_retry
from ktray.results.statistics import FEWEST_STUDENTS, bootstrap_aucs, gaps, interval
from ktray.sequences.encoded import EncodedDataset
from ktray.training import metrics

COLUMNS = (
    "model", "slice", "responses", "auc", "auc_low", "auc_high", "log_loss", "students",
    "calibration_error", "overprediction", "groups", "gap", "gap_low", "gap_high", "p_holm",
)  # fmt: skip
_RARE = 10  # An item with fewer training responses is rare.
_FEWEST_RESPONSES, _MOST_GROUPS = 100, 50
_DRAWS = 1000


def hard_slices(data: EncodedDataset) -> dict[str, np.ndarray]:
    """Masks of the scored test responses. They go by the log's ids, known to a model or not."""
    windows = data.scored(TEST)
    seen = data.dataset.interactions.table.iloc[windows.rows()].reset_index(drop=True)
    firsts = seen.drop_duplicates(["student", "skill"])[["student", "skill"]]
    skills = firsts["skill"].astype("str").str.split(SKILL_SEPARATOR)
    first_on_skill = firsts.assign(skill=skills).explode("skill").drop_duplicates().index
    slices = {
        "first five responses": seen.groupby("student", observed=True).cumcount() < 5,
        "first response on a skill": seen.index.isin(first_on_skill),
    }
    if "item" in seen:
        trained = np.bincount(data.training.histories.item, minlength=data.histories.item_count)
        trained[0] = 0
        count, has_item = trained[data.histories.item[windows.rows()]], seen["item"].notna()
        slices |= {
            "rare items": (count > 0) & (count < _RARE),
            "unseen items": has_item & (count == 0),
            "repeats of an item": is_retry(seen),
        }
    scored = windows.scored()
    return {name: np.asarray(mask)[scored] for name, mask in slices.items()}


def retries_in_test(data: EncodedDataset) -> np.ndarray:
    """Mask the scored test responses that are retries.

    An earlier attempt counts even if it is not scored, as one before the date of --test-after.
    """
    windows = data.scored(TEST)
    in_view = data.dataset.interactions.table.iloc[windows.rows()]
    return is_retry(in_view)[windows.scored()]


def score_slices(
    responses: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    slices: Mapping[str, np.ndarray],
    groups: pd.Series | None = None,
) -> pd.DataFrame:
    """A row a model and slice that has responses. `groups` is named by its column of the log."""
    correct, students = responses["correct"].to_numpy(), pd.factorize(responses["student"])[0]
    grouped = {} if groups is None else _pooled(groups, students)
    masks = {**slices, **{name: mask for name, (mask, _) in grouped.items()}}
    rows: dict[str, dict[str, dict[str, Any]]] = {model: {} for model in probabilities}
    draws, rng = {}, np.random.default_rng(0)
    for name, mask in masks.items():
        if not mask.any():
            continue
        answers, predicted = correct[mask], [p[mask] for p in probabilities.values()]
        draws[name] = bootstrap_aucs(answers, predicted, students[mask], rng, _DRAWS)
        counts = {"responses": len(answers), "students": len(np.unique(students[mask]))}
        for model, own, drawn in zip(rows, predicted, draws[name], strict=True):
            rows[model][name] = (
                {"model": model, "slice": name} | counts | _scores(answers, own, drawn)
            )
    lengths = [np.unique(students[mask], return_counts=True)[1] for mask, _ in grouped.values()]
    for number, own_rows in enumerate(rows.values() if grouped else ()):
        aucs = np.array([own_rows[group]["auc"] for group in grouped])
        found = gaps(aucs, lengths, np.array([draws[group][number] for group in grouped]))
        for (name, (_, count)), gap in zip(grouped.items(), found, strict=True):
            own_rows[name] |= dict(zip(COLUMNS[-5:], (count, *gap), strict=True))
    table = pd.DataFrame([row for own in rows.values() for row in own.values()], columns=COLUMNS)
    return table.astype({"groups": "Int64"})


def _scores(correct: np.ndarray, probability: np.ndarray, draws: np.ndarray) -> dict[str, float]:
    low, high = interval(draws)
    return {
        "auc": metrics.auc(correct, probability),
        "auc_low": low,
        "auc_high": high,
        "log_loss": metrics.log_loss(correct, probability),
        "calibration_error": metrics.calibration_error(correct, probability),
        "overprediction": float(probability.mean(dtype=np.float64) - correct.mean()),
    }


def _pooled(groups: pd.Series, students: np.ndarray) -> dict[str, tuple[np.ndarray, int]]:
    """Each slice's mask, and how many groups it holds. Only a large group is named."""
    codes, values = pd.factorize(groups, sort=True, use_na_sentinel=False)
    sizes = pd.Series(students).groupby(codes).agg(["size", "nunique"])
    enough = (sizes["size"] >= _FEWEST_RESPONSES) & (sizes["nunique"] >= FEWEST_STUDENTS)
    large = sizes[enough].nlargest(_MOST_GROUPS, "size").index.sort_values()
    found = {
        f"{groups.name} {'is empty' if pd.isna(values[c]) else f'= {values[c]}'}": (codes == c, 1)
        for c in large
    }
    if small := len(values) - len(large):
        name = f"{groups.name}: {small:,} small group{'s' * (small > 1)}, pooled"
        found[name] = ~np.isin(codes, large), small
    return found
