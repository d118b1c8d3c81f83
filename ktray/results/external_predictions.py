"""Read predictions made elsewhere, and align them with the responses that a run has scored.

The file comes from another toolkit. A response is identified by its student and its `position` in
that student's history, from 0. A file may hold several *fits*: trainings of the same model, which
its columns `fold` and `seed` tell apart. Rows whose `split` is "valid" are for validation.

Some toolkits, such as pyKT, do not predict a student's first response. Under a metric that does not
score those, a file may leave them out, and their predictions are NaN.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ktray.data.tables import unescape_formulas
from ktray.errors import InputError
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.sequences.encoded import Repeat
from ktray.storage import Location
from ktray.training.metrics import AUC, Metric

_REQUIRED_COLUMNS = ["student", "position", "probability"]
_OPTIONAL_COLUMNS = ["correct", "split", "fold", "seed"]
_FORMAT_ADVICE = "It needs the columns student, position (from 0) and probability."
_NO_MATCH = -1  # as `pandas.Index.get_indexer` marks it


@dataclass(frozen=True)
class Aligned:
    """A file's predictions in the order of a run's responses. Use them only without `faults`."""

    fits: list[np.ndarray]  # [responses] for each fit
    faults: dict[str, int]  # what is wrong → with how many rows
    lacks_only_firsts: bool  # whether its one fault is to leave out students' first responses
    closeness: int  # the responses that the first fit covers, less the rows that match none


@dataclass(frozen=True)
class OutsidePredictions:
    """The file of one `--predictions NAME=FILE`."""

    name: str
    file: str
    rows: pd.DataFrame  # with all the optional columns, which are empty if the file lacks them
    first_position: int = 0  # Earlier responses in a student's history need no prediction.

    @classmethod
    def read(cls, argument: str, metric: Metric = AUC) -> Self:
        """Read the CSV or Parquet file that an argument of the form NAME=FILE names.

        It need predict only the responses that `metric` scores.
        """
        name, _, file = (part.strip() for part in argument.partition("="))
        is_reserved = "/" in name or name in (BASELINE, ENSEMBLE)
        if not name or not file or is_reserved:
            raise InputError(
                f"--predictions {argument}: write NAME=FILE, where NAME has no slash and is "
                f"neither {BASELINE} nor {ENSEMBLE}."
            )
        location = Location.parse(file)
        rows = _read_table(location)
        missing = [column for column in _REQUIRED_COLUMNS if column not in rows]
        if missing:
            raise InputError(f"{location} has no column {' or '.join(missing)}. {_FORMAT_ADVICE}")
        rows = rows.reindex(columns=_REQUIRED_COLUMNS + _OPTIONAL_COLUMNS)
        for column in ("position", "probability", "correct"):
            rows[column] = pd.to_numeric(rows[column], errors="coerce")
        for column in ("fold", "seed"):  # They only tell fits apart, so they may be any text.
            rows[column] = rows[column].astype("str").fillna("")
        is_placeholder = rows["position"].between(0, metric.first_position - 1)
        is_placeholder &= ~rows["probability"].between(0, 1)  # such as an empty cell, or −1
        return cls(name, str(location), rows[~is_placeholder], metric.first_position)

    @property
    def has_validation(self) -> bool:
        return bool(self._is_validation.any())

    def align_test(self, responses: pd.DataFrame) -> Aligned:
        """Align the rows that are not for validation. Each fold and seed among them is one fit."""
        rows = self.rows[~self._is_validation]
        return _align(rows, responses, ["fold", "seed"], self.first_position)

    def align_validation(self, folds: Sequence[pd.DataFrame]) -> dict[Repeat, np.ndarray]:
        """Return the file's validation predictions by (fold, seed), in the order of the run's rows.

        `folds` has the run's validation responses of fold 0, 1, … Rows are matched to those by
        student and position, whatever the file calls its folds. Its seeds are renumbered from 0.
        """
        predictions = {}
        for fold, responses in enumerate(folds):
            aligned = _align(
                self.rows[self._is_validation], responses, ["seed"], self.first_position
            )
            if aligned.faults:
                advice = "To have it tested but not ranked, remove all rows whose split is 'valid'."
                raise self.misfit_error(aligned, f"the validation responses of fold {fold}", advice)
            for seed, fit in enumerate(aligned.fits):
                predictions[fold, seed] = fit
        return predictions

    def misfit_error(self, aligned: Aligned, target: str, advice: str) -> InputError:
        """Build the error that counts the file's faults against the responses named `target`."""
        faults = "; ".join(f"{count:,} {fault}" for fault, count in aligned.faults.items())
        if aligned.lacks_only_firsts:
            advice = "To compare all models without first responses, give --metric auc-after-first."
        return InputError(f"{self.file} does not fit {target}: {faults}. {advice}")

    @property
    def _is_validation(self) -> pd.Series:
        return self.rows["split"].eq("valid")


