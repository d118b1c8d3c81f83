"""The files of one run."""

import io
import os
from dataclasses import dataclass
from typing import Self

import pandas as pd

from ktray.data.tables import write_table
from ktray.errors import InputError
from ktray.runs.record import RunRecord
from ktray.storage import Location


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
        (self.root / "run.json").write_bytes(record.model_dump_json(indent=2).encode())

    def table(self, name: str) -> Location:
        """`leaderboard`, `comparisons`, `trials`, `curves` or `importance`."""
        return self.root / f"{name}.csv"

    def read_table(self, name: str) -> pd.DataFrame:
        """A table, in which only an empty cell is a missing value."""
        content = io.BytesIO(self.table(name).read_bytes())
        text = dict.fromkeys(("model", "options", "export", "warnings", "scored", "error"), "str")
        return pd.read_csv(content, dtype=text, keep_default_na=False, na_values=[""])

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        write_table(frame, self.table(name))

    def predictions(self, model: str) -> Location:
        return self.root / "predictions" / f"{model}.parquet"

    def read_predictions(self, model: str, split: str) -> pd.DataFrame:
        """The `valid` or `test` rows, by fold, seed, student and position."""
        with self.predictions(model).open() as file:
            return pd.read_parquet(file, filters=[("split", "==", split)])

    def export(self, model: str) -> Location:
        return self.root / "models" / f"{model}.pt"

    def weights(self, model: str) -> Location:
        return self.root / "models" / f"{model}.safetensors"

    def fit(self, key: str) -> Location:
        """A finished fit that may yet win, with its validation predictions."""
        return self.root / "fits" / f"{key}.safetensors"

    def fit_keys(self) -> set[str]:
        return {file.name.removesuffix(".safetensors") for file in (self.root / "fits").children()}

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
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def heartbeat(self) -> Location:
        return self.root / "driver.json"
