"""This module writes the folder of `ktray export`, from which any ONNX runtime can serve a model.

The folder has two graphs, which predict from a student's state and update that state, and two JSON
files that tell a client how to feed them. docs/deploy.md describes all four.
"""

import json
import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from ktray.errors import InputError, KtrayError
from ktray.export.module import Exported
from ktray.export.onnx_check import largest_gap, made_up_history
from ktray.export.onnx_graphs import Graphs, convert, name_state_tensors
from ktray.models.faults import describe_fault, quote_faulty_code
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row
from ktray.runs.record import FORMAT_VERSION
from ktray.runs.weights import load_model
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving.loading import LoadedExport, load_export
from ktray.storage import Location

TOLERANCE = 1e-5  # how far a probability in ONNX may be from the trained model's
# They are written in this order, so a folder with model.json holds a complete export.
FILES = ("predict.onnx", "update.onnx", "vocabulary.json", "model.json")
_MIN_CHECKED_RESPONSES = 120

# How model.json describes the inputs: n counts the exercises, and k the most skills of one.
_INPUTS = {
    "skills": {
        "type": "int64",
        "shape": ["n", "k"],
        "holds": "Indices from `skills`: 0 if unknown, and −1 to fill a row.",
    },
    "items": {
        "type": "int64",
        "shape": ["n"],
        "holds": "Indices from `items`: 0 if unknown or absent.",
    },
    "correct": {
        "type": "int64",
        "shape": ["n"],
        "holds": "0 or 1. Only update.onnx takes it, and there n is 1.",
    },
}
_COLUMNS_DESCRIPTION = (
    "The `columns`, in their order: a time divided by its `per_second`, a number as in the log, a "
    "category as its place in `categories` from 1, or 0 for any other. NaN is an empty cell."
)


def export_onnx(run: str, out: str, model: str | None) -> tuple[str, float]:
    """Convert a run's model to ONNX, check it against the trained model, and write it to `out`.

    Return the model's name, and the largest difference in a probability that the check found.
    Nothing is written unless that is within `TOLERANCE`.
    """
    folder = RunFolder.open(run)
    target = Location.parse(out)
    name = find_model_row(folder, model)["model"]
    if target.exists() and not target.is_folder():
        raise InputError(f"{target} is a file. --out names a folder.")
    if (target / "model.json").exists():
        raise InputError(f"{target} already holds an export. Choose another --out, or delete it.")

    # The graphs are converted from the stored weights, and checked against the TorchScript export.
    trained = load_export(run, name)
    saved = load_model(folder, name)
    module = Exported(saved.fits, saved.shares).eval()
    graphs, difference = _convert_and_check(name, module, trained.vocabulary, trained)

    contents = {
        "predict.onnx": graphs.predict,
        "update.onnx": graphs.update,
        "vocabulary.json": _with_explicit_time_unit(trained.vocabulary).to_json().encode(),
        "model.json": json.dumps(_describe_model(trained, graphs), allow_nan=False).encode(),
    }
    for file in FILES:
        (target / file).write_bytes(contents[file])
    return name, difference


def _convert_and_check(
    name: str, module: Exported, vocabulary: Vocabulary, trained: LoadedExport
) -> tuple[Graphs, float]:
    """Convert `module` to ONNX, and check the graphs on a made-up student's history.

    `module` is the model as plain PyTorch, and `trained` is the same model's TorchScript export,
    which gives the expected probabilities. Return the graphs, and the largest difference.
    """
    # `module` averages trained models, its members. One with a window sees only that many recent
    # responses. The history is half as long again, so that the check covers dropping old ones.
    longest_window = max(member.window for member in module.members)
    history_length = max(longest_window * 3 // 2 + 2, _MIN_CHECKED_RESPONSES)
    history = made_up_history(vocabulary, history_length)
    try:
        graphs = convert(module, history)
        difference = largest_gap(graphs, trained.module, history)
    except Exception as error:  # The converter raises many kinds, for code that is the user's.
        raise KtrayError(
            f"{name} does not convert to ONNX: {_describe_failure(error)} Loops over time and "
            "branches on a tensor's values or length do not convert. ktray serve takes the model "
            "as it is."
        ) from error
    if math.isnan(difference) or difference > TOLERANCE:
        raise KtrayError(
            f"{name} in ONNX is off from the trained model by {difference:.2g}, so nothing was "
            "written. Look for a loop over time, or a branch on a tensor's length."
        )
    return graphs, difference


def _with_explicit_time_unit(vocabulary: Vocabulary) -> Vocabulary:
    """Replace a time column's `per_second` of 0 by 1, because clients divide their times by it.

    `per_second` is how many of the log's time units make a second, such as 1000 for milliseconds.
    An older ktray stored 0 there for dates, and for numbers that count from 1970.
    """
    columns = []
    for column in vocabulary.columns:
        lacks_unit = column.kind == "time" and column.per_second == 0
        columns.append(replace(column, per_second=1) if lacks_unit else column)
    return replace(vocabulary, columns=tuple(columns))


def _describe_model(trained: LoadedExport, graphs: Graphs) -> dict[str, Any]:
    """Return the content of model.json: the graphs' inputs and outputs, and the initial state."""
    inputs: dict[str, Any] = dict(_INPUTS)
    column_count = len(trained.vocabulary.columns)
    if column_count:
        inputs["columns"] = {
            "type": "float64",
            "shape": ["n", column_count],
            "holds": _COLUMNS_DESCRIPTION,
        }
    return {
        "format_version": FORMAT_VERSION,
        "model": trained.notes.model,
        "identity": trained.identity,
        "inputs": inputs,
        "outputs": {
            "probabilities": "Of predict.onnx: float32 [n], P(correct) for each candidate.",
            "next_0, next_1, …": "Of update.onnx: what both then take as state_0, state_1, …",
        },
        "start": {
            name: _tensor_as_json(tensor)
            for name, tensor in name_state_tensors(graphs.start).items()
        },
    }


def _tensor_as_json(tensor: Tensor) -> dict[str, Any]:
    """Return a tensor's dtype, shape and flat values. NaN becomes null, since JSON has no NaN."""
    values = [None if math.isnan(value) else value for value in tensor.flatten().tolist()]
    return {"type": tensor.numpy().dtype.name, "shape": list(tensor.shape), "data": values}


def _describe_failure(error: BaseException) -> str:
    """Return the whole root cause of a failed conversion, and the line of code that hit it."""
    while error.__cause__ is not None:
        error = error.__cause__
    cause = describe_fault(error).rstrip(".")
    code = quote_faulty_code(error)
    return f"{cause}, at `{code}`." if code else f"{cause}."
