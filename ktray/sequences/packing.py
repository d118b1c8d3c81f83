"""Where each history lies in a batch's flat arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Histories of one response or more, end to end.

    The lengths stay on the host, so that no shape has to be fetched from a GPU.
    """

    lengths: np.ndarray  # [histories] int64
    offsets: Tensor  # [histories + 1] int64, on the batch's device

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device | str = "cpu") -> Self:
        return cls(lengths, torch.tensor(np.concatenate([[0], np.cumsum(lengths)]), device=device))

    @cached_property
    def responses(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def history(self) -> Tensor:
        """[responses]: which history each response belongs to."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.responses)

    @cached_property
    def position(self) -> Tensor:
        """[responses]: each response's place in its history, from 0."""
        flat = torch.arange(self.responses, device=self.offsets.device)
        return flat - self.offsets.index_select(0, self.history)

    def pad(self, flat: Tensor, fill: int = 0) -> Tensor:
        """[responses, …] → [histories, longest, …], padded on the right."""
        shape = (len(self.lengths), self.longest, *flat.shape[1:])
        padded = flat.new_full(shape, fill).flatten(0, 1)
        return padded.index_copy(0, self._padded_index, flat).view(shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """[histories, longest, …] → [responses, …]."""
        return padded.flatten(0, 1).index_select(0, self._padded_index)

    @cached_property
    def _padded_index(self) -> Tensor:
        return self.history * self.longest + self.position
