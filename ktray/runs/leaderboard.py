"""leaderboard.csv: its columns, and the one reader of it."""

import json
from collections.abc import Iterable
from typing import Literal

import pandas as pd

from ktray.data.named_sets import inflation_mark
from ktray.errors import InputError
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import state_of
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
_NOTABLE_FLATTERY = 0.01  # in AUC


def read_leaderboard(folder: RunFolder) -> pd.DataFrame:
    """By rank, and whole. It is empty if the run has yet to write one."""
    location, saved = folder.table("leaderboard"), folder.saved_models()
    if not (saved or location.exists()):
        return pd.DataFrame(columns=COLUMNS).astype({"default": bool})
    try:
        if not location.exists():
            raise ValueError("it is missing")
        table = folder.read_table("leaderboard")
        if may_be_half_written(table, folder.read_record().state):
            saved = []
        table = migrate_leaderboard(table)
        table = table[list(COLUMNS)].sort_values("rank", ignore_index=True)
        table["config"].map(json.loads)
        if lost := sorted({*saved} - {*table["model"]}) or table.empty * ["any model"]:
            raise ValueError(f"it has no row for {', '.join(lost)}")
        table = table.astype({"valid_auc": float, "test_auc": float, "trials": int, "fits": int})
    except (ValueError, KeyError, TypeError) as error:
        raise folder.damaged(location, error) from error
    return marked(table, folder.read_record())


def inflation_of(record: RunRecord) -> str | None:
    """Return the sentence that says why the run's scores are inflated, if they are.

    The cause is a named set, or copies that were kept, of which the run has a warning.
    """
    warnings = (warning for warning in record.warnings if "inflate" in warning)
    return inflation_mark(record.settings.data) or next(warnings, None)


def marked(table: pd.DataFrame, record: RunRecord) -> pd.DataFrame:
    """Put the mark of an inflated named set first among the warnings of every row."""
    mark = inflation_mark(record.settings.data)
    if mark is None:
        return table
    rows = (dict.fromkeys([mark, *split_warnings(cell)]) for cell in table["warnings"])
    return table.assign(warnings=[join_warnings(warnings) for warnings in rows])


def flattered_by_retries(table: pd.DataFrame) -> pd.DataFrame:
    """Return the default rows whose test AUC is above chance, and lower on first attempts."""
    flattery = table["test_auc"] - table["test_auc_first_attempts"]
    could_be_chance = table["test_auc_low"] <= 0.5
    return table[table["default"].eq(True) & (flattery >= _NOTABLE_FLATTERY) & ~could_be_chance]


def is_too_slow(row: pd.Series, settings: SearchSettings) -> bool:
    """Tell whether the row's live step takes longer than --max-latency."""
    limit = settings.max_latency
    return limit is not None and bool(row["step_milliseconds"] > limit)


def choose_model(folder: RunFolder, model: str | None) -> pd.Series:
    """The row of `model`; else the default, if any has an export."""
    table = read_leaderboard(folder)
    if table["status"].eq("untested").all():
        raise InputError(
            f"The run {folder.name} has no export yet: its state is {state_of(folder)}. "
            "Let it finish, or carry it on with ktray search --resume."
        )
    if model is None:
        return table.iloc[table["default"].argmax()]
    rows = table[table["model"] == model.lower()]
    if rows.empty:
        raise InputError(
            f"The run {folder.name} has no model {model!r}. It has {', '.join(table['model'])}."
        )
    return rows.iloc[0]


def join_warnings(warnings: Iterable[str]) -> str:
    return " | ".join(warning.replace(" | ", "|") for warning in warnings)


def split_warnings(cell: object) -> list[str]:
    return cell.split(" | ") if isinstance(cell, str) and cell else []
