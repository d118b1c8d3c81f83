"""Write a trial's learning curves and hyperparameters as TensorBoard events, to any storage."""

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
    trial_folder: Location, config: Mapping[str, Any], curve: Sequence[Epoch], epochs_written: int
) -> None:
    """Write the epochs of `curve` after the first `epochs_written` to a new event file.

    Each call makes a new file, because an object store cannot append to one. The trial's first
    file also holds its hyperparameters.
    """
    now = time.time()
    # TensorBoard expects each file to begin with this version marker.
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    if epochs_written == 0:
        trial_id = f"{trial_folder.parent.name}/{trial_folder.name}"
        events.append(Event(wall_time=now, summary=_hyperparameter_summary(config, trial_id)))
    for epoch in curve[epochs_written:]:
        events.append(Event(wall_time=now, step=epoch.epoch, summary=_epoch_summary(epoch, curve)))
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in events:
        writer.write(event.SerializeToString())
    # The time alone could name two files alike, as the clock of Windows moves in steps of 16 ms.
    name = f"events.out.tfevents.{time.time_ns()}.{epochs_written:06}"
    (trial_folder / name).write_bytes(content.getvalue())


def _hyperparameter_summary(config: Mapping[str, Any], trial_id: str) -> Summary:
    """Describe a trial for the HParams dashboard, which takes only numbers, booleans and text."""
    values = {
        name: value if isinstance(value, bool | int | float) else str(value)
        for name, value in config.items()
    }
    return hparams_pb(values, trial_id=trial_id)


def _epoch_summary(epoch: Epoch, curve: Sequence[Epoch]) -> Summary:
    """Collect one epoch's scalars. `curve` has all the trial's epochs, for the best AUC so far."""
    scalars = {
        "loss/train": epoch.train_loss,
        "loss/valid": epoch.valid_loss,
        "auc/train": epoch.train_auc,
        "auc/valid": epoch.valid_auc,
        "auc/best_valid": best_auc(curve[: epoch.epoch]),  # Epochs count from 1.
    }
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    return Summary(value=values)
