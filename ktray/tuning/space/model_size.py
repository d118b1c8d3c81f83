"""This module counts the parameters of the largest model in a space, without allocating them."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ktray.models.base import DataShape
from ktray.tuning.space.spaces import Space


def count_parameters_of_largest_model(space: Space, shape: DataShape) -> int:
    """Count the parameters of the largest model that a trial in `space` could build.

    Return 0 for a model that cannot be built on PyTorch's meta device. A user's model may need real
    memory, and its trials will show whether it is too large.
    """
    try:
        with torch.device("meta"), _SkipInitialisation():
            model = space.config(_largest_hyperparameters(space)).build(shape)
            return sum(parameter.numel() for parameter in model.parameters())
    except Exception:
        return 0


def _largest_hyperparameters(space: Space) -> dict[str, Any]:
    """Return the defaults, with every integer at its maximum and every searched option on."""
    hyperparameters = dict(space.defaults)
    for name, value_range in space.ranges.items():
        if type(value_range.default) in (int, bool):
            hyperparameters[name] = max(value_range.extremes)
    return hyperparameters


class _SkipInitialisation(TorchFunctionMode):
    """Replaces the operations that compute initial weights by ones that only keep the shape.

    On the meta device, these operations would import PyTorch's compiler, which is slow to load.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Stand in for `tensor * number`, `logit`, `normal_`, `linspace` and `randn`."""
        kwargs = kwargs or {}
        is_scaling = func is torch.Tensor.mul and isinstance(args[1], float | bool)
        if is_scaling or func is torch.logit:
            return args[0]
        if func is torch.nn.init.normal_:
            return kwargs["tensor"]
        if func is torch.linspace and len(args) == 3:
            _start, _end, steps = args
            return torch.empty(steps)
        if func is torch.randn:
            return torch.empty(*args, **kwargs)
        return func(*args, **kwargs)
