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

from ktray.errors import InputError, KtrayError
from ktray.export.module import Exported
from ktray.export.notes import ExportNotes
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import choose_model
from ktray.runs.migrate import session_layout_tag
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.runs.weights import load_model, read_export_notes
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location


@dataclass(frozen=True)
class LoadedExport:
    module: Any  # as a rule TorchScript: `forward`, `start`, `predict` and `update`
    vocabulary: Vocabulary
    notes: ExportNotes
    format_version: int = FORMAT_VERSION

    @cached_property
    def identity(self) -> str:
        """Equal for equal weights and ids, wherever the file lies and whenever it was written."""
        digest = hashlib.sha256(self.vocabulary.to_json().encode())
        digest.update(session_layout_tag(self.format_version))
        for name, tensor in self.module.state_dict().items():
            digest.update(name.encode() + tensor.numpy().tobytes())
        return digest.hexdigest()[:16]


def load_export(place: str | os.PathLike[str], model: str | None = None) -> LoadedExport:
    """An export file, or the export of a run's `model`."""
    location = Location.parse(place)
    if not location.exists():
        raise InputError(f"There is no run folder or export {os.fspath(place)!r}.")
    if location.is_folder():
        run = RunFolder.open(place)
        return _load_row(run, choose_model(run, model))
    if location.suffix == ".safetensors" and (run := RunFolder(location.parent.parent)).exists():
        export = _load_row(run, choose_model(run, location.name.removesuffix(location.suffix)))
    else:
        export = _load(location)
    if model is not None and model.lower() != export.notes.model:
        raise InputError(
            f"{place} is an export of {export.notes.model}, not of {model}. "
            "Leave out the model, or name the run folder."
        )
    return export


def _load_row(run: RunFolder, row: pd.Series) -> LoadedExport:
    if row["status"] == "no export" and (notes := read_export_notes(run.weights(row["model"]))):
        saved = load_model(run, row["model"])  # It needs the code that TorchScript could not take.
        module = Exported(saved.fits, saved.shares).eval()
        return LoadedExport(module, saved.vocabulary, ExportNotes.model_validate(notes))
    if pd.isna(row["export"]):
        raise InputError(
            f"{row['model']} has no export in the run {run.name}. "
            f"The leaderboard says: {row['warnings']}"
        )
    location = run.export(row["model"])
    if not location.exists():
        raise InputError(f"{location} is missing. Copy the run again, or choose another model.")
    return _load(location)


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
        return LoadedExport(
            module, Vocabulary.from_json(vocabulary), notes, stored["format_version"]
        )
    except KtrayError:
        raise
    except Exception as error:  # Damage shows in zipfile, zlib, json or torch, each in its own way.
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"{location} is damaged, or is not an export of ktray ({reason}). "
            "Name a run folder, or a whole copy of a .pt file from its models/."
        ) from error
