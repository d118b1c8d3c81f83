"""What a model can show beyond its predictions."""

from typing import Protocol, runtime_checkable

from torch import Tensor

from ktray.sequences.responses import Responses


@runtime_checkable
class HasMemory(Protocol):
    """A model whose state is a memory of slots, which skills address."""

    def address(self, skills: Tensor) -> tuple[Tensor, Tensor]: ...

    def _mastery(self, state: list[Tensor], weights: Tensor) -> Tensor: ...


@runtime_checkable
class HasAttention(Protocol):
    """A model that attends to a start token (key 0) and to earlier responses (key t + 1)."""

    def _attention(self, responses: Responses) -> Tensor: ...
