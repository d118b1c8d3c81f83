"""This module lets the workers of a data-parallel fit exchange values and gradients.

With a single worker every exchange is skipped, so no `torch.distributed` process group is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import distributed, nn


class PeerLost(Exception):
    """The connection to another worker broke. A new group of workers can resume the fit."""


@dataclass(frozen=True)
class DistributedContext:
    """This worker's place among the `size` workers that share one fit."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        """Return the context of this process, which is a lone worker if it has no process group."""
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def share(self) -> slice:
        """The slice that selects this worker's part of a sequence: every `size`-th element."""
        return slice(self.rank, None, self.size)

    def gather(self, value: Any) -> list[Any]:
        """Send `value` to every worker, and return the values of all workers in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            _run_collective(distributed.all_gather_object, values, value)
        return values

    def broadcast_buffers(self, buffers: list[torch.Tensor]) -> None:
        """Overwrite every worker's buffers with those of rank 0.

        Buffers, such as running means, drift apart because each worker sees different batches.
        """
        if self.size == 1:
            return
        source_rank = 0
        for buffer in buffers:
            _run_collective(distributed.broadcast, buffer, source_rank)

    def sum_gradients(self, parameters: list[nn.Parameter]) -> None:
        """Replace each gradient by its sum over all workers, in a single all-reduce.

        A worker that had no batch adds zeros. A sum is sparse if any worker's gradient was.
        """
        if self.size == 1:
            return
        gradients = [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in parameters
        ]
        # The message is all gradients, flattened, followed by a flag for each: 1 if it is sparse.
        sparse_flags = parameters[0].new_tensor([gradient.is_sparse for gradient in gradients])
        flattened = (gradient.to_dense().flatten() for gradient in gradients)
        message = torch.cat([*flattened, sparse_flags])
        _run_collective(distributed.all_reduce, message)

        sizes = [parameter.numel() for parameter in parameters]
        *sums, sparse_counts = message.split([*sizes, len(parameters)])
        for parameter, flat_sum, sparse_count in zip(
            parameters, sums, sparse_counts.tolist(), strict=True
        ):
            gradient = flat_sum.view_as(parameter)
            parameter.grad = gradient.to_sparse(1) if sparse_count else gradient


def _run_collective(collective: Callable[..., object], *arguments: object) -> None:
    """Call an operation of `torch.distributed`, and raise `PeerLost` if it fails."""
    try:
        collective(*arguments)
    except RuntimeError as error:  # Gloo has no narrower type for a closed connection.
        raise PeerLost(str(error)) from error
