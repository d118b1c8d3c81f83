"""This module finds a trained model's export, checks it and loads it.

An *export* is a TorchScript file in a run's `models/`. It is a zip archive that also holds the
vocabulary (`vocabulary.json`) and notes on the training data (`ktray.json`).

A run's *default model* is the one that its leaderboard marks for use when no model is named. A
*format* is a numbered version of how ktray stores runs and exports.
"""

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

from ktray.data.interactions import CleaningRules
from ktray.errors import InputError, KtrayError
from ktray.export.further_items import vocabulary_of
from ktray.export.module import Exported
from ktray.export.notes import ExportNotes
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row
from ktray.runs.migrate import session_layout_tag
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.runs.weights import load_model, read_export_notes
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location

_IDENTITY_LENGTH = 16  # hexadecimal digits
_MAX_REASON_LENGTH = 200  # characters of another library's error that a message quotes


@dataclass(frozen=True)
class LoadedExport:
    """A trained model in memory, with its ids and the notes on how its training data was read."""

    # It has `forward`, `start`, `predict` and `update`. It is TorchScript, unless the model could
    # not be compiled.
    module: Any
    vocabulary: Vocabulary
    notes: ExportNotes
    format_version: int = FORMAT_VERSION

    @cached_property
    def identity(self) -> str:
        """A hash of the weights and ids, which ties a student's saved state to this model.

        It does not depend on where the file lies, or on when it was written. It does cover the
        layout of the state's tensors, which differs between formats even for the same weights.
        """
        digest = hashlib.sha256(self.vocabulary.to_json().encode())
        digest.update(session_layout_tag(self.format_version))
        for name, tensor in self.module.state_dict().items():
            digest.update(name.encode() + tensor.numpy().tobytes())
        return digest.hexdigest()[:_IDENTITY_LENGTH]

    @property
    def uses_format_2_rules(self) -> bool:
        """Whether the model's training data was cleaned by the older rules of formats 1 and 2.

        Its inputs must then be read by them too. They leave ids such as "12.0" as written, fill a
        missing time from the previous response, and differ on copied rows and rows with equal
        times.
        """
        return self.notes.precedent.rules == CleaningRules.FORMAT_2


def load_export(run_or_export: str | os.PathLike[str], model: str | None = None) -> LoadedExport:
    """Load an export file, or a run's `model`. Without `model`, a run gives its default model."""
    location = Location.parse(run_or_export)
    if not location.exists():
        raise InputError(f"There is no run folder or export {os.fspath(run_or_export)!r}.")
    if location.is_folder():
        return _load_from_run(RunFolder.open(run_or_export), model)

    export = _load_model_file(location)
    # Stored names are in lower case, and the user may type any case.
    if model is not None and model.lower() != export.notes.model:
        raise InputError(
            f"{run_or_export} is an export of {export.notes.model}, not of {model}. "
            "Leave out the model, or name the run folder."
        )
    return export


def _load_model_file(file: Location) -> LoadedExport:
    """Load a `.pt` export. A `.safetensors` file in a run stands for that run's model."""
    if file.suffix != ".safetensors":
        return _load_torchscript(file)
    run = RunFolder(file.parent.parent)  # The file is RUN/models/MODEL.safetensors.
    if not run.exists():
        raise InputError(
            f"{file} holds weights, which ktray loads only from their run folder. "
            "Name that folder, or a .pt file from its models/."
        )
    return _load_from_run(run, file.name.removesuffix(file.suffix))


def _load_from_run(run: RunFolder, model: str | None) -> LoadedExport:
    """Load a model on the run's leaderboard from its export, or failing that from its weights."""
    row = find_model_row(run, model)
    name = row["model"]
    if row["status"] == "no export":  # The model works, but TorchScript failed on it.
        export = _load_from_weights(run, name)
        if export is not None:
            return export
    if pd.isna(row["export"]):  # This column holds the file's path, if there is one.
        raise InputError(
            f"{name} has no export in the run {run.name}. The leaderboard says: {row['warnings']}"
        )
    file = run.export(name)
    if not file.exists():
        raise InputError(f"{file} is missing. Copy the run again, or choose another model.")
    return _load_torchscript(file)


def _load_from_weights(run: RunFolder, model: str) -> LoadedExport | None:
    """Rebuild a model that TorchScript could not compile. Its Python code must be importable.

    Return None if the file of weights has no notes on the training data.
    """
    notes = read_export_notes(run.weights(model))
    if not notes:
        return None
    saved = load_model(run, model)
    # This is the module that an export holds, as plain PyTorch. It averages the training runs.
    module = Exported(saved.fits, saved.shares).eval()
    return LoadedExport(module, vocabulary_of(saved), ExportNotes.model_validate(notes))


def _load_torchscript(file: Location) -> LoadedExport:
    """Load a `.pt` export, and report any damage to it as an InputError."""
    content = file.read_bytes()
    try:
        return _parse_export(content, str(file))
    except KtrayError:
        raise
    except Exception as error:  # Damage shows in zipfile, zlib, json or torch, each in its own way.
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
        raise InputError(
            f"{file} is damaged, or is not an export of ktray ({reason}). "
            "Name a run folder, or a whole copy of a .pt file from its models/."
        ) from error


def _parse_export(content: bytes, file_name: str) -> LoadedExport:
    """Check the archive's checksums and format version, and then load what it holds."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # PyTorch skips the checksums, and would silently load changed weights.
        damaged_entry = archive.testzip()
        if damaged_entry is not None:
            raise ValueError(f"the checksum of {damaged_entry} is wrong")
        root_folder = archive.namelist()[0].split("/")[0]
        stored_notes = json.loads(archive.read(f"{root_folder}/extra/ktray.json"))
        format_version = stored_notes["format_version"]
        check_format(format_version, file_name)
        vocabulary_json = archive.read(f"{root_folder}/extra/vocabulary.json")

    with warnings.catch_warnings(action="ignore"):  # `jit.load` warns that it is deprecated.
        module = torch.jit.load(io.BytesIO(content), map_location="cpu")
    return LoadedExport(
        module=module,
        vocabulary=Vocabulary.from_json(vocabulary_json),
        notes=ExportNotes.model_validate(stored_notes),
        format_version=format_version,
    )
