"""A shifted embedding stores a batch's embeddings as a small table plus a low-rank term.

A batch has few distinct pairs of skills and answer. Items and features make every response's
embedding different, but only along a few directions. A linear layer can therefore be applied to
the table and the directions, which is much less work than applying it to every response.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from ktray.kernels import Kernels


@dataclass(frozen=True)
class ShiftedEmbedding:
    """Stands for `table[rows] + cat(amounts, 1) @ cat(directions, 0)`: [responses, dim]."""

    table: Tensor  # [distinct, dim]
    rows: Tensor  # [responses]
    amounts: tuple[Tensor, ...] = ()  # each [responses, n]
    directions: tuple[Tensor, ...] = ()  # [the sum of all n, dim] when joined

    @classmethod
    def from_dense(cls, embeddings: Tensor) -> Self:
        """Wrap embeddings [responses, dim], as a table with one row for each response."""
        return cls(embeddings, torch.arange(len(embeddings), device=embeddings.device))

    def plus(self, amounts: Tensor, directions: Tensor) -> Self:
        """Add `amounts @ directions`, [responses, n] @ [n, dim], without computing it yet."""
        return replace(
            self, amounts=(*self.amounts, amounts), directions=(*self.directions, directions)
        )

    def shift_arguments(self) -> tuple[Tensor, ...]:
        """Return the low-rank term as kernels take it: the joined directions, then the amounts."""
        if not self.amounts:
            return ()
        return (torch.cat(self.directions), *self.amounts)

    def to_dense(self, ops: Kernels, activation: str = "") -> Tensor:
        """Compute the embeddings [responses, dim]. An activation requires a low-rank term."""
        if self.amounts or activation:
            return ops.shifted_rows(self.table, self.rows, activation, *self.shift_arguments())
        return ops.gather(self.table, self.rows)

    def project(self, layer: nn.Linear, ops: Kernels, activation: str = "") -> Self:
        """Apply a linear layer, and then the activation, if one such as `tanh` is named.

        The layer is applied to the table and, without its bias, to the directions. An activation is
        not linear, so with one the low-rank term must be added in, and the result has none.
        """
        if not self.amounts:
            return replace(self, table=ops.linear(self.table, layer, activation))
        directions = nn.functional.linear(torch.cat(self.directions), layer.weight)
        projected = replace(self, table=ops.linear(self.table, layer), directions=(directions,))
        if activation:
            return self.from_dense(projected.to_dense(ops, activation))
        return projected

    def delayed(self, start_token: Tensor, position: Tensor) -> Self:
        """Give each response the previous one's embedding, and a history's first `start_token`.

        `start_token` is [1, dim], and `position` [responses] counts from 0 in each history.
        """
        has_previous = position > 0
        # The start token becomes row 0 of the table, which moves the other rows down by one.
        return replace(
            self,
            table=torch.cat([start_token, self.table]),
            rows=(self.rows.roll(1) + 1) * has_previous,
            amounts=tuple(amount.roll(1, 0) * has_previous.unsqueeze(1) for amount in self.amounts),
        )
