"""Split a kernel's work among `torch.get_num_threads()` threads.

Each thread gets one share: a range of consecutive rows or histories. The split depends only on the
sizes and the number of threads, and results are combined in order, so they are reproducible.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Result = TypeVar("Result")
Share = TypeVar("Share")

# Work is counted in elements touched. Less than this is done before another thread has woken.
MIN_SHARE_COST = 200_000


def parallel_over_rows(task: Callable[..., Result], rows: int, row_cost: int) -> list[Result]:
    """Call `task(start=…, stop=…)` on equal shares of `range(rows)`, and return the results.

    `row_cost` is the number of elements that one row touches. Small jobs use fewer threads.
    """
    shares = _count_shares(rows * row_cost, max_shares=rows)
    bounds = [rows * share // shares for share in range(shares + 1)]
    return _run_between_bounds(task, bounds)


def parallel_over_histories(task: Callable[..., Result], costs: np.ndarray) -> list[Result]:
    """Call `task(start=…, stop=…)` on ranges of histories of similar cost, and return the results.

    `costs` [histories] is the number of elements that each history touches.
    """
    histories = len(costs)
    shares = _count_shares(int(costs.sum()), max_shares=histories)
    if shares == 1:
        return [task(start=0, stop=histories)]
    # Cut the total cost evenly. A history goes to the share in which its midpoint falls.
    cumulative_costs = np.cumsum(costs)
    midpoints = cumulative_costs - costs / 2
    even_cuts = cumulative_costs[-1] * np.arange(1, shares) / shares
    inner_bounds = np.searchsorted(midpoints, even_cuts).tolist()
    return _run_between_bounds(task, sorted({0, *inner_bounds, histories}))


def parallel_map(task: Callable[[Share], Result], shares: list[Share]) -> list[Result]:
    """Return `task(share)` for each share, in order. The calling thread runs the first."""
    first_share, *other_shares = shares
    if not other_shares:
        return [task(first_share)]
    pool = _thread_pool(os.getpid(), max(torch.get_num_threads() - 1, 1))
    futures = [pool.submit(task, share) for share in other_shares]
    try:
        first_result = task(first_share)
    finally:
        wait(futures)  # Even after an error, leave no thread writing to the caller's tensors.
    return [first_result, *(future.result() for future in futures)]


def sum_shares(partial_sums: list[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """Add up the threads' gradients: [(a1, b1), (a2, b2)] gives (a1 + a2, b1 + b2).

    The sums are made in place, in the first tuple's tensors.
    """
    totals, *others = partial_sums
    for parts in others:
        for total, part in zip(totals, parts, strict=True):
            total.add_(part)
    return totals


def _count_shares(cost: int, max_shares: int) -> int:
    """Return how many threads are worth using for a job that touches `cost` elements."""
    return max(1, min(torch.get_num_threads(), max_shares, cost // MIN_SHARE_COST))


def _run_between_bounds(task: Callable[..., Result], bounds: list[int]) -> list[Result]:
    """Call `task` in parallel on each range between two consecutive bounds."""

    def run_share(share: tuple[int, int]) -> Result:
        start, stop = share
        return task(start=start, stop=stop)

    return parallel_map(run_share, list(pairwise(bounds)))


@cache
def _thread_pool(process_id: int, workers: int) -> ThreadPoolExecutor:
    """Return this process's pool of threads.

    `process_id` is only a key of the cache: a forked child inherits the pool but not its threads.
    """
    # Arithmetic on denormal (tiny) floats is slow, so training treats them as zero. That is a
    # setting of each thread, so the pool's threads have to make it too.
    return ThreadPoolExecutor(
        workers,
        thread_name_prefix="ktray-kernel",
        initializer=torch.set_flush_denormal,
        initargs=(True,),
    )
