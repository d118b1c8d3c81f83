"""This module measures how fast a model trains in ktray, in plain PyTorch and in pyKT.

Each of the three is a *contender*: a function that sets a model up and returns a *pass*. A pass
trains on some batches, and returns how many responses they held, not counting padding.
"""

import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.peers import SEQUENCE_LENGTH, PaddedSequences, PyktModel
from ktray.data.split import VALID
from ktray.sequences.encoded import TrainingData
from ktray.sequences.windows import Windows
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from ktray.training.step import without_denormals

TrainingPass = Callable[[], float]
Contender = Callable[[ModelConfig, TrainingData, str], TrainingPass]  # The str is the device.

_MAX_RANDOM_BATCHES = 100
_SORTED_BATCHES = 12
_MIN_PASSES = 3


class Measurement(NamedTuple):
    responses_per_second: float  # in the median pass
    peak_megabytes: float  # the process's resident memory, or what it allocated on the GPU


class _RandomBatchLearner(NeuralLearner):
    """ktray's training loop without validation, and cut short on large data.

    It uses private methods, since the public `run_epoch` validates, and takes no choice of batches.
    """

    _responses_in_pass = 0

    def train_one_pass(self) -> float:
        with without_denormals():
            self._train()
        return self._responses_in_pass

    def _shuffle(self) -> list[Windows]:
        batches = self._choose_batches(super()._shuffle())
        self._responses_in_pass = sum(int(batch.lengths.sum()) for batch in batches)
        return batches

    def _choose_batches(self, epoch_batches: list[Windows]) -> list[Windows]:
        return epoch_batches[:_MAX_RANDOM_BATCHES]


class _SortedBatchLearner(_RandomBatchLearner):
    """The same loop on batches of similar lengths, which need little padding."""

    def _choose_batches(self, epoch_batches: list[Windows]) -> list[Windows]:
        """Batch the windows again by length, and pick a few batches evenly from short to long."""
        windows = Windows(
            starts=np.concatenate([batch.starts for batch in epoch_batches]),
            lengths=np.concatenate([batch.lengths for batch in epoch_batches]),
            context=np.concatenate([batch.context for batch in epoch_batches]),
        )
        sorted_batches = np.array_split(np.argsort(windows.lengths), len(epoch_batches))
        quantiles = (np.arange(_SORTED_BATCHES) + 0.5) / _SORTED_BATCHES
        picks = np.unique((quantiles * len(sorted_batches)).astype(int))
        return [windows[sorted_batches[pick]] for pick in picks]


def with_ktray(config: ModelConfig, data: TrainingData, device: str) -> TrainingPass:
    """Set up training as a search does it."""
    return _RandomBatchLearner(FitPlan(config=config), data, device).train_one_pass


def with_plain_pytorch(config: ModelConfig, data: TrainingData, device: str) -> TrainingPass:
    """Set up training with ktray's reference kernels, on the batches that suit those best."""
    plan = FitPlan(config=config, kernel="reference")
    return _SortedBatchLearner(plan, data, device).train_one_pass


def with_pykt(config: ModelConfig, data: TrainingData, device: str) -> TrainingPass:
    """Set up training of pyKT's model. A pass is one random batch."""
    histories = data.histories.take(np.flatnonzero(data.folds != VALID))
    sequences = PaddedSequences.of(histories, device)
    model = PyktModel(config.model, config.values, histories, torch.device(device))
    batch_size = min(config.training.batch_size, len(sequences))
    # Every padded batch costs the same, so each is credited with the mean number of responses.
    responses_per_batch = batch_size * SEQUENCE_LENGTH * float(sequences.is_real.float().mean())

    def train_one_pass() -> float:
        rows = torch.randperm(len(sequences), device=device)[:batch_size]
        model.train_step(sequences[rows])
        return responses_per_batch

    return train_one_pass


def measure(
    contender: Contender,
    config: ModelConfig,
    data: TrainingData,
    device: str,
    min_seconds: float,
    processes: int = 1,
) -> Measurement:
    """Time a contender in a fresh process. Several processes run at once, and are summed."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(processes)
    with ProcessPoolExecutor(
        processes, context, initializer=_set_start_barrier, initargs=(barrier,)
    ) as pool:
        futures = [
            pool.submit(_measure_here, contender, config, data, device, min_seconds)
            for _ in range(processes)
        ]
        measurements = [future.result() for future in futures]
    return Measurement(
        responses_per_second=sum(process.responses_per_second for process in measurements),
        peak_megabytes=sum(process.peak_megabytes for process in measurements),
    )


def time_pass(train_one_pass: TrainingPass, device: str) -> float:
    """Run one pass, and return its responses a second."""
    started = _clock(device)
    responses = train_one_pass()
    return responses / (_clock(device) - started)


def peak_flops(device: str) -> float:
    """Return the FLOP/s of a large float32 matrix product, at the best of ten tries."""
    torch.set_num_threads(1)
    size = 8192 if device == "cuda" else 1024
    left, right, product = torch.randn(3, size, size, device=device)
    seconds = []
    for _ in range(10):
        started = _clock(device)
        torch.mm(left, right, out=product)
        seconds.append(_clock(device) - started)
    return 2 * size**3 / min(seconds)


# It makes the processes start their timing together. It cannot be passed as an argument of a task.
_start_barrier: Barrier


def _set_start_barrier(barrier: Barrier) -> None:
    global _start_barrier
    _start_barrier = barrier


def _measure_here(
    contender: Contender, config: ModelConfig, data: TrainingData, device: str, min_seconds: float
) -> Measurement:
    """Time a contender's passes in this process, on one thread."""
    torch.set_num_threads(1)
    try:
        train_one_pass = contender(config, data, device)
        train_one_pass()  # The first pass may compile kernels, so it is not timed.
    finally:
        _start_barrier.wait()  # Even after an error, or the other processes would wait for ever.

    rates: list[float] = []
    started = _clock(device)
    while len(rates) < _MIN_PASSES or _clock(device) - started < min_seconds:
        rates.append(time_pass(train_one_pass, device))
    return Measurement(statistics.median(rates), _peak_bytes(device) / 1e6)


def _clock(device: str) -> float:
    """Return wall time on a GPU, and otherwise CPU time, which other processes disturb less."""
    if device == "cuda":
        torch.cuda.synchronize()
        return time.perf_counter()
    return time.process_time()


def _peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    # On Linux, getrusage would count the parent's memory from before the exec.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(peak[1]) * 1024
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
