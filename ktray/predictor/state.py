"""One student's state: reached from a history, and kept as bytes."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ktray.errors import InputError
from ktray.predictor.loading import LoadedExport
from ktray.runs.record import FORMAT_VERSION, check_format
from ktray.training.fitted import from_safetensors, to_safetensors

_CHECKSUM = hashlib.sha256().digest_size


@contextmanager
def inference() -> Iterator[None]:
    """Without TorchScript's optimiser, which would stall a call to compile for each new shape."""
    with torch.inference_mode(), torch.jit.optimized_execution(False):
        yield


def state_after(
    export: LoadedExport, skills: Tensor, correct: Tensor, items: Tensor
) -> list[Tensor]:
    """After a history: skills [time, k], correct and items [time]."""
    with torch.inference_mode():  # The optimiser halves the cost of a step that is repeated.
        state: list[Tensor] = export.module.start()
        for response in zip(skills, correct, items, strict=True):
            state = export.module.update(state, *response)
    return state


def pack_state(export: LoadedExport, state: list[Tensor]) -> bytes:
    """A checksum, then a safetensors file."""
    notes = {"format_version": FORMAT_VERSION, "model": export.identity}
    body = to_safetensors({str(number): part for number, part in enumerate(state)}, notes)
    return hashlib.sha256(body).digest() + body


def unpack_state(export: LoadedExport, saved: bytes) -> list[Tensor]:
    checksum, body = bytes(saved[:_CHECKSUM]), bytes(saved[_CHECKSUM:])
    way_out = "Start a new session from the student's history."
    if hashlib.sha256(body).digest() != checksum:
        raise InputError(f"These bytes are damaged, or are not a saved session. {way_out}")
    tensors, notes = from_safetensors(body)
    check_format(notes["format_version"], "This saved session")
    if notes["model"] != export.identity:
        raise InputError(
            f"This session was saved by a different model, so its state means nothing to this "
            f"{export.notes.model}. {way_out}"
        )
    return [tensors[str(number)] for number in range(len(tensors))]
