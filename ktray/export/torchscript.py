"""This module compiles a model to TorchScript, and checks the file against the trained model.

A *fit* is one training run of a model, such as on one fold with one seed. An export averages one or
more fits, each of which becomes one of its *members*.
"""

import copy
import io
import itertools
import json
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ktray.data.spans import spans
from ktray.errors import InputError
from ktray.export.further_items import vocabulary_of
from ktray.export.module import Exported
from ktray.export.scoring import ONE_AT_A_TIME, score_histories
from ktray.models.faults import locate_fault
from ktray.models.registry import MODELS, is_pykt
from ktray.runs.record import FORMAT_VERSION
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories
from ktray.training.fast_paths import check_fast_paths

# The trained model ran other kernels, perhaps on a GPU. Rounding stays far below this, and a
# wrong weight, window or id goes far above it.
_TOLERANCE = 1e-3
_PYKT_TOLERANCE = 0.02  # In sparseKT, rounding can change which responses get attention.
_SAMPLE_STUDENTS = 24
_SAMPLE_RESPONSES = 1200  # the most scored responses of one student


@dataclass(frozen=True)
class ParitySample:
    """Validation histories and one fit's predictions for them, which its export must reproduce."""

    histories: Histories
    predictions: np.ndarray  # [responses], masked where a response was context and not scored

    @classmethod
    def of(cls, data: EncodedDataset, fold: int, scored: np.ndarray) -> "ParitySample":
        """Pair the histories of a validation fold with one fit's predictions for them.

        `scored` has a prediction only for each response that counted in the validation score. The
        other responses were read only as history, and their entries are masked.
        """
        histories = data.fold_histories(fold)
        predictions = np.ma.masked_all(histories.responses, np.float32)
        predictions[data.scored_windows(fold).scored_mask()] = scored
        return cls(histories, predictions)

    def sample(self) -> "ParitySample":
        """Keep the beginnings of a few histories, spread from the shortest to the longest."""
        histories = self.histories
        if not histories.students:
            return self
        by_length = np.argsort(histories.lengths, kind="stable")
        ranks = np.linspace(0, len(by_length) - 1, _SAMPLE_STUDENTS).astype(int)
        students = np.unique(by_length[ranks])

        is_unscored = np.ma.getmaskarray(self.predictions)
        unscored_counts = np.add.reduceat(is_unscored, histories.offsets[:-1], dtype=int)
        starts = histories.offsets[students]
        # Allow for the unscored responses, so that the cut does not leave only those.
        lengths = np.minimum(histories.lengths, unscored_counts + _SAMPLE_RESPONSES)[students]
        return ParitySample(
            histories.cut(starts, lengths), self.predictions[spans(starts, lengths)]
        )


@dataclass(frozen=True)
class Export:
    """The outcome of exporting a model. Without `content`, the warnings say what went wrong."""

    module: nn.Module  # as saved and loaded back, or plain PyTorch when there is no `content`
    content: bytes | None  # of the .pt file
    warnings: tuple[str, ...] = ()


class _Compiled(NamedTuple):
    content: bytes  # the file to ship, which has no debug records
    shipped: Any  # the module loaded from `content`
    debuggable: Any  # the same with its debug records, so that an error can quote the user's code


def build_export(
    model: SavedModel, evidence: Sequence[ParitySample], notes: Mapping[str, Any]
) -> Export:
    """Compile a model, and check that each fit still predicts what it did in validation.

    `evidence` has each fit's validation predictions, and `notes` go into the file's ktray.json. If
    compiling or the check fails, the result has no file, but the model can still be served as plain
    PyTorch.

    A user's model may override methods such as `update_state` with faster ones. If those disagree
    with its `forward`, it cannot be served in either way, so `FastPathError` is raised.
    """
    plain = Exported(model.fits, model.shares).eval()
    samples = [entry.sample() for entry in evidence]
    if any(is_pykt(fit.config.model) for fit in model.fits):
        _check_same_pykt(plain, samples)
        return Export(plain, None)  # TorchScript can compile none of pyKT's classes.
    for fit, member, sample in zip(model.fits, plain.members, samples, strict=True):
        is_users_model = fit.config.model not in MODELS
        if is_users_model and sample.histories.students:
            check_fast_paths(member.model, sample.histories)

    extra_files = {
        "vocabulary.json": vocabulary_of(model).to_json(),
        "ktray.json": json.dumps({"format_version": FORMAT_VERSION, **notes}),
    }
    try:
        with ONE_AT_A_TIME:
            compiled = _compile(model, extra_files)
        try:
            gap = _largest_gap(compiled.shipped, samples)
        except Exception:
            # The copy with debug records fails in the same way, and its error quotes the faulty
            # line of code. So let that error be the one that is reported.
            _largest_gap(compiled.debuggable, samples)
            raise
    except Exception as error:  # TorchScript raises many kinds, for code that is the user's.
        problem = f"It has no export, as TorchScript failed: {summarise_error(error)}"
        if "Tensor (inferred)" in str(error):  # TorchScript's type for an unannotated argument
            problem += " Annotate that method's arguments, as in `candidates: ktray.Responses`."
        return Export(plain, None, (problem,))

    if not gap <= _TOLERANCE:  # NaN fails too.
        problem = (
            f"It has no export, as TorchScript was off from the trained model by {gap:.2g}. "
            "Look for dropout that stays on, or a tensor that is neither parameter nor buffer."
        )
        return Export(plain, None, (problem,))
    # The file has no debug records. The module keeps them, so later errors can quote the code.
    return Export(compiled.debuggable, compiled.content)


