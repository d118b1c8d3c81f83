"""Curves and HParams for TensorBoard, written by the driver to any storage."""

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
    run: Location, config: Mapping[str, Any], curve: Sequence[Epoch], new: int
) -> None:
    """Add the epochs from index `new` on as a further file, since objects cannot be appended to."""
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    if new == 0:
        plain = {k: v if isinstance(v, bool | int | float) else str(v) for k, v in config.items()}
        name = f"{run.parent.name}/{run.name}"
        events.append(Event(wall_time=now, summary=hparams_pb(plain, trial_id=name)))
    for epoch in curve[new:]:
        scalars = {
            "loss/train": epoch.train_loss,
            "loss/valid": epoch.valid_loss,
            "auc/train": epoch.train_auc,
            "auc/valid": epoch.valid_auc,
            "auc/best_valid": best_auc(curve[: epoch.epoch]),
        }
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        events.append(Event(wall_time=now, step=epoch.epoch, summary=Summary(value=values)))
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in events:
        writer.write(event.SerializeToString())
    (run / f"events.out.tfevents.{time.time_ns()}").write_bytes(content.getvalue())
