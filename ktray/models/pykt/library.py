"""This module imports pyKT, and makes its code run on the device that ktray chose.

pyKT picks a device by itself: each of its modules has a global `device`, which is CUDA if the
machine has it, and a few models call `.cuda()`. But ktray builds, checks and tests every model on
the CPU, and trains it on whichever GPU is free.
"""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ktray.data.named_sets import PYKT_COMMIT
from ktray.errors import InputError
from ktray.models.pykt.catalog import ENTRIES

_INSTALL_RELEASE = 'pip install "ktray[pykt]"'
# The repository has the same version number as the release, so pip would keep the release.
_INSTALL_REPOSITORY = (
    "pip install --force-reinstall --no-deps "
    f'"git+https://github.com/pykt-team/pykt-toolkit@{PYKT_COMMIT}"'
)

_lock = threading.RLock()  # held while pyKT's globals are replaced


def source_file(name: str) -> Path:
    """Return the file of a pyKT model, or raise an error with the command that installs it."""
    entry = ENTRIES[name]
    package = importlib.util.find_spec("pykt")
    if package is None or package.origin is None:
        if entry.is_on_pypi:
            raise InputError(f"pykt:{name} needs pyKT. Install it with: {_INSTALL_RELEASE}")
        raise InputError(
            f"pykt:{name} needs pyKT from its repository. Install it with: {_INSTALL_RELEASE} "
            f"and then: {_INSTALL_REPOSITORY}"
        )
    file = Path(package.origin).parent / "models" / f"{entry.module}.py"
    if not file.exists():
        raise InputError(
            f"The installed pyKT does not have {name}, which is only in its repository. "
            f"Install that with: {_INSTALL_REPOSITORY}"
        )
    return file


def check_installed(name: str) -> None:
    """Import pyKT, and raise an `InputError` if that fails or if it lacks the model `name`."""
    source_file(name)
    _import_pykt()


def pykt_module(name: str) -> Any:
    """Return one of the modules in `pykt.models`, such as "train_model"."""
    _import_pykt()
    return importlib.import_module(f"pykt.models.{name}")


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Make pyKT's code put its tensors on `device` within the block, and print nothing."""
    with _lock, ExitStack() as stack:
        for module in _import_pykt():
            stack.enter_context(replacing(module, "print", _do_nothing))
            if "device" in vars(module):
                stack.enter_context(replacing(module, "device", device))
        yield


@contextmanager
def replacing(module: ModuleType, name: str, value: Any) -> Iterator[None]:
    """Give one of a module's globals another value within the block."""
    namespace = vars(module)
    previous = {name: namespace[name]} if name in namespace else {}
    namespace[name] = value
    try:
        yield
    finally:
        del namespace[name]
        namespace.update(previous)


class RedirectCuda(TorchFunctionMode):
    """A context in which `tensor.cuda()` moves the tensor to `device`, which may be the CPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0].to(self.device)
        return func(*args, **(kwargs or {}))


@cache
def _import_pykt() -> list[ModuleType]:
    """Import pyKT, which loads all of its models, and return its modules."""
    try:
        # One of its modules would make PyTorch print every tensor in full, from then on.
        with _lock, _turtle_stand_in(), replacing(torch, "set_printoptions", _do_nothing):
            importlib.import_module("pykt")
    except ModuleNotFoundError as error:
        raise InputError(f"pyKT needs {error.name}. Install it with: {_INSTALL_RELEASE}") from error
    modules = dict(sys.modules)
    return [module for name, module in modules.items() if name.startswith("pykt.")]


@contextmanager
def _turtle_stand_in() -> Iterator[None]:
    """Satisfy pyKT's stray `from turtle import forward`, which needs Tk and is never used."""
    if "turtle" in sys.modules:
        yield
        return
    stand_in = ModuleType("turtle")
    vars(stand_in)["forward"] = None
    sys.modules["turtle"] = stand_in
    try:
        yield
    finally:
        del sys.modules["turtle"]


def _do_nothing(*_values: Any, **_options: Any) -> None:
    pass
