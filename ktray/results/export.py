"""Compiling a model to TorchScript, and checking the file against the trained model."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ktray.data.histories import Histories
from ktray.results.exported import Exported
from ktray.runs.record import FORMAT_VERSION
from ktray.runs.scoring import score_histories
from ktray.runs.weights import SavedModel

# The trained model ran other kernels, perhaps on a GPU. Rounding stays far below this, and a
# wrong weight, window or id goes far above it.
_TOLERANCE = 1e-3
_SAMPLE_STUDENTS, _SAMPLE_RESPONSES = 24, 1200


@dataclass(frozen=True)
class Evidence:
    """Some histories, and what one fit predicted for them when it was trained."""

    histories: Histories
    predictions: np.ndarray

    def sample(self) -> "Evidence":
        """The beginnings of a few histories, from the shortest to the longest."""
        order = np.argsort(self.histories.lengths, kind="stable")
        chosen = np.unique(order[np.linspace(0, len(order) - 1, _SAMPLE_STUDENTS).astype(int)])
        few = self.histories.take(chosen)
        kept = np.concatenate([np.arange(length) < _SAMPLE_RESPONSES for length in few.lengths])
        cut = replace(
            few,
            offsets=np.concatenate([[0], np.minimum(few.lengths, _SAMPLE_RESPONSES).cumsum()]),
            skill_set=few.skill_set[kept],
            item=few.item[kept],
            correct=few.correct[kept],
        )
        return Evidence(cut, self.predictions[self.histories.rows_of(chosen)][kept])


@dataclass(frozen=True)
class Export:
    module: nn.Module  # as loaded back from `content`, or plain PyTorch when there is none
    content: bytes | None
    warnings: tuple[str, ...]


def build_export(
    model: SavedModel, evidence: Sequence[Evidence], notes: Mapping[str, Any]
) -> Export:
    """`evidence` has an entry for each fit, and `notes` go into the file's ktray.json."""
    plain = Exported(model.fits, model.shares).eval()
    samples = [entry.sample() for entry in evidence]
    found = _leak_warnings(plain, samples[0].histories)
    extras = {
        "vocabulary.json": model.vocabulary.to_json(),
        "ktray.json": json.dumps({"format_version": FORMAT_VERSION, **notes}),
    }
    try:
        content, loaded = _compile(plain, extras)
        gap = max(
            np.abs(score_histories(member, sample.histories) - sample.predictions).max()
            for member, sample in zip(loaded.members.children(), samples, strict=True)
        )
    except Exception as error:  # TorchScript raises many kinds, for code that is the user's.
        reason = " ".join(str(error).split())[:300]
        return Export(plain, None, (*found, f"It has no export, as TorchScript failed: {reason}"))
    if not gap <= _TOLERANCE:
        problem = f"It has no export, as TorchScript was off from the trained model by {gap:.2g}."
        return Export(plain, None, (*found, problem))
    return Export(loaded, content, found)


def _compile(plain: Exported, extras: dict[str, str]) -> tuple[bytes, Any]:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Each call says that it is deprecated.
        torch.jit.save(torch.jit.script(plain), file, _extra_files=extras)
        return file.getvalue(), torch.jit.load(io.BytesIO(file.getvalue()))


def _leak_warnings(module: Exported, histories: Histories) -> tuple[str, ...]:
    """Flip the last answer of each history, which no prediction may depend on."""
    flipped = histories.correct.copy()
    flipped[histories.offsets[1:] - 1] ^= 1
    after = score_histories(module, replace(histories, correct=flipped))
    if np.abs(after - score_histories(module, histories)).max() > 1e-5:
        return ("Its predictions change with the answer being predicted, so its scores are void.",)
    return ()
