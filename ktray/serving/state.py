"""One student's state: reached from a history, and kept as bytes."""

import hashlib
import math
from dataclasses import dataclass
from itertools import accumulate

import torch
from safetensors import SafetensorError
from torch import Tensor

from ktray.errors import InputError
from ktray.export.scoring import arguments
from ktray.runs.migrate import migrate_session_notes
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.sequences.responses import Responses
from ktray.serving.loading import LoadedExport
from ktray.training.fitted import from_safetensors, to_safetensors

_CHECKSUM = hashlib.sha256().digest_size
_CANDIDATES_AT_ONCE = 2048


@dataclass(frozen=True)
class Student:
    state: list[Tensor]  # the export's own
    last_time: float = math.nan  # of the latest response that had a time, in seconds


def state_after(
    export: LoadedExport, responses: Responses, state: list[Tensor] | None = None
) -> list[Tensor]:
    """After responses [time], which follow `state` or begin a history."""
    # The optimiser halves the cost of a step that is repeated.
    with torch.inference_mode(), torch.jit.optimized_execution(state is None):
        after: list[Tensor] = export.module.start() if state is None else state
        for response in zip(*arguments(responses), strict=True):
            after = export.module.update(after, *response)
    return after


def predict_from(export: LoadedExport, state: list[Tensor], candidates: Responses) -> Tensor:
    """Without TorchScript's optimiser, which would stall a call to compile for each new shape."""
    skills, _, *others = arguments(candidates)
    shares = zip(*(part.split(_CANDIDATES_AT_ONCE) for part in (skills, *others)), strict=True)
    with torch.inference_mode(), torch.jit.optimized_execution(False):
        return torch.cat([export.module.predict(state, *some) for some in shares])


def pack_state(export: LoadedExport, state: list[Tensor], last_time: float = math.nan) -> bytes:
    """A checksum, then a safetensors file. Equal parts, which ensembles have, are stored once."""
    firsts: dict[object, int] = {}
    parts = [
        firsts.setdefault((part.dtype, part.shape, part.numpy(force=True).tobytes()), number)
        for number, part in enumerate(state)
    ]
    notes = {"format_version": FORMAT_VERSION, "model": export.identity, "parts": parts}
    if not math.isnan(last_time):
        notes["last_time"] = last_time
    body = to_safetensors({str(number): state[number] for number in firsts.values()}, notes)
    return hashlib.sha256(body).digest() + body


def unpack_state(export: LoadedExport, saved: bytes) -> Student:
    checksum, body = bytes(saved[:_CHECKSUM]), bytes(saved[_CHECKSUM:])
    way_out = "Start a new session from the student's history."
    damaged = InputError(f"These bytes are damaged, or are not a saved session. {way_out}")
    if hashlib.sha256(body).digest() != checksum:
        raise damaged
    try:  # Anyone can compute a checksum.
        tensors, notes = from_safetensors(body)
        check_format(notes["format_version"], "This saved session")
        notes = migrate_session_notes(notes, len(tensors))
        state = [tensors[str(number)] for number in notes["parts"]]
        model = notes["model"]
        last_time = float(notes.get("last_time", math.nan))
    except (SafetensorError, KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise damaged from error
    if model != export.identity:
        raise InputError(
            f"This session was saved by a different model, so its state means nothing to this "
            f"{export.notes.model}. {way_out}"
        )
    if not _could_be_reached(export, state):
        raise damaged
    return Student(state, last_time)


def _could_be_reached(export: LoadedExport, state: list[Tensor]) -> bool:
    """It has the parts of a new state. Attention over more than a window could exhaust memory."""
    members = list(export.module.members.children())
    firsts = accumulate((member.state_size for member in members), initial=0)
    kinds = [[(part.dtype, part.dim()) for part in own] for own in (state, export.module.start())]
    return kinds[0] == kinds[1] and all(
        len(state[first]) <= member.window
        for member, first in zip(members, firsts, strict=False)
        if member.window
    )
