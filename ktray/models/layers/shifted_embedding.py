"""An embedding for each response of a batch, kept as a small table and a few numbers a response.

Items and features make every response's embedding different, but only along a few directions. So
a linear layer need only be applied to the table and to the directions.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels


@dataclass(frozen=True)
class Shifted:
    """table[rows] + `amounts`, side by side, @ `directions`, one below the other."""

    table: Tensor  # [distinct, dim]
    rows: Tensor  # [responses]
    amounts: tuple[Tensor, ...] = ()  # each [responses, k]
    directions: tuple[Tensor, ...] = ()  # [all k, dim] when joined

    @classmethod
    def whole(cls, embeddings: Tensor) -> Self:
        return cls(embeddings, torch.arange(len(embeddings), device=embeddings.device))

    def plus(self, amounts: Tensor, directions: Tensor) -> Self:
        return replace(
            self, amounts=(*self.amounts, amounts), directions=(*self.directions, directions)
        )

    def shift(self) -> tuple[Tensor, ...]:
        """As the ops take it: all the directions, then the amounts. Empty if there is none."""
        return (torch.cat(self.directions), *self.amounts) if self.amounts else ()

    def each(self, ops: Kernels, activation: str = "") -> Tensor:
        """[responses, dim]. An activation needs a shift."""
        if self.amounts or activation:
            return ops.shifted_rows(self.table, self.rows, activation, *self.shift())
        return ops.gather(self.table, self.rows)

    def through(self, layer: nn.Linear, ops: Kernels, activation: str = "") -> Self:
        """The layer's outputs. With an activation, the result is a table and its rows alone."""
        if not self.amounts:
            return replace(self, table=ops.linear(self.table, layer, activation))
        directions = nn.functional.linear(torch.cat(self.directions), layer.weight)
        out = replace(self, table=ops.linear(self.table, layer), directions=(directions,))
        return self.whole(out.each(ops, activation)) if activation else out

    def delayed(self, first: Tensor, position: Tensor) -> Self:
        """Each response gets the one before it. A history starts with `first` [1, dim]."""
        later = position > 0
        return replace(
            self,
            table=torch.cat([first, self.table]),
            rows=(self.rows.roll(1) + 1) * later,
            amounts=tuple(own.roll(1, 0) * later.unsqueeze(1) for own in self.amounts),
        )
