"""Predictions for held-out students: each response once, from the responses before it."""

import numpy as np
import torch

from ktray.kernels import Kernels
from ktray.models.base import Model
from ktray.sequences.batches import BatchSource
from ktray.sequences.windows import Windows, scoring_windows, similar_lengths
from ktray.training.distributed import DistributedContext

_RESPONSES_A_BATCH = {"cpu": 8192, "cuda": 65_536}


@torch.no_grad()
def predict(
    model: Model,
    source: BatchSource,
    histories: Windows,
    ops: Kernels,
    distributed: DistributedContext,
) -> np.ndarray:
    """P(correct) for the scored responses of `histories`, in the order of their rows."""
    windows = scoring_windows(histories, model.window)
    groups = similar_lengths(windows.lengths, _RESPONSES_A_BATCH[source.device.type])
    batches = source.batches([windows[group] for group in groups[distributed.share]])
    logits = [model.packed_logits(batch, ops) for batch in batches if batch is not None]
    own = torch.cat(logits).sigmoid().cpu().numpy() if logits else np.zeros(0, np.float32)
    by_rank = [
        group for rank in range(distributed.size) for group in groups[rank :: distributed.size]
    ]
    seen = windows[np.concatenate(by_rank)]
    scored = seen.scored()
    return np.concatenate(distributed.gather(own))[scored][
        np.argsort(seen.rows()[scored], kind="stable")
    ]
