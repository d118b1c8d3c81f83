"""Compiling a model to TorchScript, and checking the file against the trained model."""

import copy
import io
import itertools
import json
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktray.data.spans import spans
from ktray.export.module import Exported
from ktray.export.scoring import ONE_AT_A_TIME, score_histories
from ktray.models.registry import MODELS
from ktray.runs.record import FORMAT_VERSION
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories

# The trained model ran other kernels, perhaps on a GPU. Rounding stays far below this, and a
# wrong weight, window or id goes far above it.
_TOLERANCE = 1e-3
_SAMPLE_STUDENTS, _SAMPLE_RESPONSES = 24, 1200


@dataclass(frozen=True)
class ParitySample:
    """Some histories, and what one fit predicted for them when it was trained."""

    histories: Histories
    predictions: np.ndarray  # masked where a response was only seen

    @classmethod
    def of(cls, data: EncodedDataset, fold: int, scored: np.ndarray) -> "ParitySample":
        histories = data.fold(fold)
        predictions = np.ma.masked_all(histories.responses, np.float32)
        predictions[data.scored(fold).scored()] = scored
        return cls(histories, predictions)

    def sample(self) -> "ParitySample":
        """The beginnings of a few histories, from the shortest to the longest."""
        if not self.histories.students:
            return self
        order = np.argsort(self.histories.lengths, kind="stable")
        chosen = np.unique(order[np.linspace(0, len(order) - 1, _SAMPLE_STUDENTS).astype(int)])
        starts, lengths = self.histories.offsets[chosen], self.histories.lengths[chosen]
        unscored = np.add.reduceat(
            np.ma.getmaskarray(self.predictions), self.histories.offsets[:-1], dtype=int
        )
        lengths = np.minimum(lengths, unscored[chosen] + _SAMPLE_RESPONSES)
        return ParitySample(
            self.histories.cut(starts, lengths), self.predictions[spans(starts, lengths)]
        )


@dataclass(frozen=True)
class Export:
    module: nn.Module  # as saved and loaded back, or plain PyTorch when there is no `content`
    content: bytes | None
    warnings: tuple[str, ...] = ()


def build_export(
    model: SavedModel, evidence: Sequence[ParitySample], notes: Mapping[str, Any]
) -> Export:
    """`evidence` has an entry for each fit, and `notes` go into the file's ktray.json."""
    plain = Exported(model.fits, model.shares).eval()
    samples = [entry.sample() for entry in evidence]
    extras = {
        "vocabulary.json": model.vocabulary.to_json(),
        "ktray.json": json.dumps({"format_version": FORMAT_VERSION, **notes}),
    }
    try:
        with ONE_AT_A_TIME:
            content, shipped, loaded = _compile(model, extras)
        try:
            gap = _largest_gap(shipped, samples)
        except Exception:
            _largest_gap(loaded, samples)  # It fails too, and can quote the line.
            raise
    except Exception as error:  # TorchScript raises many kinds, for code that is the user's.
        return Export(plain, None, (f"It has no export, as TorchScript failed: {gist(error)}",))
    if not gap <= _TOLERANCE:
        problem = (
            f"It has no export, as TorchScript was off from the trained model by {gap:.2g}. "
            "Look for dropout that stays on, or a tensor that is neither parameter nor buffer."
        )
        return Export(plain, None, (problem,))
    return Export(loaded, content)


def _compile(model: SavedModel, extras: dict[str, str]) -> tuple[bytes, Any, Any]:
    """The file, its module, and that with the debug records that quote a user's code in errors."""
    module, file = Exported(model.fits, model.shares).eval(), io.BytesIO()
    _create_attributes(module)
    for member in module.members:
        _open_dataclasses(member.model)
    with warnings.catch_warnings(action="ignore"):  # Each call says that it is deprecated.
        torch.jit.save(torch.jit.script(module), file, _extra_files=extras)
        content = _without_source_paths(file)
        shipped = torch.jit.load(io.BytesIO(content))
        if all(fit.config.model in MODELS for fit in model.fits):
            return content, shipped, shipped
        return content, shipped, torch.jit.load(io.BytesIO(file.getvalue()))


def _without_source_paths(file: io.BytesIO) -> bytes:
    """The debug records name files on this machine, and loading does without them."""
    stripped = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(stripped, "w") as target:
        for record in source.infolist():
            if not record.filename.endswith(".debug_pkl"):
                target.writestr(record, source.read(record))
    return stripped.getvalue()


@torch.no_grad()
def _create_attributes(module: Exported) -> None:
    """TorchScript must find every attribute that `forward` sets, and saves its value.

    Made-up responses create them without putting a student's into the file.
    """
    weights, made_up = copy.deepcopy(module.state_dict()), torch.zeros(2, 2)
    module.train()(made_up, made_up)
    module.load_state_dict(weights)  # A pass in training moves running statistics.
    module.eval()(made_up, made_up)


def _open_dataclasses(root: nn.Module) -> None:
    """Let TorchScript read `self.settings.dim`: it sees into a module, but not a dataclass."""
    for module in list(root.modules()):
        for name, value in list(vars(module).items()):
            if is_dataclass(value) and not isinstance(value, type):
                opened = nn.Module()
                vars(opened).update({f.name: getattr(value, f.name) for f in fields(value)})
                setattr(module, name, opened)


def _largest_gap(loaded: Any, samples: Sequence[ParitySample]) -> float:
    """Between any member and its own fit's predictions; NaN if one of them is."""

    def alone(member: Any, *given: Tensor) -> Tensor:
        return member(loaded.bundle(*given))

    gaps = [
        score_histories(partial(alone, member), sample.histories) - sample.predictions
        for member, sample in zip(loaded.members.children(), samples, strict=True)
    ]
    return float(np.abs(np.ma.concatenate(gaps).compressed()).max(initial=0))


def gist(error: Exception) -> str:
    """TorchScript's reason, and the line of code that it points at."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    marked = [code for code, mark in itertools.pairwise(lines) if mark.endswith("<--- HERE")]
    if not marked:
        return " ".join(lines)[:300] or type(error).__name__
    # The compiler starts with the cause; a traceback from running the code ends with it.
    cause = -1 if lines[0].startswith("The following operation failed") else 0
    return f"{lines[cause].rstrip(':.')[:200]}, at `{marked[cause][:100]}`."
