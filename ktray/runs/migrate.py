"""Read what earlier formats of the run folder stored, in today's form.

No stored file is rewritten. The readers call these functions, so that the code above them need
not know of formats. (An older model must also be given logs as it was trained on them. That is
`CleaningRules` in `data/interactions.py`.)
"""

from typing import Any

import numpy as np
import pandas as pd

from ktray.models.registry import ENSEMBLE

_NO_CAP_ON_TRIALS = 100_000  # as format 2 wrote it beside a time limit
_LEAK_WARNING_OF_FORMAT_1 = (
    "Its predictions change with the answer being predicted, so its scores are void."
)
# The leaderboard's columns that each format added, and their value in an older table.
_COLUMNS_OF_FORMAT_2 = {
    "fold_test_auc_mean": np.nan,
    "fold_test_auc_sd": np.nan,
    "right_answer_lowers": np.nan,
    "valid_loss": np.nan,
    "step_milliseconds": np.nan,
}
_COLUMNS_OF_FORMAT_3 = {
    "recommended": np.nan,
    "test_auc_first_attempts": np.nan,
    "final_fit": False,
}


def migrate_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the parsed content of a run.json of any released format to the current one."""
    if stored["format_version"] >= 3:
        return stored
    settings = dict(stored["settings"])
    if settings.get("time_limit") and settings["trials"] == _NO_CAP_ON_TRIALS:
        settings["trials"] = None
    settings["final_fit"] = False  # Resuming the run must not replace the models that it shipped.
    return stored | {"settings": settings}


def final_fit_for_refit(final_fit: bool | None, format_version: int) -> bool | None:
    """Return the `final_fit` setting that a refit inherits from a run. None leaves it open.

    Before format 3 a run did without a final fit only because there was none to choose.
    """
    return final_fit if format_version >= 3 else None


def migrate_leaderboard(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that a leaderboard.csv of an earlier format lacks."""
    if _is_leaderboard_of_format_1(table):
        is_exported = table["export"].notna()
        best_exported_rank = table["rank"][is_exported].min()
        table = table.assign(
            status=_statuses_of_format_1(table),
            valid_folds=1,
            default=is_exported & (table["rank"] == best_exported_rank),
        )
        table = _with_missing_columns(table, _COLUMNS_OF_FORMAT_2)
    return _with_missing_columns(table, _COLUMNS_OF_FORMAT_3)


def may_be_half_written(leaderboard: pd.DataFrame, run_state: str) -> bool:
    """Tell whether a leaderboard may lack a saved model without being damaged.

    Format 1 wrote its results one file at a time, so a run could die between two of them.
    """
    return _is_leaderboard_of_format_1(leaderboard) and run_state != "complete"


def has_only_averaged_predictions(leaderboard: pd.DataFrame) -> pd.Series:
    """Mask the single models that average several fits, but have no test score for each fit.

    Format 1 stored only the test predictions of the average.
    """
    averages_fits = (leaderboard["fits"] > 1) & (leaderboard["model"] != ENSEMBLE)
    return averages_fits & leaderboard["fold_test_auc_mean"].isna()


def format_has_table(format_version: int, name: str) -> bool:
    """Tell whether a finished search of this format wrote the table. Format 1 had no slices."""
    return format_version > 1 or name != "slices"


def session_layout_tag(format_version: int) -> bytes:
    """Return the bytes that an export's identity includes to name the layout of its live state.

    The same weights kept another state in format 1, whose saved sessions hold no such tag. The
    layout has not changed since format 2.
    """
    return b"" if format_version == 1 else bytes([2])


def migrate_session_notes(notes: dict[str, Any], tensor_count: int) -> dict[str, Any]:
    """Update the notes of a saved session. Format 1 stored every tensor of the state, in order."""
    return {"parts": list(range(tensor_count)), **notes}


def digest_method(digest: str) -> str:
    """Name the method behind a digest of a user's code. Only digests of one method compare.

    It is the prefix before the colon. Format 2 wrote none.
    """
    method, _, _ = digest.rpartition(":")
    return method


def _is_leaderboard_of_format_1(table: pd.DataFrame) -> bool:
    """Tell by the columns, since resuming a run updates its run.json before its leaderboard."""
    return "status" not in table


def _with_missing_columns(table: pd.DataFrame, defaults: dict[str, Any]) -> pd.DataFrame:
    missing = {name: value for name, value in defaults.items() if name not in table}
    return table.assign(**missing)


def _statuses_of_format_1(table: pd.DataFrame) -> np.ndarray:
    """Work out each row's status from its other columns. The first condition that holds wins."""
    is_tested = table["test_auc"].notna()
    leaks = [_LEAK_WARNING_OF_FORMAT_1 in str(cell) for cell in table["warnings"]]
    conditions = {
        "leaks": np.array(leaks, dtype=bool),
        "unscored": table["scored"].str.startswith("unscored").to_numpy(bool),
        "untested": np.full(len(table), not is_tested.any()),
        "failed": ~is_tested.to_numpy(),
        "no export": table["export"].isna().to_numpy(),
    }
    return np.select(list(conditions.values()), list(conditions), default="ok")
