"""A stable sort by several keys that is quick on a hundred million rows."""

from collections.abc import Sequence

import numpy as np


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """What `np.lexsort(keys[::-1])` gives: by the first key, then the second, then position."""
    first, *others = keys
    if _is_sorted(keys):
        return np.arange(len(first))
    if others and _is_sorted(others):
        return _refine(None, first)  # a log written as the answers came in
    order = None
    for key in reversed(keys):
        order = _refine(order, key)
    assert order is not None
    return order


def _is_sorted(keys: Sequence[np.ndarray]) -> bool:
    tied = np.ones(max(len(keys[0]) - 1, 0), dtype=bool)
    for key in keys:
        if np.any(tied & ~(key[1:] >= key[:-1])):
            return False
        tied &= key[1:] == key[:-1]
    return True


def _refine(order: np.ndarray | None, key: np.ndarray) -> np.ndarray:
    """`order`, stably sorted by `key`.

    NumPy sorts values several times as fast as it finds their order. So each row's position is
    packed below its key, or below as much of the key as fits, and the packed values are sorted.
    """
    ranks = _ranks(key)
    position_bits = np.uint64(len(key).bit_length())
    for shift in range(0, max(int(ranks.max()).bit_length(), 1), 64 - int(position_bits)):
        packed = (ranks if order is None else ranks[order]).astype(np.uint64, copy=order is None)
        packed >>= np.uint64(shift)
        packed <<= position_bits
        packed |= np.arange(len(key), dtype=np.uint32)
        packed.sort()
        packed &= (np.uint64(1) << position_bits) - np.uint64(1)
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    assert order is not None
    return order


def _ranks(key: np.ndarray) -> np.ndarray:
    """Unsigned integers in the key's order, as small as is cheap to make them."""
    if key.dtype.kind == "f":
        return np.unique(key, return_inverse=True)[1].view(np.uint64)
    values = key.view(np.int64) if key.dtype.kind == "M" else key
    ranks = (values - values.min()).view(f"u{values.itemsize}")
    if key.dtype.kind == "M":  # microseconds, of which most logs record only the seconds
        unit = np.gcd.reduce(ranks[:1000], initial=np.uint64(1_000_000))
        whole = ranks // unit
        return whole if np.array_equal(whole * unit, ranks) else ranks
    return ranks
