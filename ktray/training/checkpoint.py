"""A fit between two epochs, as bytes. Going on from them gives what an unbroken fit gives."""

import dataclasses

import torch
from torch import Tensor

from ktray.training.curves import Epoch
from ktray.training.fit import Fit
from ktray.training.fitted import from_safetensors, to_safetensors, under_prefix, with_prefix


def save_checkpoint(fit: Fit) -> bytes:
    tensors = _live_tensors(fit) | with_prefix("best.", fit.best_weights)
    tensors["predictions"] = torch.from_numpy(fit.best_predictions)
    curve = [dataclasses.asdict(epoch) for epoch in fit.curve]
    notes = {"curve": curve, "steps": fit.optimizer.steps, "best_epoch": fit.best_epoch}
    return to_safetensors(tensors, notes)


def restore_checkpoint(fit: Fit, content: bytes) -> None:
    tensors, notes = from_safetensors(content)
    for name, tensor in _live_tensors(fit).items():
        tensor.copy_(tensors[name])
    fit.curve = [Epoch(**epoch) for epoch in notes["curve"]]
    fit.optimizer.steps, fit.best_epoch = notes["steps"], notes["best_epoch"]
    fit.best_weights = under_prefix("best.", tensors)
    fit.best_predictions = tensors["predictions"].numpy()


def _live_tensors(fit: Fit) -> dict[str, Tensor]:
    return (
        with_prefix("model.", fit.model.state_dict())
        | with_prefix("average.", fit.average.model.state_dict())
        | with_prefix("optimizer.", fit.optimizer.state())
    )
