"""This module estimates the GPU memory that a fit needs, and sizes its validation batches to match.

It needs no GPU: `ktray.training.activations` measures the model on the CPU. A *cell* is one step of
one history in a padded batch, so a batch has histories × longest cells.
"""

import logging
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from ktray.models.base import DataShape, Model, featurizer_of
from ktray.models.pykt.adapter import pads_to_window
from ktray.models.registry import MODELS, find_model, is_pykt
from ktray.sequences.encoded import TrainingData
from ktray.sequences.windows import Split, Windows, training_windows
from ktray.training.activations import BatchSize, measure_activations
from ktray.training.devices import using_threads
from ktray.training.learner import FitPlan
from ktray.training.prediction import BatchLimit
from ktray.training.settings import BoostingSettings, ModelConfig

# CUDA's context, and the code and workspaces of cuBLAS and cuDNN. It is an allowance, which has not
# been measured on a GPU.
CUDA_CONTEXT_BYTES = 0.8e9
# PyTorch's allocator rounds sizes up, and keeps freed blocks that the next batch may not fit into.
ALLOCATOR_MARGIN = 1.3

_BYTES_PER_RESPONSE = 40  # its ids, answer and weight in the loss, and an epoch's predictions
_BYTES_PER_FEATURE = 2  # of one response
_COPIES_OF_WEIGHTS = 2  # the model and its average
_COPIES_FOR_OPTIMIZER = 3  # Adam's two moments, and a dense copy of the gradient
_FULLEST_BATCH_DEVIATIONS = 3  # Few random batches are more standard deviations above the mean.
# A validation batch has at most this many times the cells and the histories of a training batch.
# More would save little time, and would magnify the scratch memory that a measurement misses.
_MOST_VALIDATION_GROWTH = 2
_SAMPLED_STUDENTS = 20  # for `Model.fit_statistics`


class Footprint(NamedTuple):
    """What one fit puts on a GPU."""

    tensor_bytes: float  # the most that its tensors hold at one time
    validation_limit: BatchLimit  # the largest validation batch that stays within that


# For a model that cannot be measured. It is more than any built-in search space needs.
_UNMEASURED = Footprint(tensor_bytes=6e9, validation_limit=BatchLimit(cells=8192, histories=64))
_footprints: dict[tuple[object, ...], Footprint] = {}


def estimate_gpu_bytes(plan: FitPlan, data: TrainingData) -> float:
    """Estimate the most GPU memory that one worker of this fit takes, CUDA's own included.

    A model that fails on the CPU gets a large figure, and its trial is left to report the error.
    """
    return CUDA_CONTEXT_BYTES + ALLOCATOR_MARGIN * measure_footprint(plan, data).tensor_bytes


def measure_footprint(plan: FitPlan, data: TrainingData) -> Footprint:
    """Measure a fit on the CPU, or recall the result for the same hyperparameters and data."""
    try:
        split = data.split(plan.fold)
        is_users_model = plan.config.model not in MODELS
        shape = DataShape.of(data, int(split.train.lengths.sum()), with_ids=is_users_model)
        key = (
            find_model(plan.config.model),
            _describe_architecture(plan.config),
            shape,
            data.histories.sets.shape,
            hash((split.train.lengths.tobytes(), split.scored.lengths.tobytes())),
        )
        if key not in _footprints:
            # Threads that wait for busy cores would make such small work very slow.
            with _random_state_kept(), using_threads(1):
                _footprints[key] = _measure(plan, data, split, shape)
        return _footprints[key]
    except Exception:  # A user's model may raise anything.
        logging.getLogger("ktray").debug("Cannot measure %s.", plan.key, exc_info=True)
        return _UNMEASURED


def _describe_architecture(config: ModelConfig) -> str:
    """Return a text that is equal for two configs of a model if they take the same memory."""
    values = dict(config.values)
    if config.model in MODELS or is_pykt(config.model):
        # These models' floats are rates and penalties. Memory depends only on which are 0.
        values |= {name: value > 0 for name, value in values.items() if isinstance(value, float)}
    return repr(values)


def _measure(plan: FitPlan, data: TrainingData, split: Split, shape: DataShape) -> Footprint:
    """Build the fit's model, and add up its weights, its data and its largest pass."""
    settings = plan.config.training
    if isinstance(settings, BoostingSettings):  # Trees grow on the CPU.
        return _UNMEASURED._replace(tensor_bytes=0)
    model = plan.config.build(shape)
    sample = split.train[:_SAMPLED_STUDENTS]
    model.fit_statistics(data.histories.cut(sample.starts, sample.lengths))
    skill_sets = data.histories.sets

    training_batch = _largest_training_batch(model, split.train, settings.batch_size)
    step = measure_activations(model.train(), training_batch, skill_sets)
    step_bytes = step.total_bytes(training_batch.cells)

    # Size the validation batches to need no more memory than a training step.
    most_cells = _MOST_VALIDATION_GROWTH * training_batch.cells
    validation_batch = _full_validation_batch(model, split.scored, most_cells)
    validation = measure_activations(model.eval(), validation_batch, skill_sets)
    affordable_cells = (step_bytes - validation.fixed_bytes) / validation.bytes_per_cell
    limit = BatchLimit(
        cells=int(np.clip(affordable_cells, 1, most_cells)),
        histories=_MOST_VALIDATION_GROWTH * training_batch.histories,
    )
    # A history that is longer than the limit is a batch of its own, whatever that takes.
    validation_bytes = validation.total_bytes(max(limit.cells, validation_batch.longest))

    lasting_bytes = _weight_bytes(model) + _data_bytes(model, split)
    return Footprint(lasting_bytes + max(step_bytes, validation_bytes), limit)


def _largest_training_batch(model: Model, histories: Windows, batch_size: int) -> BatchSize:
    """Return the size of the largest batch that shuffling these histories is likely to make."""
    window_size = model.window or model.training_window
    lengths = training_windows(histories, window_size, np.random.default_rng(0)).lengths
    window_count = min(batch_size, len(lengths))
    longest = int(histories.lengths.max())
    if window_size:
        longest = min(longest, window_size)
    if pads_to_window(model):
        longest = window_size
    spread = _FULLEST_BATCH_DEVIATIONS * lengths.std() * math.sqrt(window_count)
    responses = math.ceil(window_count * lengths.mean() + spread)
    return BatchSize(
        histories=window_count, longest=longest, responses=min(responses, window_count * longest)
    )


def _full_validation_batch(model: Model, histories: Windows, cells: int) -> BatchSize:
    """Return the size of a batch of about `cells` cells, filled with the longest of the histories.

    It has no padding, because validation groups histories of similar length.
    """
    longest = int(histories.lengths.max(initial=1))
    if model.window:
        longest = min(longest, model.window)
    window_count = max(cells // longest, 1)
    return BatchSize(histories=window_count, longest=longest, responses=window_count * longest)


def _weight_bytes(model: Model) -> int:
    """Count the bytes of the model, its moving average and the optimiser's state."""
    all_bytes = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    trained_bytes = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    return _COPIES_OF_WEIGHTS * all_bytes + _COPIES_FOR_OPTIMIZER * trained_bytes


def _data_bytes(model: Model, split: Split) -> int:
    """Count the bytes of the training and validation responses, with their history features."""
    featurizer = featurizer_of(model)
    feature_count = 0 if featurizer is None else featurizer.width
    responses = int(split.train.lengths.sum() + split.scored.lengths.sum())
    return responses * (_BYTES_PER_RESPONSE + _BYTES_PER_FEATURE * feature_count)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Undo the block's use of the global random numbers of PyTorch, NumPy and Python."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
