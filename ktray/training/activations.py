"""This module finds the memory that any model takes on a batch, without running that batch.

It runs the model on the CPU on a few *probes*, which are miniatures of the batch with two or three
histories, and scales up what they allocate. The probes use the reference kernels, which take the
most memory, and to which a Triton kernel may fall back.

A *cell* is one step of one history in a padded batch, so a batch has histories × longest cells.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ktray.kernels import Kernels
from ktray.models.base import Model, featurizer_of
from ktray.models.pykt.adapter import pads_to_window
from ktray.sequences.batches import Batch
from ktray.sequences.packing import Packing
from ktray.training.allocations import AllocationLog, Origin
from ktray.training.step import backpropagate

# The histories and the steps of each probe. The first differs from the others in both, so a tensor
# with the same shape there and in another does not depend on the batch. Primes are unlikely to
# equal a layer's width.
_FIRST_PROBE = (2, 5)
_LATER_PROBES = ((3, 23), (3, 101), (3, 401))
# The probes stop growing once the activations of one take more than this many bytes.
_CHEAP_PROBE_BYTES = 16e6
# They also stop once one runs this many operations more than the first, in a loop over time.
_CHEAP_EXTRA_OPERATIONS = 300
# A probe is at most half padding, because the first has two histories and one is of full length.
_LEAST_FILL = 1 / 2


@dataclass(frozen=True, kw_only=True)
class BatchSize:
    """The size of a batch."""

    histories: int
    longest: int
    responses: int

    @property
    def cells(self) -> int:
        return self.histories * self.longest


class Activations(NamedTuple):
    """The peak memory of one pass through a model, without the weights themselves."""

    fixed_bytes: float  # whatever the batch, such as the weights' gradients
    bytes_per_cell: float

    def total_bytes(self, cells: int) -> float:
        """Return the peak for a batch of this many cells."""
        return self.fixed_bytes + self.bytes_per_cell * cells


class _Probe(NamedTuple):
    histories: int
    steps: int
    log: AllocationLog

    def growing_bytes(self, fixed_origins: set[Origin]) -> int:
        """Return the peak of the tensors that grow with the batch, which are all but the fixed."""
        return self.log.peak_bytes(self.log.origins - fixed_origins)


def measure_activations(model: Model, size: BatchSize, skill_sets: np.ndarray) -> Activations:
    """Measure a training step if the model is in training mode, and else a validation pass.

    The model must be on the CPU. `skill_sets` is the data's `Histories.sets`.
    """
    first = _run_probe(model, size, skill_sets, *_FIRST_PROBE)
    longer = first
    for histories, steps in _LATER_PROBES:
        shorter = longer
        longer = _run_probe(model, size, skill_sets, histories, steps)
        fixed_origins = first.log.origins & longer.log.origins
        is_large = longer.growing_bytes(fixed_origins) > _CHEAP_PROBE_BYTES
        is_slow = longer.log.operations - first.log.operations > _CHEAP_EXTRA_OPERATIONS
        if longer.steps == size.longest or is_large or is_slow:
            break

    def bytes_per_cell(probe: _Probe) -> float:
        return probe.growing_bytes(fixed_origins) / (probe.histories * probe.steps)

    cell_bytes = bytes_per_cell(longer)
    if longer.steps < size.longest:
        # A cell costs the same at any length in a recurrent model. With attention, its cost grows
        # in proportion to the length.
        growth_per_step = (cell_bytes - bytes_per_cell(shorter)) / (longer.steps - shorter.steps)
        cell_bytes += max(growth_per_step, 0) * (size.longest - longer.steps)
    return Activations(longer.log.peak_bytes(fixed_origins), cell_bytes)


def _run_probe(
    model: Model, size: BatchSize, skill_sets: np.ndarray, histories: int, max_steps: int
) -> _Probe:
    """Run the model on a miniature of a batch of this size, and record what it allocates."""
    steps = min(max_steps, size.longest)
    if model.training and pads_to_window(model):
        steps = size.longest
    ops = Kernels("reference")
    featurizer = featurizer_of(model)
    feature_count = 0 if featurizer is None else featurizer.width
    needs_gradients = model.training and any(weight.requires_grad for weight in model.parameters())

    log = AllocationLog(existing=[*model.parameters(), *model.buffers()])
    with log, torch.set_grad_enabled(needs_gradients):
        batch = _miniature(size, skill_sets, feature_count, histories, steps)
        if needs_gradients:
            backpropagate(model, batch, ops, batch.packing.responses)
        else:
            model.packed_logits(batch, ops)
    model.zero_grad()
    return _Probe(histories, steps, log)


def _miniature(
    size: BatchSize, skill_sets: np.ndarray, feature_count: int, histories: int, steps: int
) -> Batch:
    """Make up a batch of [histories, steps] cells, with the proportions of a batch of `size`.

    It has the same share of padding, up to a half, and as many distinct skill sets a response. A
    model may take memory by the response and by the skill set as well as by the cell.
    """
    fill = max(size.responses / size.cells, _LEAST_FILL)
    # The first history is of full length, and the others are as long as it takes to reach `fill`.
    other_length = math.ceil((fill * histories - 1) * steps / (histories - 1))
    lengths = np.full(histories, np.clip(other_length, 1, steps))
    lengths[0] = steps
    packing = Packing.of(lengths)

    sets_per_response = min(len(skill_sets) / size.responses, 1)
    set_count = math.ceil(sets_per_response * packing.responses)
    response = torch.arange(packing.responses)
    return Batch(
        packing=packing,
        sets=torch.tensor(np.resize(skill_sets, (set_count, skill_sets.shape[1]))),
        skill_set=response % set_count,
        items=torch.zeros_like(response),
        correct=response // set_count % 2,  # Each skill set gets both answers.
        features=torch.zeros(packing.responses, feature_count),
    )
