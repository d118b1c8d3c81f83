"""Keep runs apart that trained on different shares of the training students (--train-share).

Only rows with the same value in the column `scored` are ranked and tested together. A run stores a
hash of its held-out responses there, which the share does not change. So when several runs are
gathered, a share below 1 is added to the hash, as in `3fa9c2@0.1`.
"""

_SEPARATOR = "@"


def with_share(held_out_hash: str, share: float) -> str:
    """Return the value of `scored` for a run with these held-out responses and this share."""
    return held_out_hash if share == 1 else f"{held_out_hash}{_SEPARATOR}{share}"


def without_share(scored: str) -> str:
    """Return the hash of the held-out responses in a value of `scored`."""
    held_out_hash, _, _ = scored.partition(_SEPARATOR)
    return held_out_hash


def share_of(scored: str) -> float:
    """Return the share of the training students in a value of `scored`."""
    _, _, share = scored.partition(_SEPARATOR)
    return float(share or 1)
