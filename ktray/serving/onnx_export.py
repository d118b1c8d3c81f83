"""`ktray export`: a folder that any ONNX runtime can serve a student from."""

import json
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ktray.errors import InputError, KtrayError
from ktray.export.module import Exported
from ktray.export.onnx_check import largest_gap, made_up_history
from ktray.export.onnx_graphs import Graphs, convert, named
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import choose_model
from ktray.runs.record import FORMAT_VERSION
from ktray.runs.weights import load_model
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.loading import LoadedExport, load_export
from ktray.storage import Location

TOLERANCE = 1e-5
FILES = ("predict.onnx", "update.onnx", "vocabulary.json", "model.json")
_SHORTEST_CHECK = 120
_INPUTS = {
    "skills": ("int64", ["n", "k"], "Indices from `skills`: 0 if unknown, and −1 to fill a row."),
    "items": ("int64", ["n"], "Indices from `items`: 0 if unknown or absent."),
    "correct": ("int64", ["n"], "0 or 1. Only update.onnx takes it, and there n is 1."),
}
_COLUMNS = (
    "The `columns`, in their order: a time divided by its `per_second`, a number as in the log, a "
    "category as its place in `categories` from 1, or 0 for any other. NaN is an empty cell."
)


def export_onnx(run: str, out: str, model: str | None) -> tuple[str, float]:
    """The model's name, and the largest gap to it. Nothing is written unless the check passes."""
    folder, target = RunFolder.open(run), Location.parse(out)
    name = choose_model(folder, model)["model"]
    if target.exists() and not target.is_folder():
        raise InputError(f"{target} is a file. --out names a folder.")
    if (target / FILES[-1]).exists():
        raise InputError(f"{target} already holds an export. Choose another --out, or delete it.")
    trained, saved = load_export(run, name), load_model(folder, name)
    module = Exported(saved.fits, saved.shares).eval()
    window = max(member.window for member in module.members)
    history = made_up_history(saved.vocabulary, max(window * 3 // 2 + 2, _SHORTEST_CHECK))
    try:
        graphs = convert(module, history)
        gap = largest_gap(graphs, trained.module, history)
    except Exception as error:  # The converter raises many kinds, for code that is the user's.
        raise KtrayError(
            f"{name} does not convert to ONNX: {_reason(error)} Loops over time and branches on a "
            "tensor's values or length do not convert. ktray serve takes the model as it is."
        ) from error
    if not gap <= TOLERANCE:
        raise KtrayError(
            f"{name} in ONNX is off from the trained model by {gap:.2g}, so nothing was written. "
            "Look for a loop over time, or a branch on a tensor's length."
        )
    description = json.dumps(_description(trained, graphs), allow_nan=False)
    texts = _with_time_unit(saved.vocabulary).to_json(), description
    contents = graphs.predict, graphs.update, *map(str.encode, texts)
    for file, content in zip(FILES, contents, strict=True):
        (target / file).write_bytes(content)
    return name, gap


def _with_time_unit(vocabulary: Vocabulary) -> Vocabulary:
    """Give clients a `per_second` to divide by. Format 2 stored 0 for times since 1970."""
    columns = tuple(
        replace(column, per_second=column.per_second or 1) if column.kind == "time" else column
        for column in vocabulary.columns
    )
    return replace(vocabulary, columns=columns)


def _description(trained: LoadedExport, graphs: Graphs) -> dict[str, Any]:
    inputs: dict[str, Any] = dict(_INPUTS)
    if columns := len(trained.vocabulary.columns):
        inputs["columns"] = "float64", ["n", columns], _COLUMNS
    return {
        "format_version": FORMAT_VERSION,
        "model": trained.notes.model,
        "identity": trained.identity,
        "inputs": {
            name: dict(zip(("type", "shape", "holds"), own, strict=True))
            for name, own in inputs.items()
        },
        "outputs": {
            "probabilities": "Of predict.onnx: float32 [n], P(correct) for each candidate.",
            "next_0, next_1, …": "Of update.onnx: what both then take as state_0, state_1, …",
        },
        "start": {name: _as_json(part) for name, part in named(graphs.start).items()},
    }


def _as_json(tensor: Tensor) -> dict[str, Any]:
    """JSON has no NaN, so that is null."""
    data = [value if value == value else None for value in tensor.flatten().tolist()]
    return {"type": tensor.numpy().dtype.name, "shape": [*tensor.shape], "data": data}


def _reason(error: BaseException) -> str:
    """The first cause, and the last line on the way to it that is neither PyTorch's nor ours."""
    while error.__cause__ is not None:
        error = error.__cause__
    ours = (
        Path(torch.__file__).parents[1],
        Path(__file__).parents[1],
        Path(json.__file__).parents[1],
    )
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    said = next(iter(str(error).strip().splitlines()), type(error).__name__)[:300].rstrip(".")
    return f"{said}, at `{frames[-1].line}`." if frames else f"{said}."
