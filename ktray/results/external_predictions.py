"""Predictions made elsewhere, lined up with a run's responses by student and position."""

import io
from collections.abc import Mapping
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

_KEY = ["student", "position"]
_NEEDED = [*_KEY, "probability"]
_FORMAT = "It needs the columns student, position (from 0) and probability."


@dataclass(frozen=True)
class Aligned:
    """Each array follows the run's own responses, and is of use only if there are no faults."""

    fits: list[np.ndarray]
    faults: dict[str, int]  # what is wrong → with how many rows
    matched: int


@dataclass(frozen=True)
class OutsidePredictions:
    name: str
    file: str
    rows: pd.DataFrame

    @classmethod
    def read(cls, given: str) -> Self:
        """From NAME=FILE."""
        name, _, file = (part.strip() for part in given.partition("="))
        if not (name and file) or "/" in name or name in (BASELINE, ENSEMBLE):
            raise InputError(f"--predictions {given}: write NAME=FILE, with a name of its own.")
        location = Location.parse(file)
        rows = _table(location)
        if lacking := [column for column in _NEEDED if column not in rows]:
            raise InputError(f"{location} has no column {' or '.join(lacking)}. {_FORMAT}")
        rows = rows.reindex(columns=[*_NEEDED, "correct", "split", "fold", "seed"])
        numbers = {c: pd.to_numeric(rows[c], errors="coerce") for c in (*_NEEDED[1:], "correct")}
        labels = {column: rows[column].astype("str").fillna("") for column in ("fold", "seed")}
        return cls(name, str(location), rows.assign(**numbers, **labels))

    @property
    def has_validation(self) -> bool:
        return bool(self.rows["split"].eq("valid").any())

    def of_test(self, responses: pd.DataFrame) -> Aligned:
        """Each fold and seed among the test students' rows is a fit."""
        return _align(self.rows[~self.rows["split"].eq("valid")], responses, ["fold", "seed"])

    def of_validation(self, folds: Mapping[int, pd.DataFrame]) -> dict[Repeat, np.ndarray]:
        found: dict[Repeat, np.ndarray] = {}
        for fold, responses in folds.items():
            aligned = _align(self.rows[self.rows["split"].eq("valid")], responses, ["seed"])
            if aligned.faults:
                advice = "Without any row whose split is valid, it is tested but not ranked."
                raise self.refusal(aligned, f"the validation responses of fold {fold}", advice)
            found |= {(fold, seed): own for seed, own in enumerate(aligned.fits)}
        return found

    def refusal(self, aligned: Aligned, what: str, advice: str) -> InputError:
        faults = "; ".join(f"{count:,} {fault}" for fault, count in aligned.faults.items())
        return InputError(f"{self.file} does not fit {what}: {faults}. {advice}")


def _table(location: Location) -> pd.DataFrame:
    """Students' ids stay text, as they are in a run."""
    content = io.BytesIO(location.read_bytes())
    try:
        if location.suffix.lower() == ".parquet":
            rows = pd.read_parquet(content)
            return rows.astype({"student": "str"}) if "student" in rows else rows
        rows = pd.read_csv(content, dtype={"student": "str"}, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{location} is not CSV or Parquet ({error}). {_FORMAT}") from error
    if "student" in rows:
        rows["student"] = unescape_formulas(pa.array(rows["student"])).to_pandas()
    return rows


def _align(rows: pd.DataFrame, responses: pd.DataFrame, fit: list[str]) -> Aligned:
    """Rows of other students, and of responses that the run does not score, are passed over."""
    wanted = responses[[*_KEY, "correct"]].astype({"student": "str"}).reset_index(drop=True)
    first = rows["student"].map(wanted.groupby("student")["position"].min()).astype(float)
    rows = rows[first.notna() & ~rows["position"].between(0, first - 1)]
    keys = (pd.MultiIndex.from_frame(t[_KEY].astype({"position": float})) for t in (wanted, rows))
    place = next(keys).get_indexer(next(keys))
    has_bundles = (wanted.groupby("student")["position"].diff() > 1).any()
    if has_bundles:
        is_unscored = (place < 0) & (rows["position"] >= 0).to_numpy()
        rows = rows[~is_unscored]
        place = place[~is_unscored]
    inside = rows[place >= 0].assign(place=place[place >= 0])
    groups = [own for _, own in inside.groupby(fit)] or [inside]
    fits, missing = np.zeros((len(groups), len(wanted))), np.ones((len(groups), len(wanted)), bool)
    for number, own in enumerate(groups):
        fits[number, own["place"]], missing[number, own["place"]] = own["probability"], False
    firsts = np.count_nonzero(missing & (wanted["position"] == 0).to_numpy())
    answers = inside["correct"] != wanted["correct"].to_numpy()[inside["place"]]
    faults = {
        f"missing ({firsts:,} of them a student's first)": missing.sum(),
        "doubled": inside.duplicated([*fit, "place"]).sum(),
        "at a position that the student's history does not have": len(rows) - len(inside),
        "without a probability from 0 to 1": (~inside["probability"].between(0, 1)).sum(),
        "with another answer than the run's": (answers & inside["correct"].notna()).sum(),
    }
    found = {fault: int(count) for fault, count in faults.items() if count}
    return Aligned(list(fits), found, int((~missing[0]).sum()) - len(rows) + len(inside))
