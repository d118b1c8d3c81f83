"""Convert what earlier versions of ktray stored in a run folder to the current form.

A *format* is a numbered layout of the stored files. Formats 1 and 2 are the earlier releases, and 3
is current. No stored file is rewritten. The readers call these functions, so that the code above
them need not know of formats. (An older model must also be given logs as it was trained on them.
That is `CleaningRules` in `data/interactions.py`.)

A *fit* is one training run. The *final fit*, which format 3 added, trains a search's winning
hyperparameters again on the training and validation data together.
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
    # With a time limit, format 2 wrote a huge number of trials to mean "no cap".
    if settings.get("time_limit") and settings["trials"] == _NO_CAP_ON_TRIALS:
        settings["trials"] = None
    # Otherwise, resuming the run would add final fits, and so replace the models that it exported.
    settings["final_fit"] = False
    return stored | {"settings": settings}


def final_fit_for_refit(final_fit: bool | None, format_version: int) -> bool | None:
    """Return the `final_fit` setting that a refit inherits from a run. None means the default.

    A run of an earlier format is read with False, but that was not the user's choice, so a refit
    does not inherit it.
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
    """Mask the rows that average several fits of one model, but have no test score for each fit.

    Format 1 stored only the test predictions of the average. Ensembles are left out of the mask.
    """
    averages_fits = (leaderboard["fits"] > 1) & (leaderboard["model"] != ENSEMBLE)
    return averages_fits & leaderboard["fold_test_auc_mean"].isna()


def format_has_table(format_version: int, name: str) -> bool:
    """Tell whether a finished search of this format wrote the table. Format 1 had no slices."""
    return format_version > 1 or name != "slices"


def session_layout_tag(format_version: int) -> bytes:
    """Return the bytes that name the layout of a student's saved state, for an export's hash.

    A saved state is accepted only by an export with the same hash. Format 2 changed the state's
    tensors, so the same weights must hash differently from then on. Format 1 hashed no tag, and
    must still hash none, so that its saved states keep working. Format 3 has format 2's layout.
    """
    return b"" if format_version == 1 else bytes([2])


def keeps_sessions_when_resumed(format_version: int) -> bool:
    """Tell whether a run's saved states still work once a resume has exported its models again."""
    return session_layout_tag(format_version) == session_layout_tag(3)


def migrate_session_notes(notes: dict[str, Any], tensor_count: int) -> dict[str, Any]:
    """Add `parts` to the metadata of a student's saved state, if it is missing.

    `parts` gives the key under which each tensor of the state is stored, so that equal tensors can
    share one. Format 1 stored every tensor, under its own index.
    """
    return {"parts": list(range(tensor_count)), **notes}


def digest_method(digest: str) -> str:
    """Return the prefix, before the colon, that says how a hash of a user's model code was made.

    Two hashes can be compared only if their prefixes match. Format 2 wrote none, which gives "".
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
        # The model looks at the answer that it is predicting.
        "leaks": np.array(leaks, dtype=bool),
        # It trained on all students, so it has no test set.
        "unscored": table["scored"].str.startswith("unscored").to_numpy(bool),
        # The search ended before any model was tested.
        "untested": np.full(len(table), not is_tested.any()),
        "failed": ~is_tested.to_numpy(),
        "no export": table["export"].isna().to_numpy(),
    }
    return np.select(list(conditions.values()), list(conditions), default="ok")
