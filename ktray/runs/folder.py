"""The files of one run."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from ktray.data.tables import write_table
from ktray.errors import InputError
from ktray.runs.record import RunRecord
from ktray.runs.trials import Trial, curves_table, trials_table
from ktray.storage import Location
from ktray.training.metrics import AUC, Metric

# What is replaced together when results are published, with the suffixes of each folder's files.
RESULT_TABLES = ("comparisons", "slices", "leaderboard")
RESULT_FOLDERS = {"models": (".pt", ".safetensors"), "predictions": (".parquet",)}
SEARCH_TABLES = ("trials", "curves", "importance")  # These only grow.


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def open(cls, place: str | os.PathLike[str]) -> Self:
        """An existing run, of a format that this version can read."""
        folder = cls(Location.parse(place))
        if not folder.exists():
            raise InputError(f"{place} is not a run folder: it has no run.json.")
        folder.read_record()
        return folder

    @property
    def name(self) -> str:
        return self.root.name

    def exists(self) -> bool:
        return (self.root / "run.json").exists()

    def read_record(self) -> RunRecord:
        location = self.root / "run.json"
        return RunRecord.from_json(location.read_bytes(), str(location))

    def write_record(self, record: RunRecord) -> None:
        (self.root / "run.json").write_bytes(record.to_json())

    def table(self, name: str) -> Location:
        """One of `RESULT_TABLES` and `SEARCH_TABLES`."""
        return (self._in_service if name in RESULT_TABLES else self.root) / f"{name}.csv"

    def read_table(self, name: str, least_lines: int = 0) -> pd.DataFrame:
        """A table, in which only an empty cell is a missing value."""
        content = (location := self.table(name)).read_bytes()
        text = dict.fromkeys(
            ("model", "options", "export", "warnings", "scored", "error", "slice"), "str"
        )
        try:
            if not content.endswith(b"\n") or content.count(b"\n") < least_lines:
                raise ValueError("it is cut short")
            return pd.read_csv(
                io.BytesIO(content), dtype=text, keep_default_na=False, na_values=[""]
            )
        except ValueError as error:
            raise self.damaged(location, error) from error

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        write_table(frame, self.table(name))

    def write_trials(self, trials: Sequence[Trial], objective: Metric = AUC) -> None:
        self.write_table("trials", trials_table(trials, objective))
        self.write_table("curves", curves_table(trials))

    def damaged(self, location: Location, error: Exception) -> InputError:
        """For a file that publishing writes."""
        return InputError(
            f"{location} is damaged ({error}). Copy the run again, or have it written again by "
            f"ktray search --resume --name {self.name}. Each export in models/ works by itself."
        )

    def predictions(self, model: str) -> Location:
        return self._in_service / "predictions" / f"{model}.parquet"

    def read_predictions(self, model: str, split: str) -> pd.DataFrame:
        """The `valid` or `test` rows, by fold, seed, student and position."""
        with (location := self.predictions(model)).open() as file:
            try:
                return pd.read_parquet(file, filters=[("split", "==", split)])
            except ValueError as error:
                raise self.damaged(location, error) from error

    def single_fits(self, model: str) -> Location:
        """A column of test predictions for each fold and seed, if the export averages several."""
        return self.predictions(f"{model}.fits")

    def read_single_fits(self, model: str) -> pd.DataFrame:
        with (location := self.single_fits(model)).open() as file:
            try:
                return pd.read_parquet(file)
            except ValueError as error:
                raise self.damaged(location, error) from error

    def export(self, model: str) -> Location:
        return self._in_service / "models" / f"{model}.pt"

    def weights(self, model: str) -> Location:
        return self._in_service / "models" / f"{model}.safetensors"

    def saved_models(self) -> list[str]:
        return _stems(self._in_service / "models")

    def fit(self, key: str) -> Location:
        """A finished fit that may yet win, with its validation predictions."""
        return self.root / "fits" / f"{key}.safetensors"

    def fit_keys(self) -> set[str]:
        return set(_stems(self.root / "fits"))

    def checkpoint(self, key: str) -> Location:
        """A fit that is under way."""
        return self.checkpoints / f"{key}.safetensors"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def study(self) -> Location:
        return self.root / "study.journal"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    @property
    def explain(self) -> Location:
        return self.root / "explain"

    @property
    def charts(self) -> Location:
        return self.root / "charts"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def heartbeat(self) -> Location:
        return self.root / "driver.json"

    @property
    def staging(self) -> Location:
        return self.root / "staging"

    @property
    def _in_service(self) -> Location:
        """Where the results are whole: see `ktray.runs.staging`."""
        staged = self.staging.exists() and self.exists() and self.read_record().staged
        return self.staging if staged else self.root


def _stems(folder: Location) -> list[str]:
    return [f.name.removesuffix(f.suffix) for f in folder.children() if f.suffix == ".safetensors"]
