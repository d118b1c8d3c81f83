"""Name, read and write the files of one run, on a local disk or behind a URI.

A run's results (its leaderboard, models and predictions) are *published*, which means replaced all
at once. They are written into staging/, one write of run.json sends readers there, and they are
then copied to their usual places. The methods here always point at the copy that is whole. See
`ktray.runs.staging`.

A *fit* is one training run of a model, such as on one fold with one seed. The *driver* is the
process that runs the search.
"""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from ktray.data.tables import write_table
from ktray.errors import InputError
from ktray.runs.record import RunRecord
from ktray.runs.trials import Trial, curves_table, trials_table
from ktray.storage import Location
from ktray.training.metrics import AUC, Metric

# These are replaced together when results are published. A folder lists its files' suffixes.
RESULT_TABLES = ("comparisons", "slices", "leaderboard")
RESULT_FOLDERS = {"models": (".pt", ".safetensors"), "predictions": (".parquet",)}
# What a model's tables in explain/ can be about. They are replaced with the results too.
MODEL_TABLE_SUBJECTS = ("items", "skills")
# These are written during the search, and only grow.
SEARCH_TABLES = ("trials", "curves", "importance")

# Columns that are read as text, even where they are empty or look like numbers.
_TEXT_COLUMNS = ("model", "options", "export", "warnings", "scored", "error", "slice")


@dataclass(frozen=True)
class RunFolder:
    """The folder of a search or a refit. It need not exist yet."""

    root: Location

    @classmethod
    def open(cls, place: str | os.PathLike[str]) -> Self:
        """Open an existing run, and refuse one whose format this version cannot read."""
        folder = cls(Location.parse(place))
        if not folder.exists():
            raise InputError(f"{place} is not a run folder: it has no run.json.")
        folder.read_record()
        return folder

    @property
    def name(self) -> str:
        return self.root.name

    # run.json

    def exists(self) -> bool:
        """Tell whether the folder holds a run, which takes a run.json."""
        return self._record_file.exists()

    def read_record(self) -> RunRecord:
        return RunRecord.from_json(self._record_file.read_bytes(), str(self._record_file))

    def write_record(self, record: RunRecord) -> None:
        self._record_file.write_bytes(record.to_json())

    # Tables

    def table(self, name: str) -> Location:
        """Return the CSV file of one of `RESULT_TABLES` or `SEARCH_TABLES`."""
        parent = self._published_root if name in RESULT_TABLES else self.root
        return parent / f"{name}.csv"

    def read_table(self, name: str, least_lines: int = 0) -> pd.DataFrame:
        """Read a table, in which only an empty cell is a missing value.

        A file that ends within a line, or has fewer than `least_lines`, is refused as damaged.
        """
        location = self.table(name)
        content = location.read_bytes()
        is_cut_short = not content.endswith(b"\n") or content.count(b"\n") < least_lines
        try:
            if is_cut_short:
                raise ValueError("it is cut short")
            return pd.read_csv(
                io.BytesIO(content),
                dtype=dict.fromkeys(_TEXT_COLUMNS, "str"),
                keep_default_na=False,
                na_values=[""],
            )
        except ValueError as error:
            raise self.damaged(location, error) from error

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        write_table(frame, self.table(name))

    def write_trials(self, trials: Sequence[Trial], objective: Metric = AUC) -> None:
        """Write trials.csv and curves.csv."""
        self.write_table("trials", trials_table(trials, objective))
        self.write_table("curves", curves_table(trials))

    def damaged(self, location: Location, error: Exception) -> InputError:
        """Return the error to raise for a damaged file that `ktray search --resume` can rewrite."""
        return InputError(
            f"{location} is damaged ({error}). Copy the run again, or have it written again by "
            f"ktray search --resume --name {self.name}. Each export in models/ works by itself."
        )

    # Published models and their predictions

    def predictions(self, model: str) -> Location:
        """Return the file of a model's validation and test predictions."""
        return self._published_root / "predictions" / f"{model}.parquet"

    def read_predictions(self, model: str, split: str) -> pd.DataFrame:
        """Read the "valid" or "test" rows, which are sorted by fold, seed, student and position."""
        return self._read_parquet(self.predictions(model), filters=[("split", "==", split)])

    def single_fits(self, model: str) -> Location:
        """Return the file with a column of test predictions for each fit that an export averages.

        A model whose export has only one fit has no such file.
        """
        return self.predictions(f"{model}.fits")

    def read_single_fits(self, model: str) -> pd.DataFrame:
        return self._read_parquet(self.single_fits(model))

    def export(self, model: str) -> Location:
        """Return a model's TorchScript file, which works without ktray."""
        return self._published_root / "models" / f"{model}.pt"

    def weights(self, model: str) -> Location:
        """Return the file of a published model's weights and hyperparameters."""
        return self._published_root / "models" / f"{model}.safetensors"

    def model_table(self, model: str, subject: str) -> Location:
        """Return the CSV file of a model's table about one of `MODEL_TABLE_SUBJECTS`."""
        return self._published_root / "explain" / f"{model}-{subject}.csv"

    def saved_models(self) -> list[str]:
        """List the names of the published models."""
        return _safetensors_stems(self._published_root / "models")

    # The files of single fits, each named by its key, such as "dkt-trial3-fold0-seed0"

    def fit(self, key: str) -> Location:
        """Return the file of a finished fit's weights and validation predictions.

        Only the fits of each model's best few trials are kept.
        """
        return self.root / "fits" / f"{key}.safetensors"

    def fit_keys(self) -> set[str]:
        """Return the keys of the finished fits that are stored."""
        return set(_safetensors_stems(self.root / "fits"))

    def checkpoint(self, key: str) -> Location:
        """Return the file from which an unfinished fit goes on."""
        return self.checkpoints / f"{key}.safetensors"

    def failure(self, key: str) -> Location:
        """Return the text file with the traceback of a failed fit."""
        return self.root / "failures" / f"{key}.txt"

    # Other files and folders

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def study(self) -> Location:
        """The journal of the Optuna studies, which is the record of the search."""
        return self.root / "study.journal"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    @property
    def explain(self) -> Location:
        """The folder of the tables of items and skills, the concepts and the students' traces."""
        return self.root / "explain"

    @property
    def charts(self) -> Location:
        return self.root / "charts"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def heartbeat(self) -> Location:
        """The file that a live driver keeps fresh, so that no second one takes the run."""
        return self.root / "driver.json"

    @property
    def staging(self) -> Location:
        """The folder in which new results are written before they are put in service."""
        return self.root / "staging"

    @property
    def _record_file(self) -> Location:
        return self.root / "run.json"

    @property
    def _published_root(self) -> Location:
        """The folder with the whole results: staging/ until they are copied out, else the root."""
        # `staged` is set in run.json from when staging/ is complete until it has been copied.
        is_staged = self.staging.exists() and self.exists() and self.read_record().staged
        return self.staging if is_staged else self.root

    def _read_parquet(self, location: Location, **options: Any) -> pd.DataFrame:
        with location.open_snapshot() as file:
            try:
                return pd.read_parquet(file, **options)
            except ValueError as error:
                raise self.damaged(location, error) from error


def _safetensors_stems(folder: Location) -> list[str]:
    """List the names of a folder's .safetensors files, without that suffix."""
    files = [file for file in folder.children() if file.suffix == ".safetensors"]
    return [file.name.removesuffix(file.suffix) for file in files]
