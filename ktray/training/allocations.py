"""This module records the memory that PyTorch's operations take and give back."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Origin(NamedTuple):
    """The operation that allocated a tensor, and the tensor's shape."""

    operation: object
    shape: torch.Size


class AllocationLog(TorchDispatchMode):
    """Records when each tensor that this thread makes within the block is allocated and freed.

    It sees the backward pass too, but not the scratch memory within a single operation. The tensors
    in `existing`, such as a model's weights, are left out, and so are their views.
    """

    def __init__(self, existing: Iterable[Tensor]) -> None:
        super().__init__()
        self.operations = 0
        self._changes: list[tuple[Origin, int]] = []  # in bytes, negative when a tensor is freed
        self._known_storages = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)

    @property
    def origins(self) -> set[Origin]:
        """The origins of all the tensors that were allocated."""
        return {origin for origin, _ in self._changes}

    def peak_bytes(self, origins: set[Origin]) -> int:
        """Return the most bytes that the tensors with these origins held at one time."""
        held = 0
        peak = 0
        for origin, change in self._changes:
            if origin in origins:
                held += change
                peak = max(peak, held)
        return peak

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Say no, or the base class would import PyTorch's slow compiler only to turn it off."""
        return False

    def __torch_dispatch__(
        self, operation: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Run an operation, and record the tensors that it returns."""
        self.operations += 1
        result = operation(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        for output in outputs:
            # A sparse or nested tensor has no plain storage and shape to read.
            is_plain = isinstance(output, Tensor) and output.layout == torch.strided
            if is_plain and not output.is_nested:
                self._record(operation, output)
        return result

    def _record(self, operation: object, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage in self._known_storages:  # a view, or the result of an operation in place
            return
        self._known_storages.add(storage)
        origin = Origin(operation, tensor.shape)
        self._changes.append((origin, storage.nbytes()))
        weakref.finalize(storage, self._changes.append, (origin, -storage.nbytes()))