def summarise_error(error: Exception) -> str:
    """Put an error on one line. Of TorchScript's, keep the cause and the code it points at."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # TorchScript quotes the source, and puts "<--- HERE" on the line below the faulty one.
    marked_code = [code for code, mark in itertools.pairwise(lines) if mark.endswith("<--- HERE")]
    if not marked_code:
        message = " ".join(lines) or type(error).__name__
        location = locate_fault(error)
        return f"{location}: {message}" if location else message
    # The compiler starts with the cause. A traceback from running the code ends with it.
    is_traceback = lines[0].startswith("The following operation failed")
    index = -1 if is_traceback else 0
    cause = lines[index].rstrip(":.")
    return f"{cause}, at `{marked_code[index][:100]}`."


def _check_same_pykt(module: Exported, samples: Sequence[ParitySample]) -> None:
    """Raise if a pyKT model predicts otherwise here than it did on the worker that trained it."""
    gap = _largest_gap(module, samples)
    if not gap <= _PYKT_TOLERANCE:
        raise InputError(
            f"Its predictions are off from those in validation by {gap:.2g}. "
            "Install the same version of pyKT on every node."
        )


def _compile(model: SavedModel, extra_files: dict[str, str]) -> _Compiled:
    """Script the model, save it with `extra_files`, and load it back as a user would.

    The file is stripped of its debug records, which hold source code and local paths. A user's
    model is also loaded with them, so that an error in it can quote the faulty line.
    """
    module = Exported(model.fits, model.shares).eval()
    _create_attributes(module)
    for member in module.members:
        _replace_dataclasses(member.model)

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Each call says that it is deprecated.
        torch.jit.save(torch.jit.script(module), file, _extra_files=extra_files)
        content = _without_debug_records(file)
        shipped = torch.jit.load(io.BytesIO(content))
        has_user_code = any(fit.config.model not in MODELS for fit in model.fits)
        debuggable = torch.jit.load(io.BytesIO(file.getvalue())) if has_user_code else shipped
    return _Compiled(content, shipped, debuggable)


def _without_debug_records(file: io.BytesIO) -> bytes:
    """Copy a .pt archive without its debug records, which hold local file paths."""
    stripped = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(stripped, "w") as target:
        for record in source.infolist():
            if not record.filename.endswith(".debug_pkl"):
                target.writestr(record, source.read(record))
    return stripped.getvalue()


@torch.no_grad()
def _create_attributes(module: Exported) -> None:
    """Run `forward` in both modes, so that every attribute that it sets exists for TorchScript.

    TorchScript saves the attributes' values, so the inputs are zeros and not a real student's.
    """
    weights = copy.deepcopy(module.state_dict())
    zeros = torch.zeros(2, 2)  # [batch, time], as both the skills and the answers
    module.train()(zeros, zeros)
    module.load_state_dict(weights)  # A pass in training mode moves running statistics.
    module.eval()(zeros, zeros)


def _replace_dataclasses(root: nn.Module) -> None:
    """Replace each dataclass attribute by a module with the same fields.

    TorchScript can then compile `self.settings.dim`: it sees into a module, but not a dataclass.
    """
    for module in list(root.modules()):
        for name, value in list(vars(module).items()):
            if is_dataclass(value) and not isinstance(value, type):
                holder = nn.Module()
                for field in fields(value):
                    vars(holder)[field.name] = getattr(value, field.name)
                setattr(module, name, holder)


def _largest_gap(export: Any, samples: Sequence[ParitySample]) -> float:
    """Return how far any member strays from its fit's predictions, or NaN if one predicts NaN."""

    def predict_with(member: Any, *inputs: Tensor) -> Tensor:
        return member(export.bundle(*inputs))  # `bundle` gathers the tensors into `Responses`.

    gaps = [
        score_histories(partial(predict_with, member), sample.histories) - sample.predictions
        for member, sample in zip(export.members.children(), samples, strict=True)
    ]
    # `compressed` drops the masked entries: the responses that have no stored prediction.
    return float(np.abs(np.ma.concatenate(gaps).compressed()).max(initial=0))
