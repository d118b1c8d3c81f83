"""Protocols for the models that can show their internals as well as their predictions."""

from typing import Protocol, runtime_checkable

from torch import Tensor

from ktray.sequences.responses import Responses


@runtime_checkable
class HasMemory(Protocol):
    """A model such as DKVMN, whose state is a memory of slots that skills read and write."""

    def address(self, skills: Tensor) -> tuple[Tensor, Tensor]:
        """For skill sets [n, k], return a pair whose first is their slot weights [n, slots]."""

    def explain_mastery(self, state: list[Tensor], weights: Tensor) -> Tensor:
        """Read the memory with slot `weights` [n, slots], and return mastery [n] from 0 to 1."""


@runtime_checkable
class HasAttention(Protocol):
    """A model such as SAKT, which attends to a start token and to earlier responses."""

    def explain_attention(self, responses: Responses) -> Tensor:
        """Return attention [batch, queries, keys]. Key 0 is the start; key t + 1 is response t."""
