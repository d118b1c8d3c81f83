"""Finding an export, checking it and loading it."""

import hashlib
import io
import json
import os
import warnings
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from ktray.data.vocabulary import Vocabulary
from ktray.errors import InputError, KtrayError
from ktray.runs.folder import RunFolder
from ktray.runs.notes import ExportNotes
from ktray.runs.record import check_format
from ktray.storage import Location


@dataclass(frozen=True)
class LoadedExport:
    module: Any  # TorchScript: `forward`, `start`, `predict` and `update`
    vocabulary: Vocabulary
    notes: ExportNotes

    @cached_property
    def identity(self) -> str:
        """Equal for equal weights and ids, wherever the file lies and whenever it was written."""
        digest = hashlib.sha256(self.vocabulary.to_json().encode())
        for name, tensor in self.module.state_dict().items():
            digest.update(name.encode() + tensor.numpy().tobytes())
        return digest.hexdigest()[:16]


def load_export(place: str | os.PathLike[str], model: str | None = None) -> LoadedExport:
    """An export file, or the export of a run's `model`."""
    location = Location.parse(place)
    if not location.exists():
        raise InputError(f"There is no run folder or export {os.fspath(place)!r}.")
    if location.is_folder():
        return _load(_export_of(RunFolder.open(place), model))
    export = _load(location)
    if model is not None and model.lower() != export.notes.model:
        raise InputError(
            f"{place} is an export of {export.notes.model}, not of {model}. "
            "Leave out the model, or name the run folder."
        )
    return export


def choose_model(run: RunFolder, model: str | None) -> pd.Series:
    """The leaderboard's row for `model`; else the best with an export, if any has one."""
    table = _leaderboard(run)
    if model is None:
        return table.iloc[table["export"].notna().argmax()]
    rows = table[table["model"] == model.lower()]
    if rows.empty:
        raise InputError(
            f"The run {run.name} has no model {model!r}. It has {', '.join(table['model'])}."
        )
    return rows.iloc[0]


def _leaderboard(run: RunFolder) -> pd.DataFrame:
    if not run.table("leaderboard").exists():
        raise _unfinished(run)
    try:
        table = run.read_table("leaderboard").sort_values("rank")
        return table[["model", "export", "warnings"]]
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{run.table('leaderboard')} is damaged ({error}). Name an export in models/ instead."
        ) from error


def _unfinished(run: RunFolder) -> InputError:
    return InputError(
        f"The run {run.name} has no export yet: its state is {run.read_record().state}. "
        "Let it finish, or carry it on with ktray search --resume."
    )


def _export_of(run: RunFolder, model: str | None) -> Location:
    row = choose_model(run, model)
    if pd.isna(row["export"]):
        if run.read_record().state != "complete":
            raise _unfinished(run)
        raise InputError(
            f"{row['model']} has no export in the run {run.name}. "
            f"The leaderboard says: {row['warnings']}"
        )
    location = run.export(row["model"])
    if not location.exists():
        raise InputError(f"{location} is missing. Copy the run again, or choose another model.")
    return location


def _load(location: Location) -> LoadedExport:
    content = location.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # PyTorch skips the checksums, and would load changed weights without a word.
            if (broken := archive.testzip()) is not None:
                raise ValueError(f"the checksum of {broken} is wrong")
            extra = archive.namelist()[0].partition("/")[0] + "/extra/"
            stored = json.loads(archive.read(extra + "ktray.json"))
            check_format(stored["format_version"], str(location))
            vocabulary = archive.read(extra + "vocabulary.json")
        with warnings.catch_warnings(action="ignore"):  # Each call says that it is deprecated.
            module = torch.jit.load(io.BytesIO(content), map_location="cpu")
        notes = ExportNotes.model_validate(stored)
        return LoadedExport(module, Vocabulary.from_json(vocabulary), notes)
    except KtrayError:
        raise
    except Exception as error:  # Damage shows in zipfile, zlib, json or torch, each in its own way.
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"{location} is damaged, or is not an export of ktray ({reason}). "
            "Name a run folder, or a whole copy of a .pt file from its models/."
        ) from error
