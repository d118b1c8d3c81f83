"""This module turns a student's state into bytes and back, for `Session.save` and for HTTP.

The bytes are a SHA-256 checksum followed by a safetensors file. That file's metadata holds:

- `format_version`;
- `model`, the identity of the export that made the state;
- `parts`, which lists for each tensor of the state the key that it is stored under;
- `last_time`, if any of the student's responses had a time;
- `irt` and `irt_parts`, which are as `model` and `parts`, if `irt` has a state of its own.

A *state* is a list of tensors that sums up a student's history for one model. An export may average
several models, its *members*, and its state is then their lists joined together.
"""

import hashlib
import math
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from ktray.errors import InputError
from ktray.runs.migrate import migrate_session_notes
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.serving.live_models import LiveModels
from ktray.serving.loading import LoadedExport
from ktray.serving.student import LazyState, Student
from ktray.training.fitted import from_safetensors, to_safetensors

_CHECKSUM_BYTES = hashlib.sha256().digest_size
START_AGAIN = "Start a new session from the student's history."
DAMAGED = f"These bytes are damaged, or are not a saved session. {START_AGAIN}"


def pack_student(export: LoadedExport, student: Student) -> bytes:
    """Serialise a student. Equal tensors, which an ensemble's members often have, are kept once."""
    irt_state = [] if student.separate_irt is None else student.separate_irt.read()
    first_index_by_content: dict[object, int] = {}
    stored_tensors = {}
    parts = []
    for index, tensor in enumerate([*student.state, *irt_state]):
        content = (tensor.dtype, tensor.shape, tensor.numpy(force=True).tobytes())
        if content not in first_index_by_content:
            first_index_by_content[content] = index
            stored_tensors[str(index)] = tensor
        parts.append(first_index_by_content[content])

    metadata: dict[str, Any] = {"format_version": FORMAT_VERSION, "model": export.identity}
    metadata["parts"] = parts[: len(student.state)]
    if student.separate_irt is not None:
        metadata["irt"] = student.separate_irt.export.identity
        metadata["irt_parts"] = parts[len(student.state) :]
    if not math.isnan(student.last_time):
        metadata["last_time"] = student.last_time
    body = to_safetensors(stored_tensors, metadata)
    return hashlib.sha256(body).digest() + body


def unpack_student(models: LiveModels, saved: bytes) -> Student:
    """Read the bytes of `pack_student`. Refuse them if they are damaged or another model's.

    The state of an `irt` that `models` lacks is dropped, since it would miss the next responses.
    """
    export = models.predicting
    checksum = bytes(saved[:_CHECKSUM_BYTES])
    body = bytes(saved[_CHECKSUM_BYTES:])
    if hashlib.sha256(body).digest() != checksum:
        raise InputError(DAMAGED)

    try:  # Anyone can compute a checksum, so the body may still be malformed.
        tensors, metadata = from_safetensors(body)
        check_format(metadata["format_version"], "This saved session")
        # The bytes of an older ktray lack `parts`, and this fills it in.
        metadata = migrate_session_notes(metadata, len(tensors))
        state = [tensors[str(key)] for key in metadata["parts"]]
        identity = metadata["model"]
        irt = models.separate_irt
        separate_irt = None
        if irt is not None and metadata.get("irt") == irt.identity:
            separate_irt = LazyState(irt, [tensors[str(key)] for key in metadata["irt_parts"]])
        last_time = float(metadata.get("last_time", math.nan))
    except (SafetensorError, KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(DAMAGED) from error

    if identity != export.identity:
        raise InputError(
            "This session was saved by a different model, so its state means nothing to this "
            f"{export.notes.model}. {START_AGAIN}"
        )
    if not _has_expected_tensors(export, state) or _exceeds_a_window(export, state):
        raise InputError(DAMAGED)
    student = Student(state, last_time, separate_irt)
    irt_state = student.irt_state(models)
    if irt_state is not None and not _could_be_irt_state(models.require_irt(), irt_state):
        raise InputError(DAMAGED)
    return student


def _has_expected_tensors(export: LoadedExport, state: list[Tensor]) -> bool:
    """Tell whether the state's tensors match a new student's in number, dtype and rank."""
    expected = [(tensor.dtype, tensor.dim()) for tensor in export.module.start()]
    actual = [(tensor.dtype, tensor.dim()) for tensor in state]
    return actual == expected


def _exceeds_a_window(export: LoadedExport, state: list[Tensor]) -> bool:
    """Tell whether the state holds more responses than a member of the export ever keeps.

    A member's `window` is how many recent responses it keeps, or 0 for no limit. If it has one, the
    first of its `state_size` tensors has a row for each kept response. More rows mean a forged
    state, and attention over them could exhaust a server's memory.
    """
    first_tensor = 0
    for member in export.module.members.children():
        if member.window and len(state[first_tensor]) > member.window:
            return True
        first_tensor += member.state_size
    return False


def _could_be_irt_state(irt: LoadedExport, state: list[Tensor]) -> bool:
    """Tell whether a state has the shapes and the keys that an export of `irt` makes.

    A member's state ends with a `state_table`. Mastery takes memory in the square of its rows, so a
    forged one with repeated or made-up keys could exhaust a server's memory.
    """
    if not _has_expected_tensors(irt, state):
        return False
    start = 0
    for member in irt.module.members.children():
        *of_student, keys, values = state[start : start + member.state_size]
        *of_new_student, _, default_values = member.start()
        start += member.state_size

        shapes = [tensor.shape for tensor in of_student]
        expected_shapes = [tensor.shape for tensor in of_new_student]
        if shapes != expected_shapes or values.shape != (len(keys), default_values.size(1)):
            return False
        is_skill = keys % 2 == 1  # See `keys_of`.
        id_counts = torch.where(is_skill, len(member.skills), len(member.items))
        is_in_range = (keys >= -1) & (keys // 2 < id_counts)
        if not is_in_range.all() or len(keys.unique()) != len(keys):
            return False
    return True
