"""Share a kernel's work among `torch.get_num_threads()` threads, the same way every time."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
Share = TypeVar("Share")

# Elements touched. Less work than this is done before another thread has woken.
SMALLEST_SHARE = 200_000


def over_rows(task: Callable[[int, int], T], rows: int, width: int) -> list[T]:
    """task(first, last) on even shares of the rows."""
    shares = _shares(rows * width, rows)
    return _run(task, [rows * share // shares for share in range(shares + 1)])


def over_histories(task: Callable[[int, int], T], costs: np.ndarray) -> list[T]:
    """task(first, last) on runs of histories that touch about as many elements."""
    shares = _shares(int(costs.sum()), len(costs))
    if shares == 1:
        return [task(0, len(costs))]
    ends = np.cumsum(costs)
    cuts = np.searchsorted(ends - costs / 2, ends[-1] * np.arange(1, shares) / shares)
    return _run(task, sorted({0, *cuts.tolist(), len(costs)}))


def add_up(shares: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """Sum each thread's own gradients, in a fixed order."""
    for share in shares[1:]:
        for total, part in zip(shares[0], share, strict=True):
            total.add_(part)
    return shares[0]


def _shares(cost: int, most: int) -> int:
    return max(1, min(torch.get_num_threads(), most, cost // SMALLEST_SHARE))


def _run(task: Callable[[int, int], T], bounds: list[int]) -> list[T]:
    return each_in_a_thread(lambda share: task(*share), list(pairwise(bounds)))


def each_in_a_thread(task: Callable[[Share], T], shares: list[Share]) -> list[T]:
    mine, *others = shares
    if not others:
        return [task(mine)]
    pool = _pool(os.getpid(), max(torch.get_num_threads() - 1, 1))
    futures = [pool.submit(task, share) for share in others]
    try:
        first = task(mine)
    finally:
        wait(futures)
    return [first, *(future.result() for future in futures)]


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process because a forked child inherits no threads. Flushing is per thread."""
    return ThreadPoolExecutor(workers, "ktray-kernel", torch.set_flush_denormal, (True,))
