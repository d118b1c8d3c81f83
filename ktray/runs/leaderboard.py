"""Read a run's leaderboard.csv, and answer questions about its rows.

A row is one model. The *default* model is the one that is loaded when no name is given. An *export*
is a model's TorchScript file. Scores are *inflated* if the data gives answers away, as when it has
copied rows. A *named* data set is a public one that ktray loads by its name.
"""

import json
from collections.abc import Iterable
from typing import Literal

import pandas as pd

from ktray.data.named_sets import inflation_mark
from ktray.errors import InputError
from ktray.models.registry import row_name
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import read_run_state
from ktray.runs.migrate import may_be_half_written, migrate_leaderboard
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings

COLUMNS = (
    "rank", "model", "valid_auc", "test_auc", "test_auc_low", "test_auc_high", "verdict",
    "test_accuracy", "test_log_loss", "test_rmse", "test_calibration_error",
    "test_auc_after_first", "test_responses", "default_valid_auc", "cv_auc_mean", "cv_auc_sd",
    "fits", "trials", "search_seconds", "parameters", "predict_microseconds",
    "options", "config", "export", "scored", "warnings", "status",
    "fold_test_auc_mean", "fold_test_auc_sd", "valid_folds", "right_answer_lowers",
    "valid_loss", "step_milliseconds", "default", "recommended", "test_auc_first_attempts",
    "final_fit",
)  # fmt: skip
Status = Literal["ok", "leaks", "failed", "no export", "untested", "unscored", "outside"]

# run.json stores warnings as plain text, so this word is the only sign that a run's scores are
# inflated. The warnings about copied rows in data/audit.py and data/cleaning/leaks/steps.py must
# keep it when they are reworded, and no other warning may use it. Stored runs have it too.
INFLATION_KEYWORD = "inflate"

_WARNING_SEPARATOR = " | "
_NOTABLE_GAIN_FROM_RETRIES = 0.01  # in AUC


def read_leaderboard(folder: RunFolder) -> pd.DataFrame:
    """Read a run's leaderboard in order of rank. It is empty if the run has yet to write one.

    Raise an InputError if the file is damaged, or lacks a row for a model that the run has saved.
    """
    location = folder.table("leaderboard")
    saved_models = folder.saved_models()
    if not saved_models and not location.exists():
        return pd.DataFrame(columns=COLUMNS).astype({"default": bool})
    try:
        if not location.exists():
            raise ValueError("it is missing")
        stored = folder.read_table("leaderboard")
        record = folder.read_record()
        # An older ktray could die after saving a model and before adding its row. That is no
        # damage.
        expected_models = [] if may_be_half_written(stored, record.state) else saved_models
        table = migrate_leaderboard(stored)[list(COLUMNS)].sort_values("rank", ignore_index=True)
        _check_rows(table, expected_models)
        table = table.astype({"valid_auc": float, "test_auc": float, "trials": int, "fits": int})
    except (ValueError, KeyError, TypeError) as error:
        raise folder.damaged(location, error) from error
    return with_inflation_mark(table, record)


def _check_rows(table: pd.DataFrame, expected_models: Iterable[str]) -> None:
    """Raise a ValueError or a TypeError if a row is missing, or has a `config` that is not JSON."""
    for config in table["config"]:
        json.loads(config)
    missing = set(expected_models) - set(table["model"])
    if missing:
        raise ValueError(f"it has no row for {', '.join(sorted(missing))}")
    if table.empty:
        raise ValueError("it has no rows")


def find_model_row(folder: RunFolder, model: str | None) -> pd.Series:
    """Return the leaderboard row of `model`, or without a name that of the run's default model.

    A run in which no model has an export has no default, and gives its top row.
    """
    table = read_leaderboard(folder)
    # Rows are "untested" until the search ends and exports them. An empty table also counts.
    if table["status"].eq("untested").all():
        raise InputError(
            f"The run {folder.name} has no export yet: its state is {read_run_state(folder)}. "
            "Let it finish, or carry it on with ktray search --resume."
        )
    if model is None:
        return table.iloc[table["default"].argmax()]  # the first True, or else row 0
    rows = table[table["model"] == row_name(model).lower()]  # Stored names are in lower case.
    if rows.empty:
        raise InputError(
            f"The run {folder.name} has no model {model!r}. It has {', '.join(table['model'])}."
        )
    return rows.iloc[0]


def is_inflation_warning(warning: str) -> bool:
    """Tell whether a warning about the data means that every score on it is too high."""
    return INFLATION_KEYWORD in warning


def inflation_of(record: RunRecord) -> str | None:
    """Return the sentence that says why the run's scores are inflated, or None if they are not.

    The cause is a named data set that is known to leak, or copied rows that the run has kept.
    """
    if mark := inflation_mark(record.settings.data):
        return mark
    for warning in record.warnings:
        if is_inflation_warning(warning):
            return warning
    return None


def with_inflation_mark(table: pd.DataFrame, record: RunRecord) -> pd.DataFrame:
    """If the run is on a named data set that leaks answers, start each row's warnings with that."""
    leak_warning = inflation_mark(record.settings.data)
    if leak_warning is None:
        return table
    cells = []
    for cell in table["warnings"]:
        distinct_warnings = dict.fromkeys([leak_warning, *split_warnings(cell)])
        cells.append(join_warnings(distinct_warnings))
    return table.assign(warnings=cells)


def flattered_by_retries(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of default models whose test AUC owes a notable part to retries.

    A retry is a response to an item that the student has answered before. A row is returned if its
    AUC is clearly lower on first attempts alone, unless its AUC could be chance anyway. A table of
    several runs has a default model for each.
    """
    is_default = table["default"].eq(True)  # It is NaN in a row of imported predictions.
    gain = table["test_auc"] - table["test_auc_first_attempts"]
    could_be_chance = table["test_auc_low"] <= 0.5  # the lower end of the 95% interval
    return table[is_default & (gain >= _NOTABLE_GAIN_FROM_RETRIES) & ~could_be_chance]


def is_too_slow(row: pd.Series, settings: SearchSettings) -> bool:
    """Tell whether the row's model takes longer than --max-latency to update and predict once."""
    limit = settings.max_latency
    return limit is not None and bool(row["step_milliseconds"] > limit)


def join_warnings(warnings: Iterable[str]) -> str:
    """Join warnings into one cell of the column `warnings`, so that they can be split again."""
    escaped = [warning.replace(_WARNING_SEPARATOR, "|") for warning in warnings]
    return _WARNING_SEPARATOR.join(escaped)


def split_warnings(cell: object) -> list[str]:
    """List the warnings in one cell of the column `warnings`. An empty cell is NaN or ""."""
    if isinstance(cell, str) and cell:
        return cell.split(_WARNING_SEPARATOR)
    return []
