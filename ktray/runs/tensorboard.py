"""Write a fit's curves, hyperparameters and test scores as TensorBoard events, to any storage.

A *fit* is one training run. Its folder is tensorboard/MODEL/FIT.
"""

import io
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ktray.storage import Location
from ktray.training.curves import Epoch, best_auc


def write_events(
    fit_folder: Location, config: Mapping[str, Any], curve: Sequence[Epoch], epochs_written: int
) -> None:
    """Write the epochs of `curve` after the first `epochs_written` to a new event file.

    Each call makes a new file, because an object store cannot append to one. The fit's first
    file also holds its hyperparameters.
    """
    events = []
    if epochs_written == 0:
        events.append(Event(summary=_hyperparameter_summary(config, fit_folder)))
    for epoch in curve[epochs_written:]:
        events.append(Event(step=epoch.epoch, summary=_epoch_summary(epoch, curve)))
    _write_file(fit_folder, events, number=epochs_written)


def folder_of_test_scores(model_folder: Location) -> Location:
    """Return the folder with a model's test scores, which are replaced if another trial wins."""
    return model_folder / "test"


def write_test_scores(
    fit_folder: Location, config: Mapping[str, Any], epoch: int, auc: float, loss: float
) -> None:
    """Write the test scores of the weights that a fit had after `epoch`.

    They lie apart from the fit's curve, but have its id, so HParams shows both in one row.
    """
    events = [
        Event(summary=_hyperparameter_summary(config, fit_folder)),
        Event(step=epoch, summary=_scalar_summary({"auc/test": auc, "loss/test": loss})),
    ]
    _write_file(folder_of_test_scores(fit_folder.parent) / fit_folder.name, events, number=0)


def _write_file(folder: Location, events: Sequence[Event], number: int) -> None:
    """Stamp the events with the time, and write them to a new file in `folder`."""
    now = time.time()
    content = io.BytesIO()
    writer = RecordWriter(content)
    # TensorBoard expects each file to begin with this version marker.
    for event in (Event(file_version="brain.Event:2"), *events):
        event.wall_time = now
        writer.write(event.SerializeToString())
    # The time alone could name two files alike, as the clock of Windows moves in steps of 16 ms.
    (folder / f"events.out.tfevents.{time.time_ns()}.{number:06}").write_bytes(content.getvalue())


def _hyperparameter_summary(config: Mapping[str, Any], fit_folder: Location) -> Summary:
    """Describe a fit for the HParams dashboard, which takes only numbers, booleans and text."""
    values = {
        name: value if isinstance(value, bool | int | float) else str(value)
        for name, value in config.items()
    }
    return hparams_pb(values, trial_id=f"{fit_folder.parent.name}/{fit_folder.name}")


def _epoch_summary(epoch: Epoch, curve: Sequence[Epoch]) -> Summary:
    """Collect one epoch's scalars. `curve` has all the trial's epochs, for the best AUC so far."""
    scalars = {
        "loss/train": epoch.train_loss,
        "loss/valid": epoch.valid_loss,
        "auc/train": epoch.train_auc,
        "auc/valid": epoch.valid_auc,
        "auc/best_valid": best_auc(curve[: epoch.epoch]),  # Epochs count from 1.
    }
    return _scalar_summary(scalars)


def _scalar_summary(scalars: Mapping[str, float]) -> Summary:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    return Summary(value=values)
