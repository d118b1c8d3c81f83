"""Locate each history in a batch's flat tensors, and convert between flat and padded tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """The layout of a batch whose histories lie end to end. No history is empty.

    For the lengths [2, 3], `offsets` is [0, 2, 5], `history` is [0, 0, 1, 1, 1] and `position` is
    [0, 1, 0, 1, 2].

    Attributes:
        lengths: [histories] int64. It is a NumPy array, so that no shape is fetched from a GPU.
        offsets: [histories + 1] int64, the first row of each history, on the batch's device.
    """

    lengths: np.ndarray
    offsets: Tensor

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device | str = "cpu") -> Self:
        """Lay out histories of these lengths, with the offsets on `device`."""
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return cls(lengths, torch.tensor(offsets, device=device))

    @cached_property
    def responses(self) -> int:
        """The number of responses in all the histories."""
        return int(self.lengths.sum())

    @cached_property
    def longest(self) -> int:
        """The length of the longest history."""
        return int(self.lengths.max())

    @cached_property
    def history(self) -> Tensor:
        """The index of the history that each response belongs to [responses]."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.responses)

    @cached_property
    def position(self) -> Tensor:
        """Each response's position in its history, from 0 [responses]."""
        flat_index = torch.arange(self.responses, device=self.offsets.device)
        return flat_index - self.offsets.index_select(0, self.history)

    def pad(self, flat: Tensor, fill: int = 0) -> Tensor:
        """Convert [responses, …] to [histories, longest, …], padded on the right with `fill`."""
        shape = (len(self.lengths), self.longest, *flat.shape[1:])
        padded = flat.new_full(shape, fill).flatten(0, 1)
        return padded.index_copy(0, self._padded_index, flat).view(shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """Convert [histories, longest, …] to [responses, …], dropping the padding."""
        return padded.flatten(0, 1).index_select(0, self._padded_index)

    @cached_property
    def _padded_index(self) -> Tensor:
        """Each response's index in a flattened [histories, longest] tensor."""
        return self.history * self.longest + self.position