def _read_table(location: Location) -> pd.DataFrame:
    """Read a CSV or Parquet file, with the students' ids as text, as they are in a run."""
    content = io.BytesIO(location.read_bytes())
    try:
        if location.suffix.lower() == ".parquet":
            rows = pd.read_parquet(content)
            return rows.astype({"student": "str"}) if "student" in rows else rows
        rows = pd.read_csv(content, dtype={"student": "str"}, keep_default_na=False)
    except ValueError as error:
        message = f"{location} is not CSV or Parquet ({error}). {_FORMAT_ADVICE}"
        raise InputError(message) from error
    if "student" in rows:  # ktray's own CSV files escape an id that a spreadsheet would evaluate.
        rows["student"] = unescape_formulas(pa.array(rows["student"])).to_pandas()
    return rows


def _align(
    rows: pd.DataFrame, responses: pd.DataFrame, fit_columns: list[str], first_position: int
) -> Aligned:
    """Put a file's `rows` in the order of the run's `responses`, and count what does not fit.

    Each combination of values in the `fit_columns` is one fit, which must cover every response from
    `first_position` on in each student's history.
    """
    responses = responses[["student", "position", "correct"]].astype({"student": "str"})
    rows = _match_to_responses(rows, responses)
    matched = rows[rows["response"] != _NO_MATCH]
    unmatched_count = len(rows) - len(matched)

    # Without any matched row there is still one fit, which misses every response.
    rows_by_fit = [fit for _, fit in matched.groupby(fit_columns)] or [matched]
    fits = np.full((len(rows_by_fit), len(responses)), np.nan)
    is_missing = np.ones(fits.shape, bool)
    for index, fit in enumerate(rows_by_fit):
        fits[index, fit["response"]] = fit["probability"]
        is_missing[index, fit["response"]] = False
    covered_count = np.count_nonzero(~is_missing[0])
    is_missing &= (responses["position"] >= first_position).to_numpy()

    # These are counted apart, because some toolkits never predict a student's first response.
    missing_firsts = np.count_nonzero(is_missing & (responses["position"] == 0).to_numpy())
    runs_answers = responses["correct"].to_numpy()[matched["response"]]
    has_other_answer = matched["correct"].notna() & (matched["correct"] != runs_answers)
    counts = {  # In the error, each key follows its count, as in "4 doubled".
        f"missing ({missing_firsts:,} of them a student's first)": is_missing.sum(),
        "doubled": matched.duplicated([*fit_columns, "response"]).sum(),
        "at a position that the student's history does not have": unmatched_count,
        "without a probability from 0 to 1": (~matched["probability"].between(0, 1)).sum(),
        "with another answer than the run's": has_other_answer.sum(),
    }
    faults = {fault: int(count) for fault, count in counts.items() if count}
    lacks_only_firsts = bool(faults) and sum(faults.values()) == missing_firsts
    # If the file fits none of several test sets, the error is about the one that it is closest to.
    closeness = int(covered_count) - unmatched_count
    return Aligned(list(fits), faults, lacks_only_firsts, closeness)


def _match_to_responses(rows: pd.DataFrame, responses: pd.DataFrame) -> pd.DataFrame:
    """Add the column `response`: the index of each row among `responses`, or `_NO_MATCH`.

    A file may predict more than the run scores, which is no mistake, so such rows are dropped:
    those of other students, those before a student's first scored response (in a split by date),
    and those that the run skips within a history.
    """
    positions = responses.groupby("student")["position"]
    first_scored = rows["student"].map(positions.min()).astype(float)
    is_other_student = first_scored.isna()
    is_earlier_history = rows["position"].between(0, first_scored - 1)
    rows = rows[~is_other_student & ~is_earlier_history]
    rows = rows.assign(response=_response_keys(responses).get_indexer(_response_keys(rows)))

    # If several answers were submitted at once, a run scores only the first, which leaves gaps in
    # its positions. An unmatched row may then be one of the others, unless its position is invalid.
    has_unscored_gaps = (positions.diff() > 1).any()
    if has_unscored_gaps:
        is_unscored = (rows["response"] == _NO_MATCH) & (rows["position"] >= 0)
        rows = rows[~is_unscored]
    return rows


def _response_keys(table: pd.DataFrame) -> pd.MultiIndex:
    """Index rows by student and position. A file's position is a float, NaN if it is no number."""
    return pd.MultiIndex.from_frame(table[["student", "position"]].astype({"position": float}))
