"""Time one contender's training steps, in a process of its own."""

import multiprocessing
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.peers import LENGTH, Padded, Peer
from ktray.data.split import VALID
from ktray.sequences.encoded import TrainingData
from ktray.sequences.windows import Windows
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import Trainer
from ktray.training.settings import ModelConfig
from ktray.training.step import without_denormals

Pass = Callable[[], float]  # Trains on some batches, and returns the real responses in them.


@dataclass(frozen=True, kw_only=True)
class Conditions:
    device: str = "cpu"
    threads: int = 1
    seconds: float = 3.0

    def clock(self) -> float:
        """CPU time on one core, so that other processes matter less. Otherwise wall time."""
        if self.device == "cuda":
            torch.cuda.synchronize()
        alone = self.device == "cpu" and self.threads == 1
        return time.process_time() if alone else time.perf_counter()


@dataclass(frozen=True)
class Measurement:
    rate: float  # real responses a second, in the median pass
    warm_up: float  # seconds for the first pass, beyond what its responses take later
    peak_mb: float  # the process's resident memory, or what it allocated on the GPU


class _RandomBatches(Trainer):
    """The product's own epoch, cut short on large data."""

    responses = 0

    def _choose(self, groups: list[Windows]) -> list[Windows]:
        return groups[:100]

    def _shuffle(self) -> list[Windows]:
        groups = self._choose(super()._shuffle())
        self.responses = sum(int(group.lengths.sum()) for group in groups)
        return groups

    def one_pass(self) -> float:
        with without_denormals():
            self._train()
        return self.responses


class _SortedBatches(_RandomBatches):
    """Batches of similar lengths: twelve, evenly spread from the shortest to the longest."""

    def _choose(self, groups: list[Windows]) -> list[Windows]:
        columns = zip(*((g.starts, g.lengths, g.context) for g in groups), strict=True)
        windows = Windows(*map(np.concatenate, columns))
        batches = np.array_split(np.argsort(windows.lengths), len(groups))
        chosen = np.unique(((np.arange(12) + 0.5) / 12 * len(batches)).astype(int))
        return [windows[batches[number]] for number in chosen]


def ktray(config: ModelConfig, data: TrainingData, device: str) -> Pass:
    return _RandomBatches(FitPlan(config=config), data, device).one_pass


def reference(config: ModelConfig, data: TrainingData, device: str) -> Pass:
    return _SortedBatches(FitPlan(config=config, kernel="reference"), data, device).one_pass


def pykt(config: ModelConfig, data: TrainingData, device: str) -> Pass:
    histories = data.histories.take(np.flatnonzero(data.folds != VALID))
    pieces = Padded.of(histories, device)
    peer = Peer(config.model, config.values, histories, torch.device(device))
    size = min(config.training.batch_size, len(pieces))
    # Every padded batch costs the same, so each is credited with the mean share of real cells.
    responses = size * LENGTH * float(pieces.real.float().mean())

    def train() -> float:
        peer.step(pieces[torch.randperm(len(pieces), device=device)[:size]])
        return responses

    return train


def measure(
    contender: Callable,
    config: ModelConfig,
    data: TrainingData,
    conditions: Conditions,
    copies: int = 1,
) -> Measurement:
    """With several `copies` running at once: the sum of their rates and of their memory."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(copies)
    with ProcessPoolExecutor(copies, context, _join, (ready,)) as pool:
        runs = [pool.submit(_run, contender, config, data, conditions) for _ in range(copies)]
        results = [run.result() for run in runs]
    rates, warm_ups, peaks = zip(*((r.rate, r.warm_up, r.peak_mb) for r in results), strict=True)
    return Measurement(sum(rates), max(warm_ups), sum(peaks))


_ready: Any = None


def _join(barrier: Any) -> None:
    global _ready
    _ready = barrier


def _run(
    contender: Callable, config: ModelConfig, data: TrainingData, conditions: Conditions
) -> Measurement:
    torch.set_num_threads(conditions.threads)
    try:
        train = contender(config, data, conditions.device)
        started = conditions.clock()
        first = train()
        warm_up = conditions.clock() - started
    finally:
        _ready.wait()  # Even after an error, or the other copies would wait for ever.
    rates, started = list[float](), conditions.clock()
    while (now := conditions.clock()) - started < conditions.seconds or len(rates) < 3:
        rates.append(train() / (conditions.clock() - now))
    rate = statistics.median(rates)
    return Measurement(rate, max(warm_up - first / rate, 0), _peak_bytes(conditions.device) / 1e6)


def _peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    # On Linux, getrusage would count the parent's memory from before the exec.
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(peak[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def matmul_rate(conditions: Conditions) -> float:
    """FLOP/s of a large float32 matrix product: the best of ten."""
    torch.set_num_threads(conditions.threads)
    size = 8192 if conditions.device == "cuda" else 1024
    a, b, out = torch.randn(3, size, size, device=conditions.device)
    times = []
    for _ in range(10):
        started = conditions.clock()
        torch.mm(a, b, out=out)
        times.append(conditions.clock() - started)
    return 2 * size**3 / min(times)
